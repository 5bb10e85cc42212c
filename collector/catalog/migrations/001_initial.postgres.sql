-- The tables that only PostgreSQL has: collectors need them to share the catalog.

-- One row. Writers lock this table, to take turns.
CREATE TABLE perfleet_schema (
	version INTEGER NOT NULL
);

-- One row, which counts the commits that took objects out of the catalog.
CREATE TABLE removals (
	epoch BIGINT NOT NULL
);
INSERT INTO removals VALUES (0);

-- A collector, a back-up or a check that is running.
CREATE TABLE leases (
	id BIGINT PRIMARY KEY,
	renewed BIGINT NOT NULL,
	epoch BIGINT NOT NULL -- it reads no object that was retired up to this epoch
);

-- Objects that have left the catalog, and that somebody may still be reading.
CREATE TABLE retired (
	name TEXT PRIMARY KEY,
	epoch BIGINT NOT NULL,
	lease BIGINT NOT NULL -- who is to delete it
);

-- Objects that are being compacted.
CREATE TABLE claims (
	object BIGINT PRIMARY KEY,
	lease BIGINT NOT NULL
);

-- Periodic jobs that one collector runs for all.
CREATE TABLE chores (
	name TEXT PRIMARY KEY,
	started BIGINT NOT NULL
);
