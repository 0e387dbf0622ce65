"""Detection and separation under conditions of real rooms, on the `dev` split of a catalog."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import signal

import auricle
from auricle.audio import read_audio
from auricle.audio.features import SAMPLE_RATE
from auricle.data import effects
from auricle.data.catalog import read_catalog_entries
from auricle.metrics.separation import compute_si_snr

WINDOW_SAMPLES = 10 * SAMPLE_RATE
DOOR_FILTER = signal.butter(2, 800, fs=SAMPLE_RATE, output="sos")
ALARM_PATTERNS = {"three pulses": (0.5, 0.5, 3, 1.0), "four pulses": (0.1, 0.1, 4, 4.0)}  # On, off, count, pause.


class RoomBenchmark:
    def __init__(self, table_path, model):
        self.entries = [entry for entry in read_catalog_entries(table_path) if entry.split == "dev"]
        self.model, self.detector, self.rng = model, auricle.load(model), np.random.default_rng(0)
        self.responses = [read_audio(entry.path) for entry in self.entries if entry.role == "rir"]
        self.backgrounds = [entry for entry in self.entries if entry.role == "background"]
        self.noises = [read_audio(entry.path) for entry in self.backgrounds if not entry.uncertain_labels]
        self.foreground = list({entry.group: entry for entry in self.entries if entry.role == "foreground"}.values())

    def detect_labels(self, audio):
        return {event.label for event in self.detector.detect(0.5 * audio / abs(audio).max(), sample_rate=SAMPLE_RATE)}

    def add_noise(self, audio, snr_db):
        noise = np.resize(self.noises[self.rng.integers(len(self.noises))], WINDOW_SAMPLES)
        level = np.convolve(audio**2, np.ones(1600) / 1600, "valid").max() ** 0.5
        return np.pad(audio / level, (0, WINDOW_SAMPLES - len(audio))) + noise / noise.std() * 10 ** (-snr_db / 20)

    def add_reverb(self, audio):
        response = self.responses[self.rng.integers(len(self.responses))]
        return effects.apply_reverb(audio, effects.build_impulse_response(response, 2))

    def measure_bang(self):
        bang = 100 * self.rng.standard_normal(SAMPLE_RATE // 2) * np.exp(-np.arange(SAMPLE_RATE // 2) / 2000)
        is_kept = []
        for entry in self.foreground[::2]:
            audio = self.add_noise(read_audio(entry.path)[: 6 * SAMPLE_RATE], 30)
            if entry.labels[0] in self.detect_labels(audio):
                audio[8 * SAMPLE_RATE :][: len(bang)] += bang
                is_kept.append(entry.labels[0] in self.detect_labels(audio))
        print(f"Detections lost to a bang 40 dB louder: {is_kept.count(False)} of {len(is_kept)}")

    def measure_knocks(self):
        knocks = [read_audio(entry.path)[:WINDOW_SAMPLES] for entry in self.foreground if entry.labels[0] == "Knock"]
        is_found = ["Knock" in self.detect_labels(self.add_noise(self.add_reverb(audio), 30)) for audio in knocks * 6]
        print(f"Knocks found in reverberant rooms: {sum(is_found)} of {len(is_found)}")

    def measure_alarms(self):
        phase = 2 * np.pi * np.arange(WINDOW_SAMPLES) / SAMPLE_RATE
        waves = {"3 kHz": np.sin(3100 * phase), "520 Hz": sum(np.sin(520 * n * phase) / n for n in range(1, 16, 2))}
        for pattern, (on, off, count, pause) in ALARM_PATTERNS.items():
            gate = np.repeat([1, 0] * count + [0], (np.array([on, off] * count + [pause]) * SAMPLE_RATE).astype(int))
            for pitch, wave in waves.items():
                audio = signal.sosfilt(DOOR_FILTER, wave * np.resize(gate, WINDOW_SAMPLES))
                labels = [self.detect_labels(self.add_noise(self.add_reverb(audio), 15)) for _ in range(10)]
                print(
                    f"Smoke alarm, {pattern}, {pitch}, through a door: {sum('Smoke_alarm' in x for x in labels)} of 10"
                )

    def measure_backgrounds(self):
        entries = self.backgrounds + [entry for entry in self.foreground if entry.labels[0] == "Rain"]
        counts, seconds = Counter(), 0
        for entry in entries:
            seconds += len(audio := read_audio(entry.path)) / SAMPLE_RATE
            counts.update(self.detect_labels(audio) - {*entry.labels, *entry.uncertain_labels})
        print(
            f"Other classes in {len(entries)} recordings of rooms, traffic and rain ({seconds:.0f} s): {dict(counts)}"
        )

    def mix_with_speech(self, entry):
        """Return the entry's sound, and speech of equal power. Both have the length of the shorter one."""
        speech_entries = [entry for entry in self.foreground if entry.labels[0] == "Speech"]
        pair = [read_audio(item.path)[:WINDOW_SAMPLES] for item in (entry, self.rng.choice(speech_entries))]
        pair = [audio[: min(map(len, pair))] for audio in pair]
        return [0.03 * audio / audio.std() for audio in pair]

    def measure_dog_removal(self):
        separator, gains = auricle.Separator(detector=self.model, remove=["Dog"]), []
        for entry in [entry for entry in self.foreground if entry.labels[0] == "Dog"]:
            dog, speech = self.mix_with_speech(entry)
            kept = separator.separate(dog + speech, sample_rate=SAMPLE_RATE)["kept"]
            gains.append([20 * np.log10(abs(kept @ audio) / (audio @ audio) + 1e-3) for audio in (dog, speech)])
        dog_db, speech_db = np.median(gains, axis=0)
        print(f"--remove Dog over speech, median of {len(gains)}: dog {dog_db:.1f} dB, speech {speech_db:.1f} dB")

    def measure_new_stems(self):
        separator, gains = auricle.Separator(detector=self.model), []
        for entry in self.foreground[::2]:
            sound_class = self.detector.sound_classes.get(entry.labels[0])
            if sound_class and not sound_class.parent and "desed" not in sound_class.groups:
                sound, speech = self.mix_with_speech(entry)
                stem = separator.separate(sound + speech, sample_rate=SAMPLE_RATE).get(entry.labels[0], sound + speech)
                gains.append(compute_si_snr(sound, stem) - compute_si_snr(sound, sound + speech))
        print(f"SI-SNR gain of {len(gains)} sounds outside DESED, over speech: {np.mean(gains):.1f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    benchmark = RoomBenchmark(arguments.catalog, arguments.model)
    benchmark.measure_bang()
    benchmark.measure_knocks()
    benchmark.measure_alarms()
    benchmark.measure_backgrounds()
    benchmark.measure_dog_removal()
    benchmark.measure_new_stems()
