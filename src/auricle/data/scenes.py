"""The corpus of a sound bank, whose labelled splits are synthesised on access."""

from dataclasses import dataclass

import numpy as np

from auricle.data.bank import Bank
from auricle.data.clips import Clip, Corpus, Split
from auricle.data.mixer import Mixer, MixerSettings
from auricle.data.segments import AudioSegment, SegmentSplit
from auricle.data.settings import DataSettings

UNMIXED_RATIO = 0.5  # Of weak clips. Unmixed recordings substitute for real clips, which differ from scenes.


@dataclass(frozen=True)
class SceneSplit(Split):
    """Scenes that are fixed for scoring, and new at every access for training. Weak ones have only tags."""

    mixer: Mixer
    scene_count: int
    clip_samples: int
    is_weak: bool = False

    def __len__(self) -> int:
        return self.scene_count

    def get_clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        scene = self.mixer.sample_scene(rng or np.random.default_rng((self.is_weak, index)), self.clip_samples)
        tags = frozenset(event.label for event in scene.events)
        name = f"{'clip' if self.is_weak else 'scene'}-{index}"
        return Clip(name, scene.audio, [] if self.is_weak else scene.events, tags, scene.unsure)


def build_bank_corpus(bank: Bank, settings: DataSettings) -> Corpus:
    """Validation scenes use held-out groups and the default mixer settings, so that any two recipes are comparable."""
    training_bank, validation_bank = bank.split_groups(settings.held_out)
    clip_samples, validation_count = settings.clip_samples, min(settings.validation_scenes, settings.validation_clips)
    weak_mixer = Mixer(training_bank, settings.mixer.model_copy(update={"lone": UNMIXED_RATIO}))
    weak_validation_mixer = Mixer(validation_bank, MixerSettings(lone=UNMIXED_RATIO))
    unlabelled_segments = [
        AudioSegment(f"unlabelled/{index}", bank.store, index, 0, bank.store.get_length(index))
        for index in (recording.index for recording in bank.unlabelled.recordings)
    ]
    return Corpus(
        bank.classes,
        strong=SceneSplit(Mixer(training_bank, settings.mixer), settings.scenes, clip_samples),
        weak=SceneSplit(weak_mixer, settings.scenes, clip_samples, is_weak=True),
        unlabelled=SegmentSplit(unlabelled_segments, clip_samples),
        strong_validation=SceneSplit(Mixer(validation_bank), validation_count, clip_samples),
        weak_validation=SceneSplit(weak_validation_mixer, validation_count, clip_samples, is_weak=True),
    )
