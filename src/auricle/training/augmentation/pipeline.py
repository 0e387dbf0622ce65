"""The `[augmentation]` table, and its application to the inputs of the student and the teacher."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt
from torch import Tensor

from auricle.audio.features import SAMPLE_RATE
from auricle.core.settings import Ratio, validate_bounds
from auricle.networks.base import DetectionNetwork
from auricle.networks.factories import FactorySettings
from auricle.training.augmentation import transforms
from auricle.training.objective import Batch

Bounds = Annotated[tuple[float, float], AfterValidator(validate_bounds)]
FractionRange = Annotated[tuple[Ratio, Ratio], AfterValidator(validate_bounds)]


class AugmentationSettings(FactorySettings):
    """All augmentations are disabled by default. `factory()` returns a function of a `TrainingBatch`, applied last."""

    mix: Ratio = Field(0, description="The probability that a labelled clip is added to one with other classes.")
    pitch: Ratio = Field(0, description="The probability that a labelled clip is shifted in pitch.")
    pitch_semitones: Bounds = Field((0.5, 1), description="The size of that shift, which has a random sign.")
    gain: Ratio = Field(0, description="The probability that a labelled clip's gain is changed.")
    gain_decibels: Bounds = Field((10, 20), description="The size of that change, which has a random sign.")
    shift_seconds: float = Field(0, ge=0, description="The standard deviation of a circular shift in time.")
    mixup: Ratio = Field(0, description="The probability of mixup for a batch.")
    mixup_alpha: PositiveFloat = Field(0.2, description="The parameter of mixup's Beta distribution.")
    time_mask: FractionRange = Field((0, 0), description="The fraction of a strong clip that is silenced.")
    frequency_mask: FractionRange = Field((0, 0), description="The fraction of mel bins that is masked, per network.")
    filter: bool = Field(False, description="FilterAugment: random gains on random bands, per network.")
    filter_bands: Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(validate_bounds)] = Field(
        (2, 5), description="The number of bands."
    )
    filter_decibels: Bounds = Field((-4.5, 6), description="The gain of a band.")
    teacher_noise: bool = Field(False, description="Add Gaussian noise to the teacher's scaled features.")
    noise_snr: Bounds = Field((6, 30), description="The signal-to-noise ratio of that noise, in dB.")


@dataclass(frozen=True)
class TrainingBatch:
    """The rows are strong, weak and unlabelled clips, in that order."""

    audio: Tensor  # (rows, samples)
    frames: Tensor  # (strong, frames, classes)
    tags: Tensor  # (strong + weak, classes)
    known: Tensor  # (strong + weak, classes): 0 where a class is not annotated.
    mels: Sequence[Tensor] = ()  # (rows, hops, mels), for each detector.
    embeddings: Tensor | None = None  # (rows, steps, width), if they are precomputed.
    encoder_outputs: Sequence[Tensor | None] = ()  # For each detector, if its encoder is frozen.

    @property
    def strong_count(self) -> int:
        return len(self.frames)

    @property
    def labelled_streams(self) -> list[slice]:
        streams = slice(0, self.strong_count), slice(self.strong_count, len(self.tags))
        return [rows for rows in streams if rows.stop > rows.start]


def augment_batch(
    loaded_batch: Batch, detectors: Sequence[DetectionNetwork], settings: AugmentationSettings
) -> TrainingBatch:
    """Apply the augmentations that student and teacher share, and compute the features of each detector."""
    batch = TrainingBatch(loaded_batch["audio"], loaded_batch["frames"], loaded_batch["tags"], loaded_batch["known"])
    batch = replace(batch, embeddings=loaded_batch.get("embeddings"))
    if settings.mix:
        batch = _add_disjoint_clips(batch, settings.mix)
    if settings.gain:
        decibels = _sample_for_labelled_rows(batch, settings.gain_decibels, settings.gain)
        batch = replace(batch, audio=batch.audio * 10 ** (decibels[:, None] / 20))
    if settings.shift_seconds:
        batch = _shift_batch(batch, settings.shift_seconds)
    mels = [detector.log_mel(batch.audio) for detector in detectors]
    if settings.pitch:
        semitones = _sample_for_labelled_rows(batch, settings.pitch_semitones, settings.pitch)
        mels = [
            transforms.shift_pitch(features, semitones, detector.features)
            for features, detector in zip(mels, detectors, strict=True)
        ]
    batch = replace(batch, mels=mels)
    if torch.rand(()) < settings.mixup:  # Sampled on the host, to avoid synchronising with the device.
        batch = _mix_up_batch(batch, settings.mixup_alpha)
    return _mask_batch(batch, settings.time_mask) if settings.time_mask[1] and batch.strong_count else batch


def create_view(mels: Tensor, detector: DetectionNetwork, settings: AugmentationSettings, for_teacher: bool) -> Tensor:
    """Apply the augmentations that are sampled per network, and then the detector's scaling."""
    if settings.filter:
        mels = transforms.apply_filter_augment(mels, settings.filter_bands, settings.filter_decibels)
    if settings.frequency_mask[1]:
        mels = transforms.mask_frequencies(mels, settings.frequency_mask)
    scaled: Tensor = detector.scaling(mels)
    has_noise = for_teacher and settings.teacher_noise
    return transforms.add_gaussian_noise(scaled, settings.noise_snr) if has_noise else scaled


