-- Version 2 adds streams' targets, expired ranges, and leases on uploads of symbol files.

ALTER TABLE streams ADD COLUMN target TEXT NOT NULL DEFAULT ''; -- what it records; empty if unknown
ALTER TABLE streams ADD COLUMN whole_heads INTEGER NOT NULL DEFAULT 0; -- as in the envelope
UPDATE streams SET whole_heads = 1 WHERE boot_id = ''; -- version 1 knew no other imports
ALTER TABLE hosts ADD COLUMN unsampled_ns BIGINT NOT NULL DEFAULT 0; -- a counter for /metrics

-- The times from which retention has removed samples. The rows outlive their streams and hosts.
CREATE TABLE expired_ranges (
	id INTEGER PRIMARY KEY,
	host TEXT NOT NULL, -- its name; empty if it may have been any host
	labels TEXT NOT NULL, -- as in streams
	start_ns BIGINT NOT NULL,
	end_ns BIGINT NOT NULL -- inclusive
);
CREATE INDEX expired_ranges_by_end ON expired_ranges (end_ns);

-- Version 1 kept only the number of a stream's last removed chunk: all before the next run is gone.
INSERT INTO expired_ranges (host, labels, start_ns, end_ns)
SELECT host, labels, CASE WHEN start_ns < end_ns THEN start_ns ELSE end_ns END, end_ns FROM (
	SELECT hosts.name AS host, labels,
		COALESCE((SELECT MIN(start_ns) FROM placed_stretches WHERE stream = streams.id),
			origin_wall_ns) AS start_ns,
		COALESCE((SELECT MIN(start_ns) - 1 FROM runs
				WHERE stream = streams.id AND first_sequence > expired_sequence),
			latest_ns) AS end_ns
	FROM streams JOIN hosts ON hosts.id = streams.host WHERE expired_sequence >= 0) AS expired;

-- A stream that version 1 removed whole has left only a hole in the ids.
INSERT INTO expired_ranges (host, labels, start_ns, end_ns)
SELECT '', '{}', 0, COALESCE((SELECT MIN(start_ns) FROM runs JOIN objects ON objects.id = object
		WHERE first_arrival = (SELECT MIN(first_arrival) FROM objects)), MIN(last_arrival)) - 1
FROM streams HAVING COUNT(*) < MAX(id) AND (MIN(id) > 1 OR MAX(expired_sequence) >= 0);

-- The agent that is uploading a module's symbol file. The others wait for it.
CREATE TABLE upload_leases (
	module TEXT PRIMARY KEY,
	sender TEXT NOT NULL, -- a random name that the agent chose
	expires BIGINT NOT NULL
) WITHOUT ROWID;
