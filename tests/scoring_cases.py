"""Small seeded scoring problems, identical on every Python because other tools' results are recorded for them."""

import random

CLASSES = ("Cat", "Dog", "Speech")
HOP_SECONDS = 0.125


def generate_case(seed, recording_count=6, level_count=1000):
    """Return the reference {name: [(label, onset, offset)]} and the scores {name: rows of one score per class}."""
    sample_uniform = random.Random(seed).random
    reference, scores = {}, {}
    for recording_index in range(recording_count):
        name, frame_count = f"{recording_index}.wav", 30 + int(sample_uniform() * 50)
        reference[name], duration = [], frame_count * HOP_SECONDS
        for class_index, label in enumerate(CLASSES):
            onset = sample_uniform() * 3 if recording_index % 3 == class_index or sample_uniform() < 0.4 else duration
            while onset < duration - 0.3:
                offset = min(onset + 0.2 + 3 * sample_uniform() ** 2, duration)
                reference[name].append((label, round(onset, 5), round(offset, 5)))
                onset = offset + 0.01 + 3 * sample_uniform() ** 2
        scores[name], noise = [], [0.0] * len(CLASSES)
        for frame in range(frame_count):
            active = {
                label for label, onset, offset in reference[name] if onset <= (frame + 0.5) * HOP_SECONDS < offset
            }
            noise = [0.7 * value + 0.3 * sample_uniform() for value in noise]
            row = [
                0.6 * value + 0.25 * (label in active) + 0.1 * bool(active)
                for label, value in zip(CLASSES, noise, strict=True)
            ]
            scores[name].append([round(value * level_count) / level_count for value in row])
    return reference, scores


def extract_detections(scores, threshold):
    """Return the runs of frames above `threshold`, in the format of the reference."""
    detections = {name: [] for name in scores}
    for name, rows in scores.items():
        for column, label in enumerate(CLASSES):
            start = None
            for frame, is_active in enumerate([row[column] > threshold for row in rows] + [False]):
                if is_active and start is None:
                    start = frame
                elif not is_active and start is not None:
                    detections[name].append((label, start * HOP_SECONDS, frame * HOP_SECONDS))
                    start = None
    return detections
