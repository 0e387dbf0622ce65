"""Daily time ranges, and conversions between local times and the history's Unix milliseconds."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

from auricle.core.errors import UsageError

RANGE = re.compile(r"\s*(\d\d?)(?:[:.](\d\d))?\s*[-\N{EN DASH}]\s*(\d\d?)(?:[:.](\d\d))?\s*")
MINUTES_PER_DAY = 24 * 60
DAY_MS = MINUTES_PER_DAY * 60_000


@dataclass(frozen=True, slots=True)
class Hours:
    """A range of local time on every day. It crosses midnight if `end_minute` is above `MINUTES_PER_DAY`."""

    start_minute: int = 0
    end_minute: int = MINUTES_PER_DAY

    @classmethod
    def parse_range(cls, text: object) -> Self:
        if match := RANGE.fullmatch(str(text)):
            start_hour, start_minute, end_hour, end_minute = (int(number or 0) for number in match.groups())
            start, end = 60 * start_hour + start_minute, 60 * end_hour + end_minute
            if max(start_minute, end_minute) < 60 and start < MINUTES_PER_DAY >= end and start != end:
                return cls(start, end if end > start else end + MINUTES_PER_DAY)
        raise UsageError(f'{text!r} is not a range of 24-hour times, such as "22:00-07:00".')

    def __str__(self) -> str:
        end = self.end_minute - MINUTES_PER_DAY * (self.end_minute > MINUTES_PER_DAY)
        return "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (self.start_minute, end))

    def __contains__(self, moment: datetime) -> bool:
        local = moment.astimezone()
        elapsed_minutes = (60 * local.hour + local.minute - self.start_minute) % MINUTES_PER_DAY
        return elapsed_minutes < self.end_minute - self.start_minute

    def get_bounds(self, day: date) -> tuple[int, int]:
        """Return the Unix milliseconds of the range that starts on `day`, with daylight saving applied."""
        midnight = datetime.combine(day, time())
        start, end = (midnight + timedelta(minutes=minute) for minute in (self.start_minute, self.end_minute))
        return convert_to_ms(start), convert_to_ms(end)


def get_local_now() -> datetime:
    return datetime.now(UTC).astimezone()


def convert_to_ms(moment: datetime) -> int:
    """A `moment` without an offset is local."""
    return round(moment.timestamp() * 1000)


def convert_from_ms(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).astimezone()