def _sample_for_labelled_rows(batch: TrainingBatch, bounds: transforms.Range, probability: float) -> Tensor:
    amounts = transforms.sample_signed_uniform(bounds, probability, len(batch.audio), batch.audio.device)
    amounts[len(batch.tags) :].zero_()
    return amounts


def _add_disjoint_clips(batch: TrainingBatch, probability: float) -> TrainingBatch:
    """Add to labelled clips a clip of the same stream with disjoint classes."""
    pairs = [
        (rows.start, *transforms.sample_disjoint_pairs(batch.tags[rows], probability))
        for rows in batch.labelled_streams
    ]
    partners = torch.cat([first + indices for first, indices, _ in pairs])
    is_added = torch.cat([mask for _, _, mask in pairs])[:, None]

    def add_partners(values: Tensor) -> Tensor:
        rows = min(len(values), len(partners))
        addition = values[partners[:rows]] * transforms.expand_trailing_dims(is_added[:rows], values)
        return torch.cat([values[:rows] + addition, values[rows:]])

    known = 1 - add_partners(1 - batch.known).clamp(max=1)
    return TrainingBatch(add_partners(batch.audio), add_partners(batch.frames), add_partners(batch.tags), known)


def _shift_batch(batch: TrainingBatch, seconds: float) -> TrainingBatch:
    audio, frame_count = batch.audio, batch.frames.shape[1]
    std_frames = seconds * SAMPLE_RATE * frame_count / audio.shape[1]
    shifts = transforms.sample_shifts(len(audio), frame_count, std_frames, audio.device)
    frames = transforms.shift_time(batch.frames, shifts[: batch.strong_count])
    embeddings = None if batch.embeddings is None else transforms.shift_time(batch.embeddings, shifts)
    return replace(batch, audio=transforms.shift_time(audio, shifts), frames=frames, embeddings=embeddings)


def _mix_up_batch(batch: TrainingBatch, alpha: float) -> TrainingBatch:
    """Mixup within the strong and within the weak clips. The audio is mixed too, for a pretrained encoder."""
    weight, device = float(torch.distributions.Beta(alpha, alpha).sample()), batch.audio.device
    orders = [
        rows.start + torch.rand(rows.stop - rows.start, device=device).argsort() for rows in batch.labelled_streams
    ]
    partners = torch.cat(orders)

    def blend_partners(values: Tensor) -> Tensor:
        rows = min(len(values), len(partners))
        return torch.cat([values[partners[:rows]].lerp(values[:rows], weight), values[rows:]])

    labelled_count = len(partners)
    mels = [
        torch.cat([transforms.apply_mixup(features[:labelled_count], partners, weight), features[labelled_count:]])
        for features in batch.mels
    ]
    audio, frames, tags, known = map(blend_partners, (batch.audio, batch.frames, batch.tags, batch.known))
    embeddings = None if batch.embeddings is None else blend_partners(batch.embeddings)
    return TrainingBatch(audio, frames, tags, known, mels, embeddings)


def _mask_batch(batch: TrainingBatch, fraction_range: transforms.Range) -> TrainingBatch:
    """Silence a span of each strong clip. In a weak clip, the span could remove a tagged sound entirely."""
    audio = batch.audio
    spans = transforms.sample_spans(len(audio), batch.frames.shape[1], fraction_range, audio.device)
    spans[batch.strong_count :].zero_()
    if (embeddings := batch.embeddings) is not None:
        embeddings = transforms.mask_time(embeddings, spans[:, :: spans.shape[1] // embeddings.shape[1]], 0)
    return replace(
        batch,
        audio=transforms.mask_time(audio, spans, 0),
        frames=transforms.mask_time(batch.frames, spans[: batch.strong_count], 0),
        mels=[transforms.mask_time(features, spans, features.amin((1, 2), keepdim=True)) for features in batch.mels],
        embeddings=embeddings,
    )
