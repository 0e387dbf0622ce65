"""The per-class rules that decide which events are reported, for files and streams alike."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from auricle.core.classes import select_classes
from auricle.core.errors import UsageError
from auricle.detection.detector import Detector

ALL_CLASSES = "*"
# Without a hold-off, a brief dropout in a long sound would restart its `min_duration`.
DEFAULT_HOLD_OFF_RATIO = 0.1  # Of `min_duration`.
MAX_DEFAULT_HOLD_OFF_SECONDS = 10.0

VALID_RANGES = {
    "threshold": (0, 1, "between 0 and 1"),
    "hold_off": (0, math.inf, "finite and >= 0 seconds"),
    "min_duration": (0, math.inf, "finite and >= 0 seconds"),
    "min_level": (-math.inf, 0, "finite and <= 0 dBFS"),
}

PerClassValue = float | Mapping[str, float] | None


@dataclass(frozen=True, slots=True)
class ClassRules:
    """The values of `EventRules` for one class, with defaults applied."""

    hold_off: float
    min_duration: float
    min_level: float


@dataclass(frozen=True, slots=True)
class EventRules:
    """Each rule is a number for all classes, or a mapping whose keys are class names, group names or "*" (all).

    A class name takes precedence over a group name, and a group name over "*".
    """

    threshold: PerClassValue = None  # Replaces the model's score threshold.
    hold_off: PerClassValue = None  # An event ends once its sound has been absent for this many seconds.
    min_duration: PerClassValue = None  # An event is reported once it has lasted this many seconds.
    min_level: PerClassValue = None  # A detection whose level stays below this many dBFS is ignored.

    def __post_init__(self) -> None:
        for rule_name, (minimum, maximum, requirement) in VALID_RANGES.items():
            for value in self._get_mapping(rule_name).values():
                if not (minimum <= value <= maximum and math.isfinite(value)):
                    raise UsageError(f"{rule_name} must be {requirement}, got {value:g}.")

    def override(self, **rules: PerClassValue) -> "EventRules":
        """Return a copy in which each of `rules` that is not None replaces the field of that name."""
        return replace(self, **{name: value for name, value in rules.items() if value is not None})

    def apply_thresholds(self, detector: Detector) -> Detector:
        """Return a copy of `detector` that has these thresholds and shares its model."""
        configured = copy.copy(detector)
        configured.decoding = detector.decoding | {
            label: detector.decoding[label].model_copy(update={"threshold": threshold})
            for label, threshold in self.resolve_rule("threshold", detector).items()
        }
        return configured

    def resolve_class_rules(self, detector: Detector) -> dict[str, ClassRules]:
        """Return the rules other than the threshold for each class of `detector`."""
        hold_offs, min_durations, min_levels = (
            self.resolve_rule(rule_name, detector) for rule_name in ("hold_off", "min_duration", "min_level")
        )
        class_rules = {}
        for label in detector.classes:
            min_duration = min_durations.get(label, 0.0)
            hold_off = hold_offs.get(label, min(DEFAULT_HOLD_OFF_RATIO * min_duration, MAX_DEFAULT_HOLD_OFF_SECONDS))
            class_rules[label] = ClassRules(hold_off, min_duration, min_levels.get(label, -math.inf))
        return class_rules

    def _get_mapping(self, rule_name: str) -> Mapping[str, float]:
        value: PerClassValue = getattr(self, rule_name)
        if value is None:
            return {}
        return value if isinstance(value, Mapping) else {ALL_CLASSES: value}

    def resolve_rule(self, rule_name: str, detector: Detector) -> dict[str, float]:
        """Return the value of the field `rule_name` for each class of `detector` that it covers."""
        values = dict(self._get_mapping(rule_name))
        defaults = dict.fromkeys(detector.classes, values.pop(ALL_CLASSES)) if ALL_CLASSES in values else {}
        try:
            selections = [(select_classes([key], detector.sound_classes.values()), values[key]) for key in values]
        except UsageError as error:
            raise UsageError(f"{rule_name} applies only to the selected classes. {error}") from error
        selections.sort(key=lambda selection: -len(selection[0]))  # Groups first, so that classes override them.
        return defaults | {label: value for labels, value in selections for label in labels}
