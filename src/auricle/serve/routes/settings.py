"""The routes of the service's state and settings."""

from threading import Lock
from typing import Annotated

from fastapi import APIRouter, Query

from auricle.core.errors import InputError
from auricle.live.sources.microphone import Device, microphones, rescan_devices
from auricle.serve import queries
from auricle.serve.routes.parameters import CurrentService, Text
from auricle.serve.schemas import ClipsUpdate, NewSource, ServiceStatus, ThresholdPreview, ThresholdUpdate

router = APIRouter(prefix="/api")
_port_audio_lock = Lock()


@router.get("/status")
def get_status(service: CurrentService) -> ServiceStatus:
    return service.get_status()


@router.get("/microphones")
def list_microphones() -> list[Device]:
    with _port_audio_lock:
        try:
            rescan_devices()  # Safe, because microphones are captured in child processes.
            return microphones()
        except InputError:  # PortAudio is not installed.
            return []


@router.post("/sources")
def add_source(service: CurrentService, source: NewSource) -> ServiceStatus:
    service.add_source(source.name, source.source)
    return service.get_status()


@router.delete("/sources")
def remove_source(service: CurrentService, name: Text) -> ServiceStatus:
    service.remove_source(name)
    return service.get_status()


@router.put("/threshold")
def set_threshold(service: CurrentService, update: ThresholdUpdate) -> ServiceStatus:
    service.set_threshold(update.label, update.threshold)
    return service.get_status()


@router.get("/threshold-preview")
def preview_threshold(
    service: CurrentService, label: Text, threshold: Annotated[float, Query(ge=0, le=1)]
) -> ThresholdPreview:
    return queries.preview_threshold(service.database, label, threshold)


@router.put("/clips")
def set_clips(service: CurrentService, update: ClipsUpdate) -> ServiceStatus:
    service.pipeline.set_clips_enabled(update.enabled)
    return service.get_status()


@router.post("/model/learn")
def start_learning(service: CurrentService) -> ServiceStatus:
    """Fit a model to all verdicts in the background, and swap it in. Poll `model` in the status for the result."""
    service.start_learning()
    return service.get_status()


@router.post("/model/undo")
def undo_learning(service: CurrentService) -> ServiceStatus:
    service.undo_learning()
    return service.get_status()
