"""Scene synthesis: augmented recordings from a bank are mixed over a background, and labelled with their times."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import add_child_classes, get_sound_class
from auricle.core.events import Event, FloatArray
from auricle.core.settings import Ratio, Settings, validate_bounds
from auricle.data import effects, synthetic
from auricle.data.activity import ACTIVITY_STEP_SAMPLES, Spans, compute_step_powers, find_active_spans, merge_spans
from auricle.data.bank import Bank, Pool

MAX_EXCERPT_ATTEMPTS = 5  # After these, a quiet excerpt is accepted.

Count = Annotated[int, Field(ge=0, le=100)]
CountRange = Annotated[tuple[Count, Count], AfterValidator(validate_bounds)]
DecibelRange = Annotated[tuple[float, float], AfterValidator(validate_bounds)]


class MixerSettings(Settings):
    """The distribution of scenes. A pair is a minimum and a maximum."""

    events: CountRange = Field((1, 4), description="Foreground recordings per scene.")
    snr: DecibelRange = Field(
        (6, 30), description="Of each foreground recording while it is active, over the background."
    )
    others: CountRange = Field((0, 2), description="Unlabelled non-target sounds per scene.")
    other_snr: DecibelRange = Field((2, 22), description="Of each non-target sound.")
    semitones: float = Field(3, ge=0, le=12, description="The maximum pitch shift.")
    colour: float = Field(0, ge=0, le=30, description="The maximum gain or attenuation of an equaliser band, in dB.")
    reverb: Ratio = Field(0.5, description="The probability that a scene is reverberated.")
    peak: DecibelRange = Field((-24, -3), description="Of the mixture, in dBFS.")
    lone: Ratio = Field(0, description="The probability that a scene is a single, unmixed recording.")
    unlabelled: Ratio = Field(0, description="The probability that the background is an unlabelled recording.")
    synthetic: Ratio = Field(
        0, description="The probability that an alarm, non-target sound or background is generated."
    )
    looped: Ratio = Field(0, description="The probability that a sustained sound is repeated to fill the scene.")


@dataclass(frozen=True, slots=True)
class Source:
    """One sound of a scene, with the scene's length. Non-target sounds and the background have no label."""

    label: str | None
    audio: FloatArray


@dataclass(frozen=True, slots=True)
class Scene:
    audio: FloatArray
    events: list[Event]
    unsure: frozenset[str]  # Classes that may also occur outside `events`.
    sources: list[Source]  # The background is first. They sum to `audio`. Empty unless stems are requested.


@dataclass(frozen=True, slots=True)
class _Sound:
    audio: FloatArray
    label: str | None = None
    unsure: frozenset[str] = frozenset()
    has_onset: bool = True
    has_offset: bool = True
    start: int = 0  # In samples from the start of the scene.
    spans: Spans = field(default_factory=lambda: np.empty((0, 2), np.intp))  # In steps from the start of the scene.


