import csv
import io
import random
import sqlite3
from collections import Counter
from datetime import datetime, timedelta

import pytest
import soundfile

from auricle import InputError
from auricle.serve import database
from auricle.serve.hours import get_local_now

START = datetime.fromisoformat("2027-03-01T22:15:00+01:00")
pytestmark = pytest.mark.usefixtures("berlin_time")


def get_ids(events):
    return [event["id"] for event in events]


def test_event_has_documented_fields_and_playable_clip(server):
    server.add_event("hall", "Dog", START, seconds=2.5, clip=True)
    page = server.get_json("/api/events", source="", label="", start="", end="", cursor="")
    (event,) = page["events"]
    expected = {"source": "hall", "label": "Dog", "score": 0.9, "level_dbfs": -30, "verdict": None}
    expected |= {"start": "2027-03-01T22:15:00.000+01:00", "end": "2027-03-01T22:15:02.500+01:00"}
    assert event.items() >= expected.items() and page["next_cursor"] is None
    assert soundfile.info(io.BytesIO(server.client.get(event["clip_url"]).content)).duration == 4.5
    part = server.client.get(event["clip_url"], headers={"Range": "bytes=0-3"})
    assert (part.status_code, part.content) == (206, b"RIFF")
    assert len(server.client.get("/api/events?start=2027-03-01T22:15:00+01:00").json()["events"]) == 1
    assert not server.get_events(end="2027-03-01T21:15:00Z")


def test_pages_totals_timeline_and_preview_agree_with_plain_computation(server):
    rng, events = random.Random(0), {}
    for _ in range(150):  # Around the night in which daylight saving ends, with equal starts.
        start = datetime.fromisoformat("2027-10-29T12:00Z") + timedelta(minutes=30 * rng.randrange(200))
        key = rng.choice(["hall", "yard"]), rng.choice(["Dog", "Cat"]), start.astimezone()
        events[server.add_event(*key, score=0.6 if key[2].minute else 0.8)] = key
    server.get_json("/api/totals")  # The changes below must invalidate the cache.
    deleted_ids, wrong_ids = list(events)[:10], list(events)[10:20]
    for deleted_id, wrong_id in zip(deleted_ids, wrong_ids, strict=True):
        server.client.delete(f"/api/events/{deleted_id}").raise_for_status()
        server.client.patch(f"/api/events/{wrong_id}", json={"verdict": "wrong"}).raise_for_status()
        del events[deleted_id]
    for source, label in ("", ""), ("hall", ""), ("", "Dog"), ("yard", "Cat"):
        starts = {id: key[2] for id, key in events.items() if source in ("", key[0]) and label in ("", key[1])}
        ids, cursor = [], ""
        while cursor is not None:
            page = server.get_json("/api/events", source=source, label=label, cursor=cursor, limit=17)
            ids, cursor = ids + get_ids(page["events"]), page["next_cursor"]
        assert ids == sorted(starts, key=lambda id: (starts[id], id), reverse=True)
        times = [start.replace(tzinfo=None) for id, start in starts.items() if id not in wrong_ids]
        nights = [time - timedelta(hours=7) for time in times if not 7 <= time.hour < 22]
        for period, members in ("day", times), ("night", nights):
            totals = server.get_json("/api/totals", period=period, source=source, label=label)
            assert {total["start"][:10]: total["count"] for total in totals} == Counter(str(t.date()) for t in members)
            assert all(total["seconds"] == 2 * total["count"] for total in totals)
        timeline = server.get_json("/api/timeline", source=source, label=label, start="2027-10-31", end="2027-11-01")
        assert sum(span[2] for lane in timeline["lanes"] for span in lane["spans"]) == sum(t.day == 31 for t in times)
    dogs = {id: key[2] for id, key in events.items() if key[1] == "Dog"}
    kept_ids = {id for id, start in dogs.items() if not start.minute}
    assert server.get_json("/api/threshold-preview", label="Dog", threshold=0.7) == {
        "total_count": len(dogs),
        "kept_count": len(kept_ids),
        "wrong_count": len(dogs.keys() & wrong_ids),
        "kept_wrong_count": len(kept_ids & set(wrong_ids)),
    }


