import shutil

import pytest

from auricle import UsageError
from auricle.core.outputs import MANIFEST_NAME, OutputDirectory


def write_output(directory, name, source, text="output"):
    with directory.write_file(directory.path / name, source) as temporary_path:
        temporary_path.write_text(text)


def test_edited_output_is_neither_replaced_nor_removed(tmp_path):
    directory, source, path = OutputDirectory(tmp_path), tmp_path / "a.wav", tmp_path / "a.srt"
    write_output(directory, "a.srt", source)
    path.write_text("edited")
    with pytest.raises(UsageError, match=r"a\.srt exists"):
        write_output(directory, "a.srt", source)
    directory.remove_stale_file(path, source)
    assert path.read_text() == "edited"


def test_outputs_are_recognised_after_copying_with_inputs(tmp_path):
    write_output(OutputDirectory(tmp_path / "old/out"), "a.srt", tmp_path / "old/a.wav")
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copy)
    write_output(OutputDirectory(tmp_path / "new/out"), "a.srt", tmp_path / "new/a.wav", "second")
    assert (tmp_path / "new/out/a.srt").read_text() == "second"


def test_output_of_concurrent_run_is_not_replaced(tmp_path):
    first, second = OutputDirectory(tmp_path), OutputDirectory(tmp_path)
    with (
        pytest.raises(UsageError, match="output of another input"),
        first.write_file(tmp_path / "a.srt", tmp_path / "x/a.wav") as temporary_path,
    ):
        temporary_path.write_text("first")
        write_output(second, "a.srt", tmp_path / "y/a.wav", "second")
    assert (tmp_path / "a.srt").read_text() == "second"
    assert sorted(path.name for path in tmp_path.iterdir()) == [MANIFEST_NAME, "a.srt"]


def test_corrupt_manifest_lines_are_ignored(tmp_path):
    (tmp_path / MANIFEST_NAME).write_bytes(b'\xff\n["a.srt", "0\n7\n[[], [], []]\n')
    for text in ("first", "second"):
        write_output(OutputDirectory(tmp_path), "a.srt", tmp_path / "a.wav", text)
    assert (tmp_path / "a.srt").read_text() == "second"


def test_path_outside_directory_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="outside the output directory"):
        write_output(OutputDirectory(tmp_path / "out", overwrite=True), "../a.srt", tmp_path / "a.wav")
    assert not list(tmp_path.iterdir())