class Mixer:
    """Synthesises scenes from a bank. A scene is a pure function of the generator's state."""

    def __init__(self, bank: Bank, settings: MixerSettings | None = None) -> None:
        self.bank, self.settings = bank, settings or MixerSettings()
        self._sound_classes = {label: get_sound_class(label) for label in bank.classes}
        self._alarm_label = self._find_class(synthetic.ALARM_AUDIOSET_LABEL)
        self._music_label = self._find_class(synthetic.MUSIC_AUDIOSET_LABEL)

    def sample_scene(self, rng: np.random.Generator, sample_count: int, stems: bool = False) -> Scene:
        sample_sounds = self._sample_single_sound if rng.random() < self.settings.lone else self._sample_mixed_sounds
        sounds = sample_sounds(rng, sample_count)
        response = self.sample_impulse_response(rng) if rng.random() < self.settings.reverb else None
        mixture = _render_sounds(sounds, sample_count, response)
        gain = np.float32(10 ** (rng.uniform(*self.settings.peak) / 20) / np.abs(mixture).max(initial=1e-9))
        sources = [
            Source(sound.label, _render_sounds([sound], sample_count, response) * gain) for sound in sounds if stems
        ]
        unsure = frozenset().union(*(sound.unsure for sound in sounds)).intersection(self.bank.classes)
        return Scene(mixture * gain, self._collect_events(sounds), unsure, sources)

    def sample_impulse_response(self, rng: np.random.Generator) -> FloatArray:
        """Sample a measured or simulated room impulse response."""
        if self.bank.rir and rng.random() < 0.7:
            reverberation = self.bank.store.read_excerpt(self.bank.rir.sample_recording(rng).index)
        else:
            reverberation = effects.simulate_reverberation(rng)
        return effects.build_impulse_response(reverberation, rng.uniform(0.1, 1.2))

    def _find_class(self, audioset_label: str) -> str | None:
        labels = (name for name, metadata in self._sound_classes.items() if audioset_label in metadata.audioset_labels)
        return next(labels, None)

    def _sample_mixed_sounds(self, rng: np.random.Generator, sample_count: int) -> list[_Sound]:
        settings, sounds = self.settings, [self._sample_background(rng, sample_count, self.settings.unlabelled)]
        # An unlabelled background already contains events, which must remain audible.
        is_unlabelled = sounds[0].unsure == frozenset(self.bank.classes)
        for _ in range(rng.integers(*settings.events, endpoint=True)):
            snr = rng.uniform(*settings.snr) - (15 if is_unlabelled else 0)
            sounds.append(_position_sound(self._sample_target(rng, sample_count), rng, sample_count, snr))
        if self.bank.other and not is_unlabelled:
            for _ in range(rng.integers(*settings.others, endpoint=True)):
                sound = self._sample_non_target(rng, sample_count)
                sounds.append(_position_sound(sound, rng, sample_count, rng.uniform(*settings.other_snr)))
        return sounds

    def _sample_single_sound(self, rng: np.random.Generator, sample_count: int) -> list[_Sound]:
        silence = _Sound(np.zeros(0, np.float32))
        if rng.random() < self.settings.synthetic / 10:
            return [silence]
        if rng.random() < self.settings.unlabelled or rng.random() < 0.15:
            return [self._sample_background(rng, sample_count, 0.8 if self.settings.unlabelled else 0)]
        sample_sound = self._sample_non_target if self.bank.other and rng.random() < 0.5 else self._sample_target
        return [silence, _position_sound(sample_sound(rng, sample_count), rng, sample_count, 0)]

    def _sample_target(self, rng: np.random.Generator, sample_count: int) -> _Sound:
        label = self.bank.classes[rng.integers(len(self.bank.classes))]
        if label == self._alarm_label and rng.random() < 3 * self.settings.synthetic:
            # A generated alarm may resemble any of the class's children.
            child_labels = frozenset(add_child_classes([label], self._sound_classes.values())) - {label}
            return _Sound(synthetic.generate_alarm(rng, sample_count), label, child_labels)
        sound = replace(self._sample_excerpt(self.bank.foreground[label], rng, sample_count), label=label)
        is_looped = self._sound_classes[label].is_sustained and rng.random() < self.settings.looped
        if is_looped or not (sound.has_onset or sound.has_offset):
            return replace(sound, audio=np.resize(sound.audio, sample_count))
        return sound

    def _sample_non_target(self, rng: np.random.Generator, sample_count: int) -> _Sound:
        if rng.random() < self.settings.synthetic:
            generate = (synthetic.generate_music, synthetic.generate_noise, synthetic.generate_hum)[
                rng.choice(3, p=(0.6, 0.3, 0.1))
            ]
            audio = generate(rng, int(sample_count * min(rng.uniform(0.3, 1.7), 1)))
            return _Sound(audio, self._music_label if generate is synthetic.generate_music else None)
        return self._sample_excerpt(self.bank.other, rng, sample_count)

    def _sample_background(self, rng: np.random.Generator, sample_count: int, unlabelled_probability: float) -> _Sound:
        """The result has unit power, so the gain of any other sound is its SNR."""
        if self.bank.unlabelled and rng.random() < unlabelled_probability:
            sound = self._sample_excerpt(self.bank.unlabelled, rng, sample_count)
            sound = replace(sound, unsure=frozenset(self.bank.classes))
        elif not self.bank.background or rng.random() < self.settings.synthetic:
            sound = _Sound(
                (synthetic.generate_noise if rng.random() < 0.7 else synthetic.generate_hum)(rng, sample_count)
            )
        else:
            sound = self._sample_excerpt(self.bank.background, rng, sample_count)
        audio = np.resize(sound.audio, sample_count)
        return replace(sound, audio=audio / np.sqrt(audio @ audio / sample_count + np.float32(1e-20)))

    def _sample_excerpt(self, pool: Pool, rng: np.random.Generator, sample_count: int) -> _Sound:
        """Return at most `sample_count` samples of a recording, pitch-shifted and equalised."""
        recording, store = pool.sample_recording(rng), self.bank.store
        speed = effects.semitones_to_speed(self.settings.semitones * rng.triangular(-1, 0, 1))
        read_count = int(sample_count * speed) + 1
        for _ in range(MAX_EXCERPT_ATTEMPTS):
            start = int(rng.integers(max(store.get_length(recording.index) - read_count, 0) + 1))
            audio = store.read_excerpt(recording.index, start, read_count)
            # In an excerpt from a pause, the noise floor would be amplified and labelled as the sound.
            if np.abs(audio).max() >= 0.1 * store.get_peak(recording.index):
                break
        audio = effects.change_speed(audio, speed)[:sample_count]
        if self.settings.colour and len(audio):
            audio = effects.apply_equalizer(audio, rng, self.settings.colour)
        return _Sound(audio, None, recording.unsure, recording.has_onset, recording.has_offset)

    def _collect_events(self, sounds: list[_Sound]) -> list[Event]:
        """Merge the spans of each class. A class is also active wherever one of its children is."""
        spans: dict[str, list[Spans]] = {}
        for sound in sounds:
            if sound.label:
                for label in self._sound_classes.keys() & {sound.label, self._sound_classes[sound.label].parent}:
                    spans.setdefault(label, []).append(sound.spans)
        events = [
            Event(label, start * ACTIVITY_STEP_SAMPLES / SAMPLE_RATE, stop * ACTIVITY_STEP_SAMPLES / SAMPLE_RATE)
            for label, class_spans in spans.items()
            for start, stop in merge_spans(np.concatenate(class_spans)).tolist()
        ]
        return sorted(events, key=lambda event: (event.onset, event.label))


