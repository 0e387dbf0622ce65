"""Rate-limited logging for long-running processes."""

import logging
import math
import time

MIN_INTERVAL_SECONDS = 60


class RateLimitedWarning:
    """Logs a persistent or recurring condition at most once per `MIN_INTERVAL_SECONDS`."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._last_log_time = -math.inf

    def __call__(self, message: str) -> bool:
        """Return whether `message` was logged."""
        if time.monotonic() - self._last_log_time < MIN_INTERVAL_SECONDS:
            return False
        self._last_log_time = time.monotonic()
        self._logger.warning(message)
        return True
