"""Scene plans: which recordings a batch of scenes mixes, and how. The training device renders them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import get_sound_class
from auricle.core.errors import InputError
from auricle.core.settings import Ratio, Settings
from auricle.data.catalog import Catalog, CatalogEntry

FOREGROUND_COUNT_PROBABILITIES = (0.08, 0.22, 0.3, 0.25, 0.15)  # Of 0, 1, 2... in a mixture.
OTHER_COUNT_PROBABILITIES = (0.5, 0.35, 0.15)
MAX_TRANSIENT_SAMPLES = 1.5 * SAMPLE_RATE
NO_CUTOFF_HZ = 50_000


class SceneSettings(Settings):
    """The fraction of each type of scene. Scenes that are neither weak nor isolated are mixtures."""

    table: str = Field("home.tsv", description="The catalog's file name in the data directory.")
    weak_ratio: Ratio = Field(0.28, description="Scenes that are a weakly labelled recording.")
    isolated_ratio: Ratio = Field(0.22, description="Scenes that are one recording, with at most low-level noise.")
    transient_ratio: Ratio = Field(0.08, description="Scenes with a brief sound 25 to 50 dB above the background.")
    distorted_ratio: Ratio = Field(0, description="Scenes that are altered so much that only teachers can label them.")
    reverb_ratio: Ratio = Field(0.45, description="Scenes with a room response.")
    semitones: float = Field(5, gt=0, le=12, description="The largest pitch shift of a source.")
    synthetic_count: int = Field(150, ge=0, description="Generated alarms, noises and music: about this many of each.")
    class_weights: dict[str, PositiveFloat] = Field(
        default_factory=dict, description="Sampling weights by class or group name. Other classes have weight 1."
    )
    omitted_classes: tuple[str, ...] = Field((), description="Their recordings are used as sounds of no class.")

    def read_catalog(self, data_directory: Path) -> Catalog:
        return Catalog(data_directory / self.table, "train", self.synthetic_count, self.omitted_classes)


class SourcePlan(NamedTuple):
    """One value per source in each field: numpy arrays on the host, and tensors on the device."""

    scene: Any  # The scene's index. Padding sources have the index after the last.
    recording: Any  # The index in the catalog.
    level_db: Any
    speed: Any  # Negative for reversed playback.
    start: Any  # The first sample that is read from the recording.
    onset: Any  # In samples, like the length.
    length: Any
    cutoff_hz: Any  # Of a low-pass filter, as through a door.
    is_distorted: Any


class RecordingSampler:
    """Samples recordings so that originals with many excerpts, and frequent kinds, do not dominate."""

    def __init__(self, entries: dict[int, CatalogEntry], balance_kinds: bool = True) -> None:
        keys = [(entry.kind if balance_kinds else "", entry.group) for entry in entries.values()]
        excerpt_counts = Counter(keys)
        group_counts = Counter(kind for kind, _ in excerpt_counts)
        self.indices = list(entries)
        self._bounds = np.cumsum([group_counts[key[0]] ** -0.3 * excerpt_counts[key] ** -0.7 for key in keys])

    def sample_index(self, rng: np.random.Generator) -> int:
        return self.indices[int(self._bounds.searchsorted(rng.random() * self._bounds[-1]))]


class ScenePlanner:
    def __init__(self, entries: Sequence[CatalogEntry], lengths: NDArray[np.int64], settings: SceneSettings) -> None:
        self.settings, self._lengths = settings, lengths
        by_role: dict[str, dict[int, CatalogEntry]] = {}
        by_class: dict[str, dict[int, CatalogEntry]] = {}
        for index, entry in enumerate(entries):
            by_role.setdefault(entry.role, {})[index] = entry
            if entry.role == "foreground":
                by_class.setdefault(entry.labels[0], {})[index] = entry
        if not by_class or "background" not in by_role:
            raise InputError(f"{settings.table}: the train split needs foreground and background recordings.")
        self._foreground = [RecordingSampler(members, balance_kinds=False) for members in by_class.values()]
        self._class_bounds = np.cumsum([self._get_class_weight(name) for name in by_class])
        self._background = RecordingSampler(by_role["background"])
        self._other, self._weak = (
            RecordingSampler(by_role.get(role, by_role["background"])) for role in ("other", "weak")
        )
        isolated = by_role["foreground"] | by_role.get("other", {})
        transients = {index: entry for index, entry in isolated.items() if lengths[index] < MAX_TRANSIENT_SAMPLES}
        self._transient = RecordingSampler(transients or isolated)
        primary = [get_sound_class(entry.labels[0] if entry.labels else "") for entry in entries]
        self._is_sustained = np.array([sound_class.is_sustained for sound_class in primary])
        self._has_fixed_pitch = np.array([sound_class.has_fixed_pitch for sound_class in primary])

    def plan_scenes(
        self, rng: np.random.Generator, scene_count: int, sample_count: int, source_count: int
    ) -> NDArray[np.float64]:
        """Return the fields of a `SourcePlan` as (fields, source_count). A fixed shape keeps FFT plans cached."""
        sources = [(scene, *source) for scene in range(scene_count) for source in self._sample_sources(rng)]
        sources = (sources + [(scene_count, 0, 0.0, False)] * source_count)[:source_count]
        scene, recording, level_db, is_looped = map(np.array, zip(*sources, strict=True))
        stored_length, is_sustained = self._lengths[recording], self._is_sustained[recording]

        def sample_flags(probability: float | NDArray[np.float64]) -> NDArray[np.bool_]:
            return rng.random(source_count) < probability

        semitones = rng.triangular(-1, 0, 1, source_count) * self.settings.semitones * sample_flags(0.8)
        semitones *= np.where(self._has_fixed_pitch[recording], 0.3, 1)
        is_distorted = (rng.random(scene_count + 1) < self.settings.distorted_ratio)[scene]
        speed = 2 ** (np.where(is_distorted, rng.uniform(-11, 9, source_count), semitones) / 12)
        length = np.where(is_looped, sample_count, np.minimum(stored_length / speed - 1, sample_count))
        slack = np.where(is_looped, stored_length, (stored_length - length * speed - 1).clip(min=0))
        start = rng.random(source_count) * slack
        is_reversed = sample_flags(0.15 * is_distorted)
        # Recordings often begin with their sound, so the first source of a scene often starts at 0.
        starts_at_zero = sample_flags(np.where(np.diff(scene, prepend=-1) > 0, 0.6, 0.1))
        plan = SourcePlan(
            scene=scene,
            recording=recording,
            level_db=level_db,
            speed=np.where(is_reversed, -speed, speed),
            start=start + is_reversed * length * speed,
            onset=np.floor(rng.random(source_count) * (sample_count - length) * ~starts_at_zero),
            length=length,
            cutoff_hz=np.where(sample_flags(0.08 * ~is_sustained), rng.uniform(600, 2500, source_count), NO_CUTOFF_HZ),
            is_distorted=is_distorted,
        )
        return np.stack(plan).astype(np.float64)

    def _sample_sources(self, rng: np.random.Generator) -> list[tuple[int, float, bool]]:
        """Return one scene's sources as (recording, level in dB, is looped)."""
        scene_type = rng.random()
        if scene_type < self.settings.weak_ratio:
            sources = [(self._weak.sample_index(rng), 0.0, False)]
            if rng.random() < 0.35:
                sources += self._sample_foreground(rng, rng.uniform(-5, 12), 0)
        elif scene_type < self.settings.weak_ratio + self.settings.isolated_ratio:
            is_other = rng.random() < 0.35
            sources = [(self._other.sample_index(rng), 0, False)] if is_other else self._sample_foreground(rng, 0, 0.25)
            if rng.random() < 0.4:
                sources.append((self._background.sample_index(rng), rng.uniform(-55, -12), True))
        else:
            sources = [(self._background.sample_index(rng), 0, True)]
            for _ in range(rng.choice(5, p=FOREGROUND_COUNT_PROBABILITIES)):
                sources += self._sample_foreground(rng, rng.uniform(3, 27), 0.12)
            for _ in range(rng.choice(3, p=OTHER_COUNT_PROBABILITIES)):
                sources.append((self._other.sample_index(rng), rng.uniform(2, 22), False))
        if rng.random() < self.settings.transient_ratio:
            sources.append((self._transient.sample_index(rng), rng.uniform(25, 50), False))
        return sources

    def _sample_foreground(
        self, rng: np.random.Generator, level_db: float, loop_probability: float
    ) -> list[tuple[int, float, bool]]:
        sampler = self._foreground[int(self._class_bounds.searchsorted(rng.random() * self._class_bounds[-1]))]
        recording = sampler.sample_index(rng)
        is_sustained = bool(self._is_sustained[recording])
        is_looped = is_sustained and rng.random() < loop_probability
        # Two overlaid originals sound like a third one, which helps classes that have few.
        recordings = [recording, sampler.sample_index(rng)] if is_sustained and rng.random() < 0.12 else [recording]
        return [(index, level_db, is_looped) for index in recordings]

    def _get_class_weight(self, name: str) -> float:
        weights = self.settings.class_weights
        return next((weights[key] for key in (name, *get_sound_class(name).groups) if key in weights), 1.0)
