"""Tell which sounds occur in a home recording and when, and separate them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from auricle.batch.runner import detect_files as detect_files
    from auricle.batch.separation import separate_files as separate_files
    from auricle.core.errors import AuricleError as AuricleError
    from auricle.core.errors import InputError as InputError
    from auricle.core.errors import UsageError as UsageError
    from auricle.core.event_record import EventRecord as EventRecord
    from auricle.core.events import Event as Event
    from auricle.core.events import FrameScores as FrameScores
    from auricle.data.check import check as check
    from auricle.data.fetch import fetch as fetch
    from auricle.data.synth import synth as synth
    from auricle.detection.detector import Detector as Detector
    from auricle.detection.rules import EventRules as EventRules
    from auricle.formats.outputs import write_events as write_events
    from auricle.formats.readers import read_events as read_events
    from auricle.formats.readers import read_scores as read_scores
    from auricle.formats.writers import FileResult as FileResult
    from auricle.learning import learn as learn
    from auricle.live.listener import Listener as Listener
    from auricle.live.messages import Announcement as Announcement
    from auricle.live.outputs.event_log import EventLog as EventLog
    from auricle.live.outputs.mqtt import MqttPublisher as MqttPublisher
    from auricle.live.session import listen as listen
    from auricle.live.sources.microphone import microphones as microphones
    from auricle.loading import detect as detect
    from auricle.loading import load as load
    from auricle.metrics.evaluation import Criteria as Criteria
    from auricle.metrics.evaluation import Evaluation as Evaluation
    from auricle.metrics.evaluation import evaluate as evaluate
    from auricle.metrics.stems import evaluate_stems as evaluate_stems
    from auricle.report import Recording as Recording
    from auricle.report import write_report as write_report
    from auricle.separation.separator import Separator as Separator
    from auricle.separation.separator import separate as separate
    from auricle.serve.server import Server as Server
    from auricle.training.embedding import embed as embed
    from auricle.training.embedding import predict as predict
    from auricle.training.loop import export_run as export_run
    from auricle.training.loop import train as train
    from auricle.training.sweep import sweep as sweep
    from auricle.tuning.model import tune as tune
    from auricle.tuning.score_files import decode_scores as decode_scores
    from auricle.tuning.score_files import ensemble_scores as ensemble_scores
    from auricle.tuning.submission import write_submission as write_submission

# Modules are imported on first attribute access, which keeps `import auricle` fast.
_NAMES_BY_MODULE = {
    "data.check": ("check",),
    "data.fetch": ("fetch",),
    "data.synth": ("synth",),
    "batch.runner": ("detect_files",),
    "detection.detector": ("Detector",),
    "loading": ("detect", "load"),
    "learning": ("learn",),
    "formats.outputs": ("write_events",),
    "core.errors": ("AuricleError", "InputError", "UsageError"),
    "core.events": ("Event", "FrameScores"),
    "formats.readers": ("read_events", "read_scores"),
    "formats.writers": ("FileResult",),
    "core.event_record": ("EventRecord",),
    "detection.rules": ("EventRules",),
    "live.listener": ("Listener",),
    "live.outputs.event_log": ("EventLog",),
    "live.messages": ("Announcement",),
    "live.sources.microphone": ("microphones",),
    "live.outputs.mqtt": ("MqttPublisher",),
    "live.session": ("listen",),
    "metrics.evaluation": ("Criteria", "Evaluation", "evaluate"),
    "tuning.model": ("tune",),
    "tuning.score_files": ("decode_scores", "ensemble_scores"),
    "tuning.submission": ("write_submission",),
    "report": ("Recording", "write_report"),
    "batch.separation": ("separate_files",),
    "metrics.stems": ("evaluate_stems",),
    "separation.separator": ("Separator", "separate"),
    "training.embedding": ("embed", "predict"),
    "serve.server": ("Server",),
    "training.loop": ("export_run", "train"),
    "training.sweep": ("sweep",),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'auricle' has no attribute {name!r}")
    return getattr(import_module(f"auricle.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_BY_NAME})
