-- Times are Unix milliseconds.

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    label TEXT NOT NULL,
    detected_label TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    score REAL NOT NULL,
    level_dbfs REAL,
    is_ongoing INTEGER NOT NULL DEFAULT 0,
    is_pinned INTEGER NOT NULL DEFAULT 0,
    verdict TEXT,
    clip_name TEXT,
    clip_bytes INTEGER, -- Null while the file is being written or deleted.
    clip_saved_ms INTEGER,
    no_clip_reason TEXT
);
CREATE UNIQUE INDEX events_by_source ON events (source, start_ms, detected_label);
CREATE INDEX events_by_start ON events (start_ms);
CREATE INDEX events_by_label ON events (label, start_ms);
CREATE INDEX events_by_source_and_label ON events (source, label, start_ms);
CREATE INDEX ongoing_events ON events (start_ms) WHERE is_ongoing;
CREATE INDEX pinned_events ON events (start_ms) WHERE is_pinned;
CREATE INDEX judged_events ON events (start_ms) WHERE verdict IS NOT NULL;
CREATE INDEX events_with_clip ON events (start_ms) WHERE clip_name IS NOT NULL;

-- A fingerprint with a verdict outlives its event, so that deleting a false alarm does not undo its correction.
CREATE TABLE fingerprints (
    event_id INTEGER PRIMARY KEY,
    detected_label TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    true_label TEXT, -- Null if the event is wrong or has no verdict.
    verdict TEXT,
    verdict_ms INTEGER,
    network_digest TEXT,
    embeddings BLOB
);
CREATE INDEX fingerprints_by_verdict ON fingerprints (verdict, created_ms);
CREATE INDEX fingerprints_by_verdict_time ON fingerprints (verdict_ms) WHERE verdict_ms IS NOT NULL;

CREATE TABLE outages (source TEXT NOT NULL, start_ms INTEGER NOT NULL, end_ms INTEGER, reason TEXT NOT NULL);
CREATE INDEX outages_by_source ON outages (source, start_ms);
CREATE INDEX outages_by_end ON outages (end_ms);

-- The last time at which the service is known to have been running for each live source.
CREATE TABLE heartbeats (source TEXT PRIMARY KEY, time_ms INTEGER NOT NULL);

CREATE TABLE recordings (
    source TEXT NOT NULL,
    digest TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    PRIMARY KEY (source, digest)
) WITHOUT ROWID;
CREATE INDEX recordings_by_start ON recordings (source, start_ms);

-- Files that need not be read again. The key is a hash of the source, path, size and modification time.
CREATE TABLE seen_files (key BLOB PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The remaining tables are derived from `events`. In `totals`, an empty source or label stands for all.
CREATE TABLE totals (
    period TEXT NOT NULL,
    source TEXT NOT NULL,
    label TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    count INTEGER NOT NULL,
    duration_ms INTEGER NOT NULL,
    max_level_dbfs REAL,
    PRIMARY KEY (period, start_ms, source, label) -- A refresh then rewrites few pages.
) WITHOUT ROWID;

-- The quarter hours whose totals are out of date. Every UTC offset is a multiple of a quarter hour.
CREATE TABLE stale_intervals (start_ms INTEGER PRIMARY KEY);

CREATE TABLE score_counts (
    label TEXT NOT NULL,
    score REAL NOT NULL,
    is_wrong INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (label, score, is_wrong)
) WITHOUT ROWID;

-- Inserting into this view adds `count` (1 or -1) events to the derived tables.
CREATE VIEW event_changes (label, start_ms, score, verdict, count) AS SELECT 0, 0, 0, 0, 0 WHERE 0;
CREATE TRIGGER apply_event_change INSTEAD OF INSERT ON event_changes BEGIN
    INSERT INTO stale_intervals VALUES (new.start_ms / 900000 * 900000) ON CONFLICT DO NOTHING;
    INSERT INTO score_counts VALUES (new.label, new.score, coalesce(new.verdict != 'right', 0), new.count)
        ON CONFLICT (label, score, is_wrong) DO UPDATE SET count = count + excluded.count;
END;
CREATE TRIGGER count_inserted_event AFTER INSERT ON events BEGIN
    INSERT INTO event_changes VALUES (new.detected_label, new.start_ms, new.score, new.verdict, 1);
END;
CREATE TRIGGER count_updated_event AFTER UPDATE OF label, end_ms, score, verdict ON events BEGIN
    INSERT INTO event_changes VALUES (old.detected_label, old.start_ms, old.score, old.verdict, -1);
    INSERT INTO event_changes VALUES (new.detected_label, new.start_ms, new.score, new.verdict, 1);
END;
CREATE TRIGGER count_deleted_event AFTER DELETE ON events BEGIN
    INSERT INTO event_changes VALUES (old.detected_label, old.start_ms, old.score, old.verdict, -1);
    DELETE FROM fingerprints WHERE event_id = old.id AND verdict IS NULL;
END;
