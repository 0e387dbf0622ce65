"""Renders scene plans on the training device: each source, and then mixtures with their frame labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from auricle.audio.features import SAMPLE_RATE
from auricle.data.activity import ACTIVITY_STEP_SAMPLES
from auricle.data.scene_plans import SourcePlan
from auricle.training.augmentation.microphones import simulate_microphones
from auricle.training.pretraining.device_bank import RESPONSE_SAMPLES, DeviceBank

FRAME_SAMPLES = 512
ACTIVITY_SAMPLES = 128  # Activity is sampled at this interval.
MASKING_RATIO = 10 ** (-23 / 10)  # A source this far below the mixture may be inaudible, so its label is unknown.
MIN_TAGGED_RATIO = 0.7  # A weak label holds if this much of its recording is in the scene.
EQUALIZER_ORDER, MAX_EQUALIZER_DB = 16, 5
MICROPHONE_RIPPLE_DB = 4


class Sources(NamedTuple):
    plan: SourcePlan  # `scene` and `recording` are (sources,), and the other fields (sources, 1).
    audio: Tensor  # (sources, samples), at the planned level.
    activity: Tensor  # (sources, frames): the active fraction of each frame.
    extent: Tensor  # (sources, frames): whether the recording plays, be it active or not.


class Scenes(NamedTuple):
    audio: Tensor  # (scenes, samples)
    labels: Tensor  # (scenes, frames, classes): the active fraction of each frame.
    known: Tensor  # (scenes, frames, classes)
    tags: Tensor  # (scenes, classes): weak labels.


def render_sources(bank: DeviceBank, fields: Tensor, sample_count: int) -> Sources:
    """`fields` is a plan from `ScenePlanner.plan_scenes`."""
    plan = SourcePlan(fields[0].long(), fields[1].long(), *fields[2:, :, None])
    offsets, stored_lengths = bank.offsets[plan.recording, None], bank.lengths[plan.recording, None]
    time = torch.arange(sample_count, device=bank.device) - plan.onset
    position = 2 * ((plan.start + time * plan.speed) % stored_lengths)
    indices = 2 * offsets + position.long()
    fade = (torch.minimum(time, plan.length - time) / ACTIVITY_STEP_SAMPLES).clamp(0, 1).float()
    audio = bank.audio[indices].float().lerp(bank.audio[indices + 1].float(), position.frac().float()) * fade
    audio = torch.fft.irfft(torch.fft.rfft(audio) * _sample_filters(plan, sample_count // 2 + 1), sample_count)

    centers = slice(ACTIVITY_SAMPLES // 2, None, ACTIVITY_SAMPLES)
    extent = fade[:, centers] > 0
    active = bank.activity[indices[:, centers] // (2 * ACTIVITY_STEP_SAMPLES)] & extent
    powers = audio.unflatten(1, (-1, ACTIVITY_SAMPLES)).square().mean(2)
    power = (powers * active).sum(1, keepdim=True) / active.sum(1, keepdim=True).clamp(min=1)
    gain = torch.where(power > 1e-6, 10 ** (plan.level_db.float() / 20) * power.clamp(min=1e-6).rsqrt(), 0)
    frame_shape = -1, FRAME_SAMPLES // ACTIVITY_SAMPLES
    activity = (active & (gain > 0)).unflatten(1, frame_shape).float().mean(2)
    return Sources(plan, audio * gain, activity, extent.unflatten(1, frame_shape).any(2))


def mix_scenes(bank: DeviceBank, sources: Sources, scene_count: int, reverb_ratio: float) -> Scenes:
    plan = sources.plan

    def sum_by_scene(values: Tensor) -> Tensor:
        return sum_by_index(values.float(), plan.scene, scene_count)

    mixture, activity = sum_by_scene(sources.audio), sources.activity[..., None]
    is_weak, positive = bank.is_weak[plan.recording, None], bank.positive[plan.recording]
    labels = sum_by_scene(activity * (positive & ~is_weak)[:, None]).clamp(max=1)
    uncertain = bank.uncertain[plan.recording] | (positive & is_weak)
    is_unknown = sum_by_scene(sources.extent[..., None] & uncertain[:, None]) > 0
    mixture_power = mixture.unflatten(1, (-1, FRAME_SAMPLES)).square().mean(2)[plan.scene.clamp(max=scene_count - 1)]
    is_audible = 10 ** (plan.level_db / 10) > MASKING_RATIO * mixture_power
    is_masked = (labels > 0) & (sum_by_scene(activity * (is_audible[..., None] & positive[:, None])) == 0)
    known = ((labels > 0) | ~is_unknown) & ~is_masked & (sum_by_scene(plan.is_distorted)[..., None] == 0)
    is_complete = plan.length * plan.speed > MIN_TAGGED_RATIO * bank.lengths[plan.recording, None]
    tags = sum_by_scene(positive & is_weak & is_complete & activity.any(1) & (plan.is_distorted == 0)) > 0

    audio = simulate_microphones(apply_rooms(bank, mixture[:, None], reverb_ratio)[:, 0], MICROPHONE_RIPPLE_DB)
    peak = 10 ** (-1.8 * torch.rand(scene_count, 1, device=bank.device))
    return Scenes(audio * peak / audio.abs().amax(1, keepdim=True).clamp(min=1e-6), labels, known, tags)


def apply_rooms(bank: DeviceBank, audio: Tensor, reverb_ratio: float) -> Tensor:
    """Convolve `reverb_ratio` of the scenes in (scenes, stems, samples) with one room response each."""
    scene_count, _, sample_count = audio.shape
    responses = bank.responses[torch.randint(len(bank.responses), (scene_count, 1), device=bank.device)]
    size = sample_count + RESPONSE_SAMPLES
    reverberant = torch.fft.irfft(torch.fft.rfft(audio, size) * torch.fft.rfft(responses, size), size)
    has_reverb = torch.rand(scene_count, 1, 1, device=bank.device) < reverb_ratio
    return torch.where(has_reverb, reverberant[..., :sample_count], audio)


def sum_by_index(values: Tensor, indices: Tensor, count: int) -> Tensor:
    """Sum the rows of `values` into `count` rows. Rows whose index is `count` or more are dropped."""
    return values.new_zeros(count + 1, *values.shape[1:]).index_add_(0, indices.clamp(max=count), values)[:count]


def _sample_filters(plan: SourcePlan, bin_count: int) -> Tensor:
    """Return (sources, bin_count) gains: a smooth random equalizer, the low-pass filter and a telephone band limit."""
    count, device = len(plan.scene), plan.scene.device
    frequency = torch.linspace(0, SAMPLE_RATE / 2, bin_count, device=device)
    axis, orders = torch.log1p(frequency / 200), torch.arange(1, EQUALIZER_ORDER + 1, device=device)[:, None]
    basis = torch.cos(orders * torch.pi * axis / axis[-1]) / orders**0.7
    depth_db = MAX_EQUALIZER_DB * (torch.rand(count, 1, device=device) + plan.is_distorted.float())
    gains = 10 ** (torch.randn(count, EQUALIZER_ORDER, device=device) * depth_db @ basis / 20)
    gains = gains * (1 + (frequency / plan.cutoff_hz.float()) ** 4).rsqrt()
    # Band limits apply to single sources and to whole scenes, so that a recording's bandwidth implies no class.
    source_draw, scene_draw = torch.rand(2, count, 1, device=device)
    is_narrowband = (source_draw < 0.05) | (scene_draw[plan.scene.clamp(max=count - 1)] < 0.08)
    narrowband_gains: Tensor = gains * ((3850 - frequency) / 40).sigmoid()
    return torch.where(is_narrowband, narrowband_gains, gains)
