"""A stored recording as a source."""

from pathlib import Path

from auricle.audio import open_audio
from auricle.audio.start_time import read_start_time
from auricle.core.errors import InputError
from auricle.live.sources.base import MAX_BLOCK_VALUES, AudioBlock, Blocks, Source


class AudioFile(Source):
    """A file, processed like a stream but as fast as possible."""

    is_live, is_recording = False, True

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self.start_time = read_start_time(path)

    def read_blocks(self) -> Blocks:
        with open_audio(self._path) as track:
            block_size = MAX_BLOCK_VALUES // track.channel_count
            for samples in track.read_blocks():
                for start in range(0, len(samples), block_size):
                    yield AudioBlock(samples[start : start + block_size], track.sample_rate)
        if track.damage_message:
            raise InputError(track.damage_message)