def _position_sound(sound: _Sound, rng: np.random.Generator, sample_count: int, snr: float) -> _Sound:
    """Scale `sound` to `snr` and choose its start. One without an onset or offset touches that edge of the scene."""
    sound = _scale_sound(sound, snr)
    max_step = (sample_count - len(sound.audio)) // ACTIVITY_STEP_SAMPLES
    step = 0 if not sound.has_onset else max_step if not sound.has_offset else int(rng.integers(max_step + 1))
    return replace(sound, start=step * ACTIVITY_STEP_SAMPLES, spans=sound.spans + step)


def _scale_sound(sound: _Sound, snr: float) -> _Sound:
    """Find the active spans of `sound`, and scale their power to `snr` dB above unit power."""
    audio = effects.apply_fades(sound.audio)
    powers = compute_step_powers(audio)
    spans = find_active_spans(powers, get_sound_class(sound.label) if sound.label else None)
    if not len(spans):
        return _Sound(audio[:0])
    power = np.concatenate([powers[start:stop] for start, stop in spans]).mean(dtype=np.float64)
    gain = np.float32(10 ** (snr / 20) / np.sqrt(power))
    return replace(sound, audio=audio * gain, spans=spans)


def _render_sounds(sounds: list[_Sound], sample_count: int, response: FloatArray | None) -> FloatArray:
    mixture = np.zeros(sample_count, np.float32)
    for sound in sounds:
        mixture[sound.start : sound.start + len(sound.audio)] += sound.audio
    return mixture if response is None else effects.apply_reverb(mixture, response)
