-- Version 1 of the catalog. Times are fleet time, in nanoseconds since 1970.

CREATE TABLE hosts (
	id INTEGER PRIMARY KEY,
	name TEXT NOT NULL UNIQUE,
	last_seen BIGINT NOT NULL,
	clock_offset_ns BIGINT, -- its wall clock minus fleet time
	clock_error_ns BIGINT,
	status TEXT, -- JSON: the agent's latest figures about itself
	status_ns BIGINT NOT NULL DEFAULT 0, -- when they were taken
	-- Counters for /metrics, over all that its agents have recorded. They only grow, modulo 2^62.
	samples BIGINT NOT NULL DEFAULT 0,
	lost_events BIGINT NOT NULL DEFAULT 0,
	lost_samples BIGINT NOT NULL DEFAULT 0,
	dropped_samples BIGINT NOT NULL DEFAULT 0,
	recovered_samples BIGINT NOT NULL DEFAULT 0 -- of chunks that came after their tombstones
);

CREATE TABLE streams (
	id INTEGER PRIMARY KEY,
	name TEXT NOT NULL UNIQUE, -- the envelope's stream id
	host BIGINT NOT NULL,
	labels TEXT NOT NULL, -- JSON, keys sorted
	events TEXT NOT NULL, -- JSON: [{"name", "internal", "frequency" or "period"}]
	boot_id TEXT NOT NULL, -- empty for an import
	origin_perf_ns BIGINT NOT NULL,
	origin_wall_ns BIGINT NOT NULL,
	cut_bytes BIGINT NOT NULL,
	cut_ns BIGINT NOT NULL,
	chunks BIGINT NOT NULL, -- ever stored
	dropped_chunks BIGINT NOT NULL, -- ever known by a tombstone alone
	highest_sequence BIGINT NOT NULL,
	last_sequence BIGINT, -- NULL while the tail is unknown
	expired_sequence BIGINT NOT NULL DEFAULT -1, -- retention has removed chunks up to here
	latest_ns BIGINT NOT NULL DEFAULT 0, -- the end of its latest chunk, or its arrival if earlier
	last_arrival BIGINT NOT NULL
);
CREATE INDEX streams_by_host ON streams (host);

-- Packs (level 0) and segments (1, or 2 once they are too full to merge).
CREATE TABLE objects (
	id INTEGER PRIMARY KEY,
	name TEXT NOT NULL,
	level INTEGER NOT NULL,
	size BIGINT NOT NULL,
	samples BIGINT NOT NULL,
	first_arrival BIGINT NOT NULL,
	last_arrival BIGINT NOT NULL,
	damaged INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX objects_by_level ON objects (level, first_arrival);

-- Consecutive chunks of one stream that lie together in one object. In a pack, a run is one
-- chunk's file, and start_ns and end_ns are the fleet times of its envelope's start and end.
CREATE TABLE runs (
	stream BIGINT NOT NULL,
	first_sequence BIGINT NOT NULL,
	last_sequence BIGINT NOT NULL,
	object BIGINT NOT NULL,
	position BIGINT NOT NULL,
	size BIGINT NOT NULL,
	start_ns BIGINT NOT NULL,
	end_ns BIGINT NOT NULL,
	digests BYTEA NOT NULL, -- chunk_digest() of each chunk, 8 bytes little-endian
	PRIMARY KEY (stream, first_sequence)
);
CREATE INDEX runs_by_object ON runs (object);
CREATE INDEX runs_by_end ON runs (stream, end_ns, start_ns);

-- The numbers below a stream's highest for which nothing has arrived. They tell a late chunk from
-- the repeat of one that retention has removed.
CREATE TABLE gaps (
	stream BIGINT NOT NULL REFERENCES streams ON DELETE CASCADE,
	first_sequence BIGINT NOT NULL,
	last_sequence BIGINT NOT NULL,
	PRIMARY KEY (stream, first_sequence)
) WITHOUT ROWID;

-- Chunks that a full spool dropped. The chunk itself, if it comes, removes its row.
CREATE TABLE tombstones (
	stream BIGINT NOT NULL,
	sequence BIGINT NOT NULL,
	start_ns BIGINT NOT NULL,
	end_ns BIGINT NOT NULL,
	arrival BIGINT NOT NULL,
	counts TEXT NOT NULL, -- JSON: [samples, period, lost_events, lost_samples] for each event
	PRIMARY KEY (stream, sequence)
) WITHOUT ROWID;

-- A module has up to three: its binary's, and debug files that add to it.
CREATE TABLE symbol_files (
	module TEXT NOT NULL, -- module_id_hex()
	position INTEGER NOT NULL, -- in order of arrival
	contents INTEGER NOT NULL, -- enum contents; 0 for a damaged file
	object TEXT NOT NULL,
	size BIGINT NOT NULL,
	digest BIGINT NOT NULL,
	arrival BIGINT NOT NULL, -- of the module's latest file, or of the latest offer of it
	PRIMARY KEY (module, position)
) WITHOUT ROWID;

-- Which modules the frames of a segment fall into.
CREATE TABLE module_uses (
	module TEXT NOT NULL,
	object BIGINT NOT NULL,
	PRIMARY KEY (module, object)
) WITHOUT ROWID;
CREATE INDEX module_uses_by_object ON module_uses (object);

-- The clock exchanges of a host's latest boots.
CREATE TABLE boot_clocks (
	host BIGINT NOT NULL REFERENCES hosts ON DELETE CASCADE,
	boot_id TEXT NOT NULL,
	exchanges BYTEA NOT NULL, -- sent, arrived, departed, answered: 8 bytes little-endian each
	updated BIGINT NOT NULL,
	window_error_ns BIGINT NOT NULL, -- the worst of the chunks placed in the window of updated
	earlier_error_ns BIGINT NOT NULL, -- and in the window before
	PRIMARY KEY (host, boot_id)
);

-- The ends of each stretch of consecutive live chunks that have been placed in fleet time.
CREATE TABLE placed_stretches (
	stream BIGINT NOT NULL REFERENCES streams ON DELETE CASCADE,
	first_sequence BIGINT NOT NULL,
	last_sequence BIGINT NOT NULL,
	start_perf_ns BIGINT NOT NULL,
	start_ns BIGINT NOT NULL,
	end_perf_ns BIGINT NOT NULL,
	end_ns BIGINT NOT NULL,
	PRIMARY KEY (stream, first_sequence)
) WITHOUT ROWID;

-- Orphans: objects that a sweep found in no other table.
CREATE TABLE strays (
	name TEXT PRIMARY KEY,
	first_seen BIGINT NOT NULL,
	last_seen BIGINT NOT NULL,
	condemned INTEGER NOT NULL DEFAULT 0 -- it is being deleted, so no commit may name it
) WITHOUT ROWID;

-- One row, unless catalog and objects lie in one directory. The marker object is catalog/IDENTITY.
CREATE TABLE pairing (
	identity TEXT NOT NULL,
	marked INTEGER NOT NULL -- the marker has been written
);
