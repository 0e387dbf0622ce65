"""The public `load` and `detect`, which compose detectors, ensembles and separators."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import get_args

from auricle.audio import AudioSource
from auricle.core.errors import UsageError
from auricle.core.events import Event
from auricle.detection.detector import DEFAULT_MODEL, Detector
from auricle.detection.ensemble import Ensemble
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import Device, ModelFile, ModelSource


def load(
    *models: ModelSource | ModelFile,
    classes: Iterable[str] | None = None,
    threshold: float | None = None,
    separate: bool = False,
    threads: int | None = None,
    device: Device = "cpu",
) -> Detector:
    """Load a model by name, file or run directory. Several `models` form an ensemble; none loads the default.

    `threshold` overrides the threshold of every class. `classes` takes class and group names. With `separate`, the
    separated signals are scored as well as the mixture. `threads` defaults to the number of available cores.
    With `device="cuda"` the network runs on an NVIDIA GPU, which needs the extra `cuda`.
    """
    if device not in get_args(Device):
        raise UsageError(f"device must be cpu or cuda, got {device!r}.")
    create_scorer: Callable[[ModelFile], ModelScorer] = partial(ModelScorer, device=device)
    if separate:
        from auricle.separation.detection import create_separating_scorer

        if device != "cpu":
            raise UsageError("Detection with separation runs on the device cpu only.")
        create_scorer = create_separating_scorer
    scorers = [create_scorer(ModelFile.read(model)) for model in models or [DEFAULT_MODEL]]
    scorer = scorers[0] if len(scorers) == 1 else Ensemble(scorers)
    return Detector(scorer, classes=classes, threshold=threshold, threads=threads)


def detect(
    source: AudioSource,
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    model: ModelSource = DEFAULT_MODEL,
    classes: Iterable[str] | None = None,
    threshold: float | None = None,
    device: Device = "cpu",
) -> list[Event]:
    """Return the events in a file, or in an array with `sample_rate`. For directories, see `detect_files`."""
    detector = load(model, classes=classes, threshold=threshold, device=device)
    return detector.detect(source, sample_rate=sample_rate, channel=channel)
