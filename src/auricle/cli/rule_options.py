"""The `[CLASS=]VALUE` options that make up `EventRules`, and the clip options."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from auricle.core.errors import UsageError
from auricle.core.quantities import DBFS_PER_UNIT, parse_duration, parse_quantity

if TYPE_CHECKING:
    from auricle.detection.rules import EventRules

ENTRY_SEPARATOR = re.compile(r",(?=[^,]*=)")  # Does not match the decimal comma in "Dog=1,5".

RuleValues = list[str] | None
ThresholdOption = Annotated[
    RuleValues, Option("--threshold", metavar="[CLASS=]T", help="The score, from 0 to 1, that an event must exceed.")
]
HoldOffOption = Annotated[
    RuleValues, Option("--hold-off", metavar="[CLASS=]TIME", help="Merge events across shorter pauses: Dog=30s.")
]
MinDurationOption = Annotated[
    RuleValues, Option("--min-duration", metavar="[CLASS=]TIME", help="Ignore shorter events: Running_water=5m.")
]
MinLevelOption = Annotated[
    RuleValues, Option("--min-level", metavar="[CLASS=]DBFS", help="Ignore quieter events: Dog=-40.")
]
ClipsOption = Annotated[
    Path | None, Option("--clips", metavar="DIR", help="Save the audio of each event, unless it may contain speech.")
]
ClipsWithSpeechOption = Annotated[
    bool, Option("--clips-with-speech", metavar="", help="Also save clips that may contain speech.")
]


def parse_event_rules(
    *, threshold: RuleValues, hold_off: RuleValues, min_duration: RuleValues, min_level: RuleValues
) -> "EventRules":
    from auricle.detection.rules import ALL_CLASSES, EventRules

    def parse_entries(values: Sequence[str] | None, parse_value: Callable[[str], float]) -> dict[str, float]:
        entries = (entry.rpartition("=") for value in values or () for entry in ENTRY_SEPARATOR.split(value))
        return {label.strip() or ALL_CLASSES: parse_value(text) for label, _, text in entries}

    return EventRules(
        threshold=parse_entries(threshold, _parse_threshold),
        hold_off=parse_entries(hold_off, parse_duration),
        min_duration=parse_entries(min_duration, parse_duration),
        min_level=parse_entries(min_level, _parse_level),
    )


def check_clip_options(clips: Path | None, clips_with_speech: bool) -> None:
    if clips_with_speech and clips is None:
        raise UsageError("--clips-with-speech needs --clips DIR.")


def _parse_threshold(text: str) -> float:
    return parse_quantity(text, {"": 1}, "a threshold, such as 0.7 or Dog=0.7")


def _parse_level(text: str) -> float:
    return parse_quantity(text, DBFS_PER_UNIT, "a level in dBFS, such as -40 or Dog=-40")
