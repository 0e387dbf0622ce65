"""Scoring and tuning, compared with sed_scores_eval and sebbs.

BENCH_DESED is a directory with labels/validation.tsv and baseline/scores.npz; without it the scores are synthetic.
BENCH_SCORING_PYTHON is the Python of an environment with those libraries, which docs/scoring.md describes.
"""

import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auricle.core.events import Event, FrameScores, find_runs
from auricle.detection.decoding import Decoding, extract_events, smooth_scores
from auricle.formats.readers import read_events
from auricle.formats.score_writer import format_score_header, write_score_rows
from auricle.formats.writers import FileResult, write_dcase
from auricle.metrics.evaluation import Criteria, evaluate
from auricle.metrics.psds import compute_psds_scenarios
from auricle.tuning.decoding import tune_decoding
from benchmarks.harness import BenchmarkResult, Timing, get_environment_path, time_auricle, time_call, time_command

BASELINE_SCRIPT = Path(__file__).parent / "baselines" / "scoring.py"
CLASSES = tuple(f"class{index}" for index in range(10))


@dataclass(frozen=True)
class ScoringCase:
    reference: dict[str, list[Event]]
    scores: dict[str, FrameScores]

    def select_recordings(self, selection: slice) -> "ScoringCase":
        names = list(self.scores)[selection]
        return ScoringCase({name: self.reference[name] for name in names}, {name: self.scores[name] for name in names})

    def write(self, directory: Path) -> tuple[Path, Path, Path]:
        """Return the paths of the reference, the score directory and the durations."""
        reference_path, scores, durations = (
            directory / "reference.tsv",
            directory / "scores",
            directory / "durations.tsv",
        )
        scores.mkdir(parents=True)
        with reference_path.open("w") as file:
            write_dcase([FileResult(name, Path(name), 0, events) for name, events in self.reference.items()], file)
        duration_rows = [f"{name}\t{frame_scores.edges[-1]:.3f}\n" for name, frame_scores in self.scores.items()]
        durations.write_text("".join(["filename\tduration\n", *duration_rows]))
        for name, frame_scores in self.scores.items():
            with (scores / name).with_suffix(".tsv").open("wb") as file:
                file.write(format_score_header(frame_scores.classes))
                write_score_rows(frame_scores, file)
        return reference_path, scores, durations


def load_desed_case(directory: Path) -> ScoringCase:
    arrays = dict(np.load(directory / "baseline/scores.npz"))
    classes, values = tuple(arrays["classes"].tolist()), arrays["scores"].astype("f8").round(5).clip(0, 1)
    scores = {
        name: FrameScores(classes, np.arange(count + 1) * 0.064, frames[:count])
        for name, count, frames in zip(arrays["filenames"].tolist(), arrays["frame_counts"], values, strict=True)
    }
    return ScoringCase(read_events(directory / "labels/validation.tsv"), scores)


def generate_case(recording_count: int, frames: int, hop: float = 0.064) -> ScoringCase:
    """Generate noisy scores around events of a few seconds."""
    rng, edges, reference, scores = np.random.default_rng(0), np.arange(frames + 1) * hop, {}, {}
    for name in (f"{index}.wav" for index in range(recording_count)):
        active = (rng.random((frames // 26 + 1, len(CLASSES))) < 0.05).repeat(26, axis=0)[:frames]
        reference[name] = [
            Event(label, edges[start], edges[stop])
            for label, column in zip(CLASSES, active.T, strict=True)
            for start, stop in zip(*find_runs(column), strict=True)
        ]
        log_odds = 5 * active - 4 + rng.standard_normal(active.shape)
        scores[name] = FrameScores(CLASSES, edges, (1 / (1 + np.exp(-log_odds))).astype(np.float32))
    return ScoringCase(reference, scores)


def time_baseline(python: Path | None, task: str, files: Iterable[Path]) -> Timing | None:
    if python is None:
        return None
    output = subprocess.run([python, BASELINE_SCRIPT, task, *files], check=True, capture_output=True, text=True).stdout
    return Timing(*map(float, output.splitlines()[-1].split()))


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    directory, python = get_environment_path("BENCH_DESED"), get_environment_path("BENCH_SCORING_PYTHON")
    case, source = (load_desed_case(directory), "DESED") if directory else (generate_case(1168, 156), "synthetic")
    for select_recordings, name in ((case.select_recordings(slice(0, None, 20)), "small"), (case, "large")):
        yield from benchmark_scoring(
            select_recordings, work_directory / name, f"{len(select_recordings.scores):,} {source} clips", python
        )
    bootstrap = time_call(lambda: evaluate(case.reference, case.scores, criteria=Criteria(bootstrap=1000)), 1)
    yield BenchmarkResult("`evaluate()`, 1,000 resamples", f"1,168 {source} clips", bootstrap)

    half_case = case.select_recordings(slice(0, None, 2))
    files, size = half_case.write(work_directory / "half"), f"{len(half_case.scores)} {source} clips"
    boxes = time_call(lambda: tune_decoding(half_case.reference, half_case.scores, method="boxes"), 2)
    yield BenchmarkResult(
        "Tune boxes for PSDS1, in memory (30 settings)",
        size,
        boxes,
        "sebbs's predictor on its grid of 18",
        time_baseline(python, "tune", files),
    )
    yield BenchmarkResult("`auricle tune`, medians and boxes", size, time_auricle("tune", *files[:2], repeats=1))
    yield from benchmark_scaling()
    yield from benchmark_decoding()


def benchmark_scoring(
    case: ScoringCase, work_directory: Path, size: str, python: Path | None
) -> Iterator[BenchmarkResult]:
    files = reference_path, scores, durations = case.write(work_directory)
    timing = time_call(lambda: [roc.value for roc in compute_psds_scenarios(case.reference, case.scores)])
    yield BenchmarkResult(
        "Both exact PSDS, in memory", size, timing, "sed_scores_eval", time_baseline(python, "psds", files)
    )
    full = time_auricle("evaluate", reference_path, scores, "--durations", durations, "--json")
    baseline_timing = time_command(python, BASELINE_SCRIPT, "psds", *files, repeats=1) if python else None
    yield BenchmarkResult("`auricle evaluate`, every metric", size, full, "sed_scores_eval, PSDS only", baseline_timing)


def benchmark_scaling() -> Iterator[BenchmarkResult]:
    def time_psds(case: ScoringCase) -> Timing:
        return time_call(lambda: [roc.value for roc in compute_psds_scenarios(case.reference, case.scores)], 1)

    for size, reduced, full in (
        ("3,600 clips of 10 s", (360, 156), (3600, 156)),
        ("One recording of 10 h", (1, 56_250), (1, 562_500)),
    ):
        baseline = time_psds(generate_case(*reduced))
        yield BenchmarkResult(
            "Both exact PSDS, in memory", size, time_psds(generate_case(*full)), "a tenth of it", baseline
        )


def benchmark_decoding() -> Iterator[BenchmarkResult]:
    (hour,) = generate_case(1, 112_500, 0.032).scores.values()

    def time_decoding(method: str) -> Timing:
        decoding = dict.fromkeys(CLASSES, Decoding(method=method))
        return time_call(lambda: extract_events(smooth_scores(hour, decoding), decoding))

    yield BenchmarkResult(
        "Box decoding",
        "1 h, 10 classes, 32 ms frames",
        time_decoding("boxes"),
        "the 7-frame median",
        time_decoding("median"),
    )
