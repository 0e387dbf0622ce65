"""Estimation of the time at which a stream's audio was captured."""

import time
from datetime import UTC, datetime

MAX_SLEW_RATE = 0.05  # Seconds of correction per second.


class StreamClock:
    """Maps positions in a stream to monotonic time, so that a change of the system clock takes effect at once.

    Sound card clocks drift by seconds a day and networks add jitter, so the origin follows arrival times at a limited
    slew rate. Buffered audio arrives in a burst after connecting. Since audio cannot arrive before it is captured, the
    origin steps back without that limit during the first `startup_seconds` of audio.
    """

    def __init__(self, startup_seconds: float = 0.0) -> None:
        self._startup_seconds = startup_seconds
        self._origin = self._last_arrival_time = self._position = 0.0

    def record_arrival(self, duration: float, arrival_time: float) -> float:
        """Record that `duration` more seconds of audio arrived at `arrival_time`. Return the position of their end."""
        origin_error = arrival_time - (self._position + duration) - self._origin
        if not self._position or (origin_error < 0 and self._position < self._startup_seconds):
            self._origin += origin_error
        else:
            max_correction = MAX_SLEW_RATE * (arrival_time - self._last_arrival_time)
            self._origin += min(max(origin_error, -max_correction), max_correction)
        self._position += duration
        self._last_arrival_time = arrival_time
        return self._position

    def get_capture_time(self, position: float) -> float:
        return self._origin + position


def convert_to_local_time(monotonic_time: float) -> datetime:
    """Return the local time with the UTC offset that applied at that moment."""
    return datetime.fromtimestamp(time.time() - time.monotonic() + monotonic_time, UTC).astimezone()
