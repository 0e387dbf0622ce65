from dataclasses import dataclass
from pathlib import Path

import pytest
from tone_model import make_tone_model

from auricle.cli import main

REPOSITORY = Path(__file__).parent.parent


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AURICLE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The optional directory of real recordings and reference results, next to the repository."""
    directory = REPOSITORY.parent / "shared"
    if not directory.is_dir():
        pytest.skip("there is no ../shared directory with real recordings")
    return directory


@pytest.fixture(scope="session")
def tone_model(tmp_path_factory):
    """The file of a detector whose classes fire on the tones of `tones.PITCHES`, with frames of 32 ms."""
    path = tmp_path_factory.mktemp("models") / "tones.auricle"
    make_tone_model().write(path)
    return path


@pytest.fixture
def cli(capsys):
    """Run `auricle` in this process: `cli("detect", path)` returns a `CommandResult`."""

    def run_command(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capsys.readouterr())

    return run_command
