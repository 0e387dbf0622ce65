"""The parameters that several routes share."""

import re
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Query, Request

from auricle.core.classes import find_class_name
from auricle.core.errors import UsageError
from auricle.serve.hours import convert_to_ms
from auricle.serve.queries import MAX_TIME_MS, EventFilter
from auricle.serve.service import Service

Text = Annotated[str, Query(max_length=200)]
TimeText = Annotated[
    str, Query(max_length=50, description="ISO 8601. Without an offset, it is the server's local time.")
]
DECODED_PLUS = re.compile(r"(T[\d:.]+) (\d\d:?\d\d)$")  # A query string decodes an unescaped + as a space.


async def get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(get_service)]


async def parse_filter(
    service: CurrentService, source: Text = "", label: Text = "", start: TimeText = "", end: TimeText = ""
) -> EventFilter:
    label = label and (find_class_name(label, service.get_labels()) or label)
    return EventFilter(source, label, _parse_time("start", start, -MAX_TIME_MS), _parse_time("end", end, MAX_TIME_MS))


Filter = Annotated[EventFilter, Depends(parse_filter)]


def _parse_time(name: str, text: str, default_ms: int) -> int:
    try:
        return convert_to_ms(datetime.fromisoformat(DECODED_PLUS.sub(r"\1+\2", text))) if text else default_ms
    except (ValueError, OverflowError):
        raise UsageError(f"{name} must be ISO 8601, such as 2027-03-01 or 2027-03-01T22:00:00+01:00.") from None
