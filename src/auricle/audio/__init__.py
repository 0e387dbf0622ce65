"""Audio input and output. Blocks are float32, of shape (samples, channels), or (samples,) after downmixing."""

from auricle.audio.discovery import find_audio, get_output_stems
from auricle.audio.mono import MonoConverter
from auricle.audio.reading import AudioSource, open_audio, read_audio, read_duration, read_mono_blocks, stream_audio
from auricle.audio.track import Track
from auricle.audio.writing import WavWriter, open_wav_writer, write_wav

__all__ = [
    "AudioSource",
    "MonoConverter",
    "Track",
    "WavWriter",
    "find_audio",
    "get_output_stems",
    "open_audio",
    "open_wav_writer",
    "read_audio",
    "read_duration",
    "read_mono_blocks",
    "stream_audio",
    "write_wav",
]
