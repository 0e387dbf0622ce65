"""Parsing of the timestamps that recorders write into file names and tags. A result without a UTC offset is naive."""

import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

MIN_YEAR, MAX_YEAR = 2001, 2099  # An unset clock starts in 1904, 1970, 1980 or 2000.

# Four digits without a separator, as in 20270301_0001, are usually a counter and are not taken as a time.
_TIME = (
    r"(?P<separator>T|[ _.,-]{0,3}|[ _]at[ _])"
    r"(?P<hour>\d\d|(?<=[ _])\d(?=[.:]))"
    r"(?:(?P<colon>[-_.:]?)(?P<minute>\d\d)(?P=colon)(?P<second>\d\d)(?P<fraction>\.\d{1,6}|\d{3})?"
    r"|(?:[-_.:]|(?<=T\d\d))(?P<last_minute>\d\d))(?!\d)"
    r"(?:[\s_]?(?P<meridiem>[AaPp])[Mm](?![A-Za-z]))?"
    r"(?:[ _]?(?P<utc>Z|UTC|GMT)(?![A-Za-z]))?"
    r"(?P<offset>[+-](?:0\d|1[0-4]):?(?:00|30|45)(?!\d)|(?<=UTC|GMT)[+-]\d\d?(?::\d\d)?(?!\d))?"
)
YEAR_FIRST = re.compile(r"(?<!\d)(?P<year>20\d\d)(?P<dash>[-_.]?)(?P<month>\d\d)(?P=dash)(?P<day>\d\d)" + _TIME)
YEAR_LAST = re.compile(r"(?<!\d)(?P<day>\d\d?)(?P<dash>[-_.])(?P<month>\d\d?)(?P=dash)(?P<year>20\d\d)" + _TIME)
AUDIOMOTH_COMMENT = re.compile(r"Recorded at ([\d:.]+) (\d\d)/(\d\d)/(\d{4}) \((UTC[^)]*)\)")
FRIGATE_SEGMENT = re.compile(r"/(\d{4}-\d\d-\d\d)/(\d\d)/[^/]+/(\d\d)\.(\d\d)\.mp4$")  # In UTC.
TIME_ONLY_NAME = re.compile(r"\d\d([-_.:])\d\d\1\d\d(?!\d)")
UTC_NAME_PREFIX = "PXL_"  # The camera of Pixel phones names files in UTC.


def parse_path_timestamp(path: Path) -> datetime | None:
    """Return the first timestamp in the file name. The date may be the name of the parent directory."""
    if segment := FRIGATE_SEGMENT.search(path.absolute().as_posix()):
        return parse_timestamp("{}T{}:{}:{}Z".format(*segment.groups()))
    timestamp = parse_timestamp(path.name)
    if timestamp is None and TIME_ONLY_NAME.match(path.name):
        return parse_timestamp(f"{path.absolute().parent.name} {path.name}")
    return timestamp.replace(tzinfo=UTC) if timestamp and path.name.startswith(UTC_NAME_PREFIX) else timestamp


def parse_audiomoth_comment(comment: str) -> datetime | None:
    match = AUDIOMOTH_COMMENT.search(comment)
    return parse_timestamp(match.expand(r"\4-\3-\2T\1\5")) if match else None


def parse_timestamp(text: str) -> datetime | None:
    """Return the first date with a time in `text`. A date such as 01-03-2027 or 270301 is ambiguous, and gives None."""
    if match := YEAR_FIRST.search(text):
        return _create_datetime(match, int(match["month"]), int(match["day"]))
    if match := YEAR_LAST.search(text):
        month, day = sorted([int(match["month"]), int(match["day"])])
        if day > 12 or day == month:
            return _create_datetime(match, month, day)
    return None


def _create_datetime(match: re.Match[str], month: int, day: int) -> datetime | None:
    year, hour, minute = int(match["year"]), int(match["hour"]), int(match["minute"] or match["last_minute"])
    if match["meridiem"] and hour <= 12:
        hour = hour % 12 + 12 * (match["meridiem"] in "Pp")
    microsecond = int((match["fraction"] or "").lstrip(".").ljust(6, "0"))
    try:
        timestamp = datetime(year, month, day, hour, minute, int(match["second"] or 0), microsecond, _get_zone(match))
    except ValueError:
        return None
    return timestamp if MIN_YEAR <= year <= MAX_YEAR else None


def _get_zone(match: re.Match[str]) -> timezone | None:
    offset = match["offset"]
    # Outside ISO 8601, a hyphen and four digits are more often an end time or a counter than a UTC offset.
    if not offset or not (offset.startswith("+") or match["utc"] or match["separator"] == "T"):
        return UTC if match["utc"] else None
    digits = offset[1:].replace(":", "")
    hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
    return timezone(timedelta(hours=hours, minutes=minutes) * (-1 if offset.startswith("-") else 1))
