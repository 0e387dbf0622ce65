import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

from auricle.core.errors import InputError, UsageError
from auricle.data.fetch import fetch
from auricle.data.unpack import unpack_archive

RANDOM_BYTES = np.random.default_rng(0).bytes(300_000)
EVALUATION_ARCHIVE = "DESED_public_eval.tar.gz"


def build_tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class ZenodoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        if path.startswith("/api/records/"):
            listing = [
                {"key": name, "size": len(content), "checksum": f"md5:{hashlib.md5(content).hexdigest()}"}
                | server.metadata_overrides
                for name, content in server.files.items()
            ]
            return self.send_content(200, json.dumps({"files": listing}).encode())
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if server.supports_ranges else 0
        server.range_starts.append(start)
        if start > server.max_range_start:
            return self.send_content(503, b"")
        content = server.files[path.rsplit("/", 1)[1]][start:]
        return self.send_content(206 if server.supports_ranges else 200, content, server.max_response_bytes)

    def send_content(self, status, content, max_bytes=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:max_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def zenodo(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), ZenodoHandler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.range_starts, server.metadata_overrides = [], {}
    server.supports_ranges, server.max_response_bytes, server.max_range_start = True, None, float("inf")
    server.files = {
        EVALUATION_ARCHIVE: build_tar({"./audio/eval/public/a.wav": RANDOM_BYTES}),
        "audioset_metadata.tar.gz": build_tar({"metadata/train/weak.tsv": b"weak"}),
        "audioset_strong.tsv": b"strong",
        "dcase_synth.zip": build_zip({"dcase_synth/": b"", "dcase_synth/audio/0.wav": b"synthetic"}),
    }
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def test_fetch_command_installs_desed_once(zenodo, tmp_path, cli):
    for _ in range(2):
        result = cli("data", "fetch", "desed", "-o", tmp_path, "--server", zenodo.url)
        assert result.status == 0
    assert (tmp_path / "audio/eval/public/a.wav").read_bytes() == RANDOM_BYTES
    assert (tmp_path / "metadata/train/weak.tsv").read_bytes() == b"weak"
    assert (tmp_path / "metadata/train/audioset_strong.tsv").read_bytes() == b"strong"
    assert (tmp_path / "dcase_synth/audio/0.wav").read_bytes() == b"synthetic"
    assert len(zenodo.range_starts) == 4
    assert sum(file.stat().st_size for file in (tmp_path / ".downloads").iterdir()) == 0
    assert "YouTube" in result.err


def test_download_resumes_after_disconnect(zenodo, tmp_path):
    zenodo.max_response_bytes = 2**17
    fetch(["desed-eval"], tmp_path, zenodo.url)
    assert zenodo.range_starts == [0, 2**17, 2**18]
    assert (tmp_path / "audio/eval/public/a.wav").read_bytes() == RANDOM_BYTES


@pytest.mark.parametrize(("supports_ranges", "start"), [(True, 2**17), (False, 0)])
def test_second_call_resumes_failed_download(zenodo, tmp_path, supports_ranges, start):
    zenodo.max_response_bytes, zenodo.max_range_start = 2**17, 0
    with pytest.raises(InputError, match="HTTP 503"):
        fetch(["desed-eval"], tmp_path, zenodo.url)
    zenodo.max_response_bytes, zenodo.max_range_start, zenodo.supports_ranges = None, float("inf"), supports_ranges
    fetch(["desed-eval"], tmp_path, zenodo.url)
    assert zenodo.range_starts[-1] == start
    assert (tmp_path / "audio/eval/public/a.wav").read_bytes() == RANDOM_BYTES


def test_stalled_download_raises_input_error(zenodo, tmp_path):
    zenodo.max_response_bytes, zenodo.supports_ranges = 2**17, False
    with pytest.raises(InputError, match="stalled"):
        fetch(["desed-eval"], tmp_path, zenodo.url)


@pytest.mark.parametrize(
    ("metadata_overrides", "message"),
    [
        ({"checksum": "md5:0"}, "checksum"),
        ({"size": 10}, "checksum"),
        ({"size": 10**12}, "limit of 50 GB"),
        ({"key": "other.zip"}, "does not list"),
    ],
)
def test_metadata_mismatch_leaves_no_files(zenodo, tmp_path, metadata_overrides, message):
    zenodo.metadata_overrides = metadata_overrides
    with pytest.raises(InputError, match=message):
        fetch(["desed-eval"], tmp_path, zenodo.url)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_unknown_name_is_rejected_before_download(zenodo, tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'fuss'"):
        fetch(["desed", "fus"], tmp_path, zenodo.url)
    assert not zenodo.range_starts


@pytest.mark.parametrize(("suffix", "build_archive"), [(".zip", build_zip), (".tar.gz", build_tar)])
@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{outside}/escaped"])
def test_unpack_rejects_path_traversal(tmp_path, suffix, build_archive, name):
    archive = tmp_path / f"archive{suffix}"
    archive.write_bytes(build_archive({name.format(outside=tmp_path): b"x"}))
    with pytest.raises(InputError, match="outside the directory"):
        unpack_archive(archive, tmp_path / "data")
    assert not list(tmp_path.rglob("escaped"))


def test_unpack_skips_links_and_keeps_existing_files(tmp_path, caplog):
    archive, directory = tmp_path / "archive.tar.gz", tmp_path / "data"
    archive.write_bytes(build_tar({"link/file": b"x", "existing": b"archived"}, links=[("link", "..")]))
    directory.mkdir()
    (directory / "existing").write_text("edited")
    unpack_archive(archive, directory)
    assert not (tmp_path / "file").exists()
    assert (directory / "existing").read_text() == "edited"
    assert "whose size differs: existing" in caplog.text


def test_unpack_rejects_archive_above_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("auricle.data.unpack.MIN_SIZE_LIMIT_BYTES", 1000)
    archive = tmp_path / "archive.zip"
    archive.write_bytes(build_zip({"zeros": bytes(10**6)}))
    with pytest.raises(InputError, match="content exceeds"):
        unpack_archive(archive, tmp_path)
    assert not (tmp_path / "zeros").exists()


def test_truncated_archive_raises_input_error(tmp_path):
    archive = tmp_path / "archive.tar.gz"
    archive.write_bytes(build_tar({"noise": RANDOM_BYTES})[:100_000])
    with pytest.raises(InputError, match="not a readable archive"):
        unpack_archive(archive, tmp_path)
    assert not (tmp_path / "noise").exists()
