"""Parsing of numbers with units, as users type them in options and settings files."""

import re
from collections.abc import Mapping

from auricle.core.errors import UsageError

SECONDS_PER_UNIT = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
DBFS_PER_UNIT = {"": 1, "db": 1, "dbfs": 1}
QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)\s*")


def parse_duration(text: str) -> float:
    """Return the duration `text` in seconds."""
    return parse_quantity(text, SECONDS_PER_UNIT, "a duration, such as 1.5, 30s or 5m")


def parse_quantity(text: str, unit_scales: Mapping[str, float], description: str) -> float:
    """Return the number in `text` times the scale of its unit. `description` completes "TEXT is not ..."."""
    match = QUANTITY.fullmatch(text.lower().replace("\N{MINUS SIGN}", "-"))
    if not match or match[2] not in unit_scales:
        raise UsageError(f"{text!r} is not {description}.")
    return float(match[1]) * unit_scales[match[2]]
