"""Clock arithmetic for reports. A naive datetime is in the local time zone."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, tzinfo

HOUR = 3600  # s
DAY = 24 * HOUR


def add_seconds(time: datetime, seconds: float) -> datetime:
    """Add elapsed `seconds` to `time`. Unlike adding a timedelta, this follows daylight saving transitions."""
    return datetime.fromtimestamp(time.timestamp() + seconds, time.tzinfo)


def get_utc_offset(timestamp: float, zone: tzinfo | None) -> int:
    """Return the UTC offset of `zone` at the Unix time `timestamp`, in seconds."""
    offset = datetime.fromtimestamp(timestamp, zone).astimezone(zone).utcoffset()
    return round(offset.total_seconds()) if offset else 0


def iter_utc_offsets(start_time: datetime, duration: float) -> Iterator[tuple[float, int]]:
    """Yield (Unix time, UTC offset) for `start_time` and for each transition in the next `duration` seconds."""
    zone, start = start_time.tzinfo, start_time.timestamp()
    offset = get_utc_offset(start, zone)
    yield start, offset
    end = int(start + duration)
    for day_start in range(int(start), end, DAY):
        seconds = range(day_start, min(day_start + DAY, end) + 1)
        if (next_offset := get_utc_offset(seconds[-1], zone)) != offset:
            index = bisect_left(seconds, True, key=lambda second: get_utc_offset(second, zone) == next_offset)
            offset = next_offset
            yield seconds[index], offset
