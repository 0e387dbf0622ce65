"""Converts the cases of `scoring_cases` to auricle's types, and writes them as tables."""

import numpy as np
from scoring_cases import CLASSES, HOP_SECONDS, generate_case

from auricle.core.events import Event, FrameScores


def to_event_objects(events):
    return {name: [Event(*fields) for fields in rows] for name, rows in events.items()}


def to_frame_scores(scores):
    return {
        name: FrameScores(CLASSES, np.arange(len(rows) + 1) * HOP_SECONDS, np.array(rows))
        for name, rows in scores.items()
    }


def generate_typed_case(seed, recording_count=20, level_count=10**6):
    reference, scores = generate_case(seed, recording_count, level_count)
    return to_event_objects(reference), to_frame_scores(scores)


def write_event_table(path, events):
    rows = [f"{name}\t{item.onset}\t{item.offset}\t{item.label}" for name, items in events.items() for item in items]
    rows += [name for name, items in events.items() if not items]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(["filename\tonset\toffset\tevent_label", *rows]))
    return path


def write_score_directory(directory, scores):
    directory.mkdir()
    for name, frames in scores.items():
        rows = np.column_stack([frames.edges[:-1], frames.edges[1:], frames.values])
        header = "\t".join(["onset", "offset", *frames.classes])
        np.savetxt(directory / f"{name.removesuffix('.wav')}.tsv", rows, "%g", "\t", header=header, comments="")
    return directory
