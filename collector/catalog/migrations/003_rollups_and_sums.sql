-- Version 3 adds rollup files and sums segments. A day is a number of whole days since 1970, in UTC.

-- The fleet time that a stream's chunks and tombstones span. The end is before the start if none is left.
ALTER TABLE streams ADD COLUMN start_ns BIGINT NOT NULL DEFAULT 9223372036854775807;
ALTER TABLE streams ADD COLUMN end_ns BIGINT NOT NULL DEFAULT -9223372036854775807;
-- The day of end_ns. It changes seldom, so an index on it costs ingest little.
ALTER TABLE streams ADD COLUMN last_day BIGINT NOT NULL DEFAULT -1;
UPDATE streams SET start_ns = spans.start_ns, end_ns = spans.end_ns,
	last_day = CASE WHEN spans.end_ns < 0 THEN -1 ELSE spans.end_ns / 86400000000000 END FROM (
	SELECT stream, MIN(start_ns) AS start_ns, MAX(end_ns) AS end_ns FROM (
		SELECT stream, start_ns, end_ns FROM runs
		UNION ALL SELECT stream, start_ns, end_ns FROM tombstones) AS chunks
	GROUP BY stream) AS spans
WHERE streams.id = spans.stream;
CREATE INDEX streams_by_day ON streams (host, last_day);
CREATE INDEX open_streams ON streams (id) WHERE last_sequence IS NULL;

-- It grows when the rows of an object's runs change, so that a job that has read them starts again.
ALTER TABLE objects ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
-- The object is to be written anew: no row points to some of its data, or runs have been set apart.
ALTER TABLE objects ADD COLUMN has_dead_data INTEGER NOT NULL DEFAULT 0;
CREATE INDEX objects_to_rewrite ON objects (level) WHERE has_dead_data <> 0;
-- The part of the hosts that a segment holds, as in collector/store/shards.h. 0 stands for all.
ALTER TABLE objects ADD COLUMN shard BIGINT NOT NULL DEFAULT 0;
CREATE INDEX segments_by_shard ON objects (level, shard, first_arrival);

-- enum run_apart: why the run is never rolled up, or 0. Other runs touch at most two days.
ALTER TABLE runs ADD COLUMN apart INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET apart = 1
WHERE start_ns < 0 OR end_ns / 86400000000000 > start_ns / 86400000000000 + 1
	OR end_ns / 86400000000000 = 9223372036854775807 / 86400000000000;
UPDATE objects SET has_dead_data = 1 WHERE level > 0 AND id IN (SELECT object FROM runs WHERE apart = 1);
CREATE INDEX runs_by_time ON runs (apart, end_ns, start_ns, stream);

-- The days that a segment's runs touch, and whether the rollups of that day have these runs.
CREATE TABLE segment_days (
	object BIGINT NOT NULL,
	day BIGINT NOT NULL,
	rolled_up INTEGER NOT NULL,
	PRIMARY KEY (object, day)
) WITHOUT ROWID;
CREATE INDEX segment_days_by_day ON segment_days (rolled_up, day);
INSERT INTO segment_days (object, day, rolled_up)
SELECT object, day, 0 FROM (
	SELECT object, start_ns / 86400000000000 AS day FROM runs WHERE apart = 0
	UNION SELECT object, end_ns / 86400000000000 FROM runs WHERE apart = 0) AS days
WHERE object IN (SELECT id FROM objects WHERE level > 0);

-- A day's slices add up to the sums of its runs that are rolled up, except in its stale hours.
CREATE TABLE rollup_slices (
	day BIGINT NOT NULL,
	object BIGINT NOT NULL,
	position BIGINT NOT NULL,
	size BIGINT NOT NULL,
	PRIMARY KEY (day, object, position)
) WITHOUT ROWID;

-- Hours in which the slices are wrong, because data has been removed or has got other names.
CREATE TABLE stale_days (
	day BIGINT PRIMARY KEY,
	hours BIGINT NOT NULL, -- a bit for each
	redo_ns BIGINT NOT NULL -- when the day is to be rolled up anew
) WITHOUT ROWID;

-- enum expired_kind: 1 if sums segments still have the sums of the range's samples.
ALTER TABLE expired_ranges ADD COLUMN kind INTEGER NOT NULL DEFAULT 0;

-- An import that counts only once it is whole. Until then no query may see it, and its runs are apart.
ALTER TABLE streams ADD COLUMN pending INTEGER NOT NULL DEFAULT 0;

-- What tells whether one import is the beginning of another.
CREATE TABLE import_fingerprints (
	stream BIGINT PRIMARY KEY REFERENCES streams ON DELETE CASCADE,
	recording TEXT NOT NULL, -- the fingerprint's field of that name
	fingerprint TEXT NOT NULL -- JSON, as in the envelope
);
CREATE INDEX import_fingerprints_by_recording ON import_fingerprints (recording);

-- Streams that a user has deleted, and of which an agent may still have chunks.
CREATE TABLE deleted_streams (
	name TEXT PRIMARY KEY,
	highest_sequence BIGINT NOT NULL,
	settings BIGINT NOT NULL, -- a hash of its labels, origin and cuts
	deleted_ns BIGINT NOT NULL
) WITHOUT ROWID;

-- The version of the catalog that a row's writer knew. An earlier one would not keep the streams'
-- times and the stale days up to date, so PostgreSQL, where it may still run, has no default.
ALTER TABLE tombstones ADD COLUMN writer_version INTEGER NOT NULL DEFAULT 2;
ALTER TABLE symbol_files ADD COLUMN writer_version INTEGER NOT NULL DEFAULT 2;
