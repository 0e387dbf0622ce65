"""The health check and the Prometheus metrics."""

import time
from collections.abc import Iterable, Iterator

from fastapi import APIRouter, HTTPException
from fastapi.responses import PlainTextResponse

from auricle.serve.routes.parameters import CurrentService
from auricle.serve.schemas import SourceState

LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Samples = Iterable[tuple[dict[str, str], float]]

router = APIRouter()


@router.get("/healthz")
def check_health(service: CurrentService) -> dict[str, str | dict[str, SourceState]]:
    """503 if events cannot be stored. An offline source is only listed, because a restart would not help it."""
    if problem := service.pipeline.storage_problem:
        raise HTTPException(503, problem)
    return {"status": "ok", "sources": {name: runner.status.state for name, runner in service.runners.items()}}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service: CurrentService) -> PlainTextResponse:
    pipeline, runners = service.pipeline, service.runners.values()
    statuses = [({"source": runner.name}, runner.status) for runner in runners]
    online = [(labels, status.state == "online") for labels, status in statuses]
    levels = [(labels, status.level_dbfs) for labels, status in statuses if status.level_dbfs is not None]
    counts = [
        ({"source": runner.name, "label": label}, count)
        for runner in runners
        for label, count in dict(runner.event_counts).items()
    ]
    dropped_counts = {"history": pipeline.write_worker.dropped_count, "clips": pipeline.clip_worker.dropped_count}
    dropped = [({"queue": name}, count) for name, count in dropped_counts.items()]
    lines = [
        *_format_metric("auricle_source_online", "1 while the source delivers audio.", online),
        *_format_metric("auricle_source_level_dbfs", "The highest level in the last second.", levels),
        *_format_metric("auricle_events_total", "Events announced since the start.", counts),
        *_format_metric("auricle_dropped_items_total", "Items dropped from a full queue.", dropped),
        *_format_metric(
            "auricle_clips_failing", "1 while clips cannot be written.", [({}, bool(pipeline.clips.problem))]
        ),
        *_format_metric("process_cpu_seconds_total", "User and system CPU time.", [({}, time.process_time())]),
    ]
    return PlainTextResponse("".join(lines), media_type="text/plain; version=0.0.4")


def _format_metric(name: str, description: str, samples: Samples) -> Iterator[str]:
    yield f"# HELP {name} {description}\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text.translate(LABEL_ESCAPES)}"' for key, text in labels.items())
        yield f"{name}{f'{{{pairs}}}' if pairs else ''} {float(value)}\n"
