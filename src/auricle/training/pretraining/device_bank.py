"""A catalog's audio, activity and labels, held in the memory of the training device."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from auricle.core.classes import SoundClass, get_sound_class
from auricle.core.events import FloatArray
from auricle.data import effects
from auricle.data.activity import ACTIVITY_STEP_SAMPLES, compute_step_powers, find_active_spans
from auricle.data.catalog import Catalog

MIN_RECORDING_SAMPLES = 30 * ACTIVITY_STEP_SAMPLES
RESPONSE_SAMPLES = 8192
SIMULATED_RESPONSE_COUNT = 200
MEASURED_RESPONSE_VARIANTS = 12
UPSAMPLING_BATCH_SIZE = 256


class DeviceBank:
    """`audio` is upsampled by 2, so that linear interpolation suffices for pitch shifts."""

    def __init__(self, catalog: Catalog, device: torch.device) -> None:
        self.entries, self.classes, self.device = catalog.entries, catalog.classes, device
        recordings, activities, responses = [], [], []
        for entry, audio in zip(self.entries, catalog.iterate_audio(), strict=True):
            if entry.role == "rir":
                responses.append(audio)
            audio = np.pad(audio, (0, max(-len(audio) % ACTIVITY_STEP_SAMPLES, MIN_RECORDING_SAMPLES - len(audio))))
            audio = audio / (np.abs(audio).max() + 1e-9)
            activities.append(_detect_activity(audio, get_sound_class(entry.labels[0]) if entry.labels else None))
            recordings.append(torch.from_numpy(audio).half())
        self.lengths = torch.tensor([len(audio) for audio in recordings], device=device)
        self.offsets = self.lengths.cumsum(0) - self.lengths
        self.audio = _concatenate_upsampled(recordings, device)
        self.activity = torch.cat([*activities, torch.zeros(1, dtype=torch.bool)]).to(device)
        self.responses = _create_room_responses(responses).to(device)
        self.positive = encode_labels([entry.labels for entry in self.entries], self.classes).to(device)
        self.uncertain = encode_labels([entry.uncertain_labels for entry in self.entries], self.classes).to(device)
        self.is_weak = torch.tensor([entry.role == "weak" for entry in self.entries], device=device)

    def read_windows(self, recordings: Tensor, sample_count: int) -> Tensor:
        """Return the start of each recording, zero-padded to (recordings, sample_count)."""
        time, lengths = torch.arange(sample_count, device=self.device), self.lengths[recordings, None]
        return self.audio[2 * (self.offsets[recordings, None] + time.minimum(lengths - 1))].float() * (time < lengths)


def encode_labels(label_sets: Iterable[Sequence[str]], classes: Sequence[str]) -> Tensor:
    return torch.tensor([[name in labels for name in classes] for labels in label_sets])


def _detect_activity(audio: FloatArray, sound_class: SoundClass | None) -> Tensor:
    activity = np.zeros(len(audio) // ACTIVITY_STEP_SAMPLES, bool)
    for start, stop in find_active_spans(compute_step_powers(audio), sound_class):
        activity[start:stop] = True
    return torch.from_numpy(activity)


def _concatenate_upsampled(recordings: list[Tensor], device: torch.device) -> Tensor:
    """Return the upsampled recordings, followed by one step of silence. It is filled in place, to halve the memory."""
    audio = torch.zeros(2 * sum(map(len, recordings)) + ACTIVITY_STEP_SAMPLES, dtype=torch.half, device=device)
    offset = 0
    for start in range(0, len(recordings), UPSAMPLING_BATCH_SIZE):
        batch = _upsample_audio(torch.cat(recordings[start : start + UPSAMPLING_BATCH_SIZE]).to(device))
        audio[offset : offset + len(batch)] = batch
        offset += len(batch)
    return audio


def _upsample_audio(audio: Tensor) -> Tensor:
    taps = torch.arange(-15.5, 16, device=audio.device)
    kernel = torch.sinc(taps) * torch.cos(taps * torch.pi / 33) ** 2
    padded, midpoints = functional.pad(audio, (15, 16)), torch.zeros(len(audio), device=audio.device)
    for index, weight in enumerate(kernel.tolist()):
        midpoints.add_(padded[index : index + len(audio)], alpha=weight)
    return torch.stack([audio, midpoints.half()], 1).flatten()


def _create_room_responses(measured: list[FloatArray]) -> Tensor:
    """Measured and simulated responses, each at several ratios of reverberant to direct sound."""
    rng = np.random.default_rng(0)
    simulated = [effects.simulate_reverberation(rng) for _ in range(SIMULATED_RESPONSE_COUNT)]
    echoes = measured * MEASURED_RESPONSE_VARIANTS + simulated
    responses = [effects.build_impulse_response(echo, 0.2 * 20 ** rng.random()) for echo in echoes]
    return torch.tensor(np.stack([np.pad(response, (0, RESPONSE_SAMPLES - len(response))) for response in responses]))
