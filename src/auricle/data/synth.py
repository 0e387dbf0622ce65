"""Writing a data set of synthesised scenes."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.core.events import Event
from auricle.core.progress import Progress
from auricle.data.bank import Bank
from auricle.data.mixer import Mixer, MixerSettings, Scene
from auricle.data.store import FULL_SCALE
from auricle.data.tables import STEMS_DIRECTORY
from auricle.formats.outputs import write_events
from auricle.formats.writers import FileResult

MIN_SECONDS, MAX_SECONDS = 0.1, 3600


def synth(
    bank: str | Path,
    folder: str | Path,
    count: int = 100,
    *,
    seed: int = 0,
    seconds: float = 10,
    stems: bool = False,
    settings: MixerSettings | None = None,
    progress: Progress | None = None,
) -> dict[str, list[Event]]:
    """Write `audio/<n>.wav`, `strong.tsv` and `durations.tsv` into a new or empty directory, and return the labels.

    With `stems`, each scene's sources go to `stems/<n>/<Class>.wav` and `other.wav`. Scene `n` depends only on the
    bank, the settings and the seed, not on `count`. An interrupted call leaves the directory empty.
    """
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise UsageError(f"seconds must be from {MIN_SECONDS} to {MAX_SECONDS}, got {seconds}.")
    output_directory = Path(folder)
    _check_empty(output_directory)
    mixer, sample_count, labels = Mixer(Bank.from_directory(Path(bank)), settings), round(seconds * SAMPLE_RATE), {}
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(suffix=".partial", prefix=".", dir=output_directory) as temporary_name:
        staging_directory = Path(temporary_name)
        for index in range(count):
            scene = mixer.sample_scene(np.random.default_rng((seed, index)), sample_count, stems)
            _write_scene(scene, f"{index:05}", staging_directory)
            labels[f"{index:05}.wav"] = scene.events
            if progress:
                progress(index + 1, count)
        _write_tables(labels, sample_count / SAMPLE_RATE, staging_directory)
        _check_empty(output_directory)  # A concurrent call may have finished first.
        for path in sorted(staging_directory.iterdir()):
            path.rename(output_directory / path.name)
    return labels


def _check_empty(directory: Path) -> None:
    if directory.is_file():
        raise UsageError(f"{directory} is a file, but the output is a directory.")
    if names := sorted(path.name for path in directory.glob("[!.]*")):
        raise UsageError(f"{directory} is not empty: it contains {names[0]}. Choose a new or empty directory.")


def _write_scene(scene: Scene, name: str, directory: Path) -> None:
    # With stems, the mixture remains float: they would not sum to a mixture that is rounded to 16 bits.
    samples = scene.audio if scene.sources else np.rint(scene.audio.clip(-1, 1) * FULL_SCALE).astype(np.int16)
    _write_wav(directory / "audio" / f"{name}.wav", samples)
    for stem_name in {source.label or "other" for source in scene.sources}:
        stem = np.sum([source.audio for source in scene.sources if (source.label or "other") == stem_name], axis=0)
        _write_wav(directory / STEMS_DIRECTORY / name / f"{stem_name}.wav", stem)


def _write_wav(path: Path, samples: NDArray[Any]) -> None:
    # soundfile would call fsync for each file, and write a timestamp into float files.
    path.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, SAMPLE_RATE, samples)


def _write_tables(labels: dict[str, list[Event]], seconds: float, directory: Path) -> None:
    results = [FileResult(name, directory / "audio" / name, seconds, events) for name, events in labels.items()]
    write_events(results, directory / "strong.tsv")
    rows = "".join(f"{name}\t{seconds:.3f}\n" for name in labels)
    (directory / "durations.tsv").write_text(f"filename\tduration\n{rows}", "utf-8")