def test_totals_follow_changed_night(open_server):
    with open_server() as server:
        server.add_event("hall", "Dog", START)
        (total,) = server.get_json("/api/totals", period="night", by_label=True, start="2027-03-01", end="2027-03-02")
        assert (total["label"], total["start"][11:16], total["max_level_dbfs"]) == ("Dog", "22:00", -30)
    with open_server(night="23-6") as server:
        assert server.get_json("/api/totals", period="night") == []


def test_verdict_relabels_and_restores_event(server):
    path = f"/api/events/{server.add_event('hall', 'Dog', START)}"
    for update, expected in [
        ({"label": "cat"}, ("Cat", "relabeled", False)),
        ({"is_pinned": True}, ("Cat", "relabeled", True)),
        ({"label": "Dog"}, ("Dog", "right", True)),
        ({"label": "Our kettle"}, ("Our kettle", "relabeled", True)),
        ({"verdict": None}, ("Dog", None, True)),
    ]:
        event = server.client.patch(path, json=update).json()
        assert (event["label"], event["verdict"], event["is_pinned"]) == expected
    for label in "../up", "=1+1", "Other", "a,b":
        assert server.client.patch(path, json={"label": label}).status_code == 400


def test_csv_keeps_names_as_text(server):
    server.add_event('=SUM(1,"Küche")', "Dog", START)
    (row,) = csv.DictReader(io.StringIO(server.client.get("/api/events.csv").content.decode("utf-8-sig")))
    assert (row["source"], row["duration"], row["level_dbfs"]) == ('\'=SUM(1,"Küche")', "2.0", "-30.0")


def test_retention_spares_pinned_clips_and_foreign_files(open_server, tmp_path):
    with open_server(retention={"clip_megabytes": 0.3, "clip_days": 2, "event_days": 10}) as server:
        now, clips = get_local_now(), server.service.pipeline.clips
        ids = [server.add_event("hall", "Dog", now - timedelta(minutes=5 - n), clip=True) for n in range(5)]  # 128 kB.
        server.client.patch(f"/api/events/{ids[0]}", json={"is_pinned": True})
        foreign_path = tmp_path / "data/clips/20200101T000000_Dog_99.wav"
        foreign_path.write_text("mine")
        for days, clip_ids, event_ids in (0, [ids[0], *ids[3:]], ids), (3, ids[:1], ids), (11, ids[:1], ids[:1]):
            clips.apply_retention(now + timedelta(days=days))
            assert (get_ids(server.get_events(has_clip=True)), get_ids(server.get_events())) == (clip_ids, event_ids)
            assert len(list(foreign_path.parent.iterdir())) == len(clip_ids) + 1
        server.client.delete(f"/api/events/{ids[0]}")
        assert list(foreign_path.parent.iterdir()) == [foreign_path]


def test_clip_that_kill_left_incomplete_is_removed(open_server, tmp_path):
    with open_server() as server:
        server.add_event("hall", "Dog", START, clip=True)
        server.service.database.write_rows("UPDATE events SET clip_bytes = NULL, is_ongoing = 1")
    with open_server() as server:
        assert [event["clip_url"] for event in server.get_events()] == [None]
        assert not list((tmp_path / "data/clips").iterdir())


def test_migrations_are_atomic_and_newer_history_is_refused(tmp_path, monkeypatch):
    path, scripts = tmp_path / "history.sqlite", tmp_path / "migrations"
    first_version = database.Database(path)
    first_version.write_setting("key", 1)
    first_version.close()
    scripts.mkdir()
    for script in database.MIGRATION_DIRECTORY.iterdir():
        (scripts / script.name).write_text("not run again")
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATION_DIRECTORY", scripts)
        (scripts / "999.sql").write_text("UPDATE settings SET value = value + 1; invalid")
        with pytest.raises(InputError, match="cannot open"):
            database.Database(path)
        (scripts / "999.sql").write_text("UPDATE settings SET value = value + 1")
        assert database.Database(path).read_setting("key", None) == 2
    with pytest.raises(InputError, match="needs a newer auricle"):
        database.Database(path)
    assert sqlite3.connect(path).execute("PRAGMA journal_mode").fetchone() == ("wal",)
