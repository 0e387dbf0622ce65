"""Writing of sed_scores_eval score files: `onset offset <class>...`, where each offset equals the next onset.

An hour has a million scores, so rows are assembled from lookup tables of digits instead of formatting each number.
"""

import csv
import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from auricle.core.events import FrameScores

SCORE_STEPS = 10**7  # Seven decimals: the resolution of float32 near 1.
ROWS_PER_BLOCK = 2048


def format_score_header(classes: Sequence[str]) -> bytes:
    header = io.StringIO()
    csv.writer(header, delimiter="\t", lineterminator="\n").writerow(["onset", "offset", *classes])
    return header.getvalue().encode()


def write_score_rows(scores: FrameScores, file: BinaryIO) -> None:
    for start in range(0, len(scores.values), ROWS_PER_BLOCK):
        stop = start + ROWS_PER_BLOCK
        file.write(_format_rows(FrameScores(scores.classes, scores.edges[start : stop + 1], scores.values[start:stop])))


def is_score_file(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(4096)
    return header.startswith(b"onset\toffset\t") and b"\tevent_label" not in header


def _format_rows(scores: FrameScores) -> bytes:
    seconds, milliseconds = np.divmod(np.rint(scores.edges * 1000).astype(np.int64), 1000)
    whole_seconds = np.array([b"%d" % second for second in range(seconds[0], seconds[-1] + 1)])
    times = np.empty(len(seconds), [("whole", whole_seconds.dtype), ("fraction", "S4")])
    times["whole"], times["fraction"] = whole_seconds[seconds - seconds[0]], _build_digit_table(".%03d")[milliseconds]

    # Rounding up keeps every score on its side of the threshold.
    steps = np.ceil(scores.values.astype(np.float64) * SCORE_STEPS).astype(np.int32)
    leading = steps // 10_000
    cells = ("cells", [("leading", "S6"), ("trailing", "S4")], (len(scores.classes),))
    rows = np.empty(len(steps), [("onset", times.dtype), ("tab", "S1"), ("offset", times.dtype), cells, ("end", "S1")])
    rows["onset"], rows["tab"], rows["offset"], rows["end"] = times[:-1], b"\t", times[1:], b"\n"
    rows["cells"]["leading"] = _build_leading_digit_table().take(leading)
    rows["cells"]["trailing"] = _build_digit_table("%04d", 10_000).take(steps - leading * 10_000)
    return rows.tobytes().replace(b"\0", b"")  # Times with fewer digits than the last are padded with zero bytes.


@cache
def _build_digit_table(pattern: str, count: int = 1000) -> NDArray[np.bytes_]:
    return np.array([pattern % number for number in range(count)], "S")


@cache
def _build_leading_digit_table() -> NDArray[np.bytes_]:
    return np.append(_build_digit_table("\t0.%03d"), b"\t1.000")
