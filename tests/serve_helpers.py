"""The real service on a free loopback port."""

from contextlib import contextmanager

import httpx
from tone_model import generate_tones

from auricle import Event, EventRecord, Server
from auricle.detection.clips import Clip
from auricle.serve.database import Database


class RunningServer:
    def __init__(self, server, client):
        self.url, self.token, self.login_url = server.url, server.token, server.login_url
        self.service, self.client = server.service, client

    def add_event(self, source, label, start, seconds=2, score=0.9, clip=False, level_dbfs=-30):
        """Store an event of the tone model, and return its id. With `clip`, it has a clip and a fingerprint."""
        record = EventRecord(Event(label, 0, seconds, score), source, start, level_dbfs)
        (event_id,) = self.service.history.store_events([record])
        if clip:
            samples = generate_tones(min(seconds, 28) + 2, (label, 1, min(seconds, 28) + 1))
            self.service.pipeline.store_clip(Clip(record, samples))
            self.service.pipeline.clips.save_clip(event_id, Clip(record, samples), None)
        return event_id

    def get_json(self, path, **parameters):
        return self.client.get(path, params=parameters).raise_for_status().json()

    def get_events(self, **parameters):
        """Return the events that have ended, oldest first."""
        return [
            event for event in self.get_json("/api/events", **parameters)["events"][::-1] if not event["is_ongoing"]
        ]

    def get_source(self, name):
        return next(source for source in self.get_json("/api/status")["sources"] if source["name"] == name)


@contextmanager
def start_server(data_directory, config=None, **overrides):
    """Without `sources` or `config`, the server has no source: never the machine's microphone."""
    if not (data_directory / "history.sqlite").exists():
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = Database(data_directory / "history.sqlite")
        database.write_setting("sources", {})
        database.close()
    with Server(config, data=data_directory, port=0, **overrides) as server:
        headers = {"Authorization": f"Bearer {server.token}"}
        # Loading the CA certificates would take longer than most tests.
        with httpx.Client(base_url=server.url, headers=headers, trust_env=False, verify=False, timeout=30) as client:
            yield RunningServer(server, client)
