"""The callback through which long jobs report progress."""

from collections.abc import Callable

# Receives the completed amount and the total, which is None if unknown.
Progress = Callable[[float, float | None], None]
