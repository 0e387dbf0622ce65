"""Separation of many recordings into files, in constant memory and tolerant of unreadable files."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from auricle.audio import WavWriter, find_audio, get_output_stems, open_audio, open_wav_writer
from auricle.audio.discovery import AUDIO_SUFFIXES, PathLike
from auricle.core.errors import InputError, UsageError
from auricle.core.outputs import FileKind, OutputDirectory, check_not_inputs, check_output_file
from auricle.core.parallel import map_in_threads
from auricle.core.progress import Progress
from auricle.separation.graphs import KEPT_STEM, OTHER_STEM
from auricle.separation.separator import Separator
from auricle.separation.windows import Stems, Window

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class SeparationResult:
    """One recording's stem files by stem name, and the `error` if it could not be read completely."""

    name: str
    path: Path
    files: dict[str, Path] = field(default_factory=dict)
    error: str | None = None


def separate_files(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    separator: Separator | None = None,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[SeparationResult]:
    """Write `output/<name>/<stem>.wav` for each recording, or `output/<name>.wav` if stems are kept or removed.

    With `keep` or `remove` and one recording, `output` may name an audio or video file, which gets a copy of the
    recording's video.

    Returns one result for each recording, in order. An unreadable recording has an `error`, which is also logged.
    """
    separator, output = separator or Separator(), Path(output)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if output.suffix.lower() in AUDIO_SUFFIXES and not output.is_dir():
        return [_separate_to_file(paths, output, separator, overwrite, progress)]
    directory = OutputDirectory(output, overwrite=overwrite)
    recordings = _find_recordings(paths, directory)
    stem_paths = {
        name: _get_stem_paths(directory.path, base_name, separator)
        for name, base_name in get_output_stems(recordings).items()
    }
    check_not_inputs((path for paths in stem_paths.values() for path in paths.values()), recordings.values())
    for name, source in recordings.items():
        _check_stem_paths(directory, stem_paths[name], source)

    results = [SeparationResult(name, path) for name, path in recordings.items()]
    with closing(_separate_recordings(separator, results, progress)) as recording_blocks:
        for result, window, blocks in recording_blocks:
            result.files = _write_stems(blocks, window.rate, directory, stem_paths[result.name], result.path)
    return results


def _separate_to_file(
    inputs: Sequence[PathLike], output: Path, separator: Separator, overwrite: bool, progress: Progress | None
) -> SeparationResult:
    from auricle.audio.muxing import MEDIA_FORMATS, write_media  # Defers the import of FFmpeg.

    recordings = find_audio(inputs)
    if len(recordings) != 1 or separator.kept_stem_names is None:
        raise UsageError(f"{output} names a file, which needs one recording and --keep or --remove. Pass a directory.")
    if output.suffix.lower() not in MEDIA_FORMATS:
        raise UsageError(f"{output}: the suffix must be one of {', '.join(MEDIA_FORMATS)}.")
    # An earlier output cannot be told from a user's recording.
    check_output_file(output, FileKind("empty", lambda _: False), inputs=recordings.values(), overwrite=overwrite)
    result = SeparationResult(*recordings.popitem())
    with closing(_separate_recordings(separator, [result], progress)) as recording_blocks:
        for _, window, blocks in recording_blocks:
            kept_blocks = (stems[KEPT_STEM] for stems in _warn_if_silent(blocks, output))
            write_media(output, kept_blocks, window.rate, window.audio.shape[1], result.path)
            result.files = {KEPT_STEM: output}
    return result


def _separate_recordings(
    separator: Separator, results: Sequence[SeparationResult], progress: Progress | None
) -> Generator[tuple[SeparationResult, Window, Iterator[Stems]]]:
    """Yield each readable recording with its first window and its blocks of stems, which must be consumed in turn."""
    # One stream of windows spans all recordings, so that short files also keep every thread busy.
    with closing(_read_windows(separator, results, progress)) as windows:
        split_windows = map_in_threads(
            lambda item: (*item, separator.split_window(item[1])), windows, separator.threads
        )
        for result, group in groupby(split_windows, key=lambda item: item[0]):
            _, window, stems = next(group)
            remaining = (item[1:] for item in group)  # noqa: B031
            yield result, window, separator.merge_windows(chain([(window, stems)], remaining))


def _warn_if_silent(blocks: Iterable[Stems], path: Path) -> Iterator[Stems]:
    is_silent = True
    for stems in blocks:
        is_silent = is_silent and not stems[KEPT_STEM].any()
        yield stems
    if is_silent:
        logger.warning("%s is silent: none of the classes to keep was detected.", path)


def _find_recordings(inputs: Sequence[PathLike], directory: OutputDirectory) -> dict[str, Path]:
    """Skip earlier outputs that the search of an input directory finds, unless they were requested explicitly."""
    output_path = directory.path.resolve()
    requested_paths = [Path(path).resolve() for path in inputs]
    requested_outputs = {path for path in requested_paths if path.is_relative_to(output_path) and path != output_path}

    def is_earlier_output(path: Path) -> bool:
        path = path.resolve()
        if not path.is_relative_to(output_path) or requested_outputs.intersection([path, *path.parents]):
            return False
        return directory.is_output(directory.path / path.relative_to(output_path))

    recordings = {
        name: path for name, path in find_audio(inputs, natural_order=True).items() if not is_earlier_output(path)
    }
    if not recordings:
        raise InputError(f"No audio or video files in {', '.join(map(str, inputs))}.")
    return recordings


def _get_stem_paths(directory: Path, base_name: str, separator: Separator) -> dict[str, Path]:
    """Return the path of every stem that a recording can have."""
    if separator.kept_stem_names is not None:
        return {KEPT_STEM: directory / f"{base_name}.wav"}
    return {name: directory / base_name / f"{name}.wav" for name in separator.stem_names}


def _check_stem_paths(directory: OutputDirectory, stem_paths: Mapping[str, Path], source: Path) -> None:
    for name, path in stem_paths.items():
        # A user's file named after a class conflicts only if that class is detected. `_write_stems` checks that.
        is_optional = OTHER_STEM in stem_paths and name != OTHER_STEM
        if not is_optional or directory.is_output(path):
            directory.check_file(path, source)


def _read_windows(
    separator: Separator, results: Sequence[SeparationResult], progress: Progress | None
) -> Generator[tuple[SeparationResult, Window]]:
    for index, result in enumerate(results):
        try:
            with open_audio(result.path) as track:
                for window in separator.iter_windows(track):
                    if progress:
                        progress(index + min(track.seconds_read / (track.duration or np.inf), 1), len(results))
                    yield result, window
            result.error = track.damage_message
        except InputError as error:
            result.error = str(error)
        if result.error:
            logger.warning("%s", result.error)


def _write_stems(
    blocks: Iterable[Stems], sample_rate: int, directory: OutputDirectory, stem_paths: Mapping[str, Path], source: Path
) -> dict[str, Path]:
    """Open each stem's file at its first block, and delete the stems that only an earlier run produced."""
    writers: dict[str, WavWriter] = {}
    sample_count = 0
    with ExitStack() as stack:
        for stems in _warn_if_silent(blocks, stem_paths[KEPT_STEM]) if KEPT_STEM in stem_paths else blocks:
            for name, block in stems.items():
                if name not in writers:
                    temporary_path = stack.enter_context(directory.write_file(stem_paths[name], source))
                    writers[name] = stack.enter_context(open_wav_writer(temporary_path, sample_rate, block.shape[1]))
                writers[name].pad_to_length(sample_count)
                writers[name].write(block)
            sample_count += len(block)
        for writer in writers.values():
            writer.pad_to_length(sample_count)
    for name in stem_paths.keys() - writers.keys():
        directory.remove_stale_file(stem_paths[name], source)
    return {name: path for name, path in stem_paths.items() if name in writers}
