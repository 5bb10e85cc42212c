-- Version 5 adds the Kubernetes pods that chunks list. An hour is a number of whole hours since 1970.

CREATE TABLE pods (
	host BIGINT NOT NULL REFERENCES hosts ON DELETE CASCADE,
	uid TEXT NOT NULL, -- as in its cgroup's path
	namespace TEXT NOT NULL,
	name TEXT NOT NULL,
	workload TEXT NOT NULL,
	digest BIGINT NOT NULL, -- of the entry in the latest chunk that lists it
	labels_digest BIGINT NOT NULL, -- that entry's row in pod_labels
	first_ns BIGINT NOT NULL,
	last_ns BIGINT NOT NULL, -- the end of that chunk
	last_hour BIGINT NOT NULL, -- of last_ns. It changes seldom, so an index on it costs ingest little.
	PRIMARY KEY (host, uid)
) WITHOUT ROWID;
CREATE INDEX pods_by_hour ON pods (host, last_hour, first_ns);

CREATE TABLE pod_containers (
	host BIGINT NOT NULL,
	uid TEXT NOT NULL,
	container BIGINT NOT NULL, -- pod_container_hash() of its id
	name TEXT NOT NULL,
	PRIMARY KEY (host, uid, container),
	FOREIGN KEY (host, uid) REFERENCES pods ON DELETE CASCADE
) WITHOUT ROWID;

-- A pod's labels from one time on. A row that repeats the one before it stays, since a late chunk
-- may bring other labels between them.
CREATE TABLE pod_labels (
	host BIGINT NOT NULL,
	uid TEXT NOT NULL,
	digest BIGINT NOT NULL, -- of the labels, the boot, and the entry's since_ns
	since_ns BIGINT NOT NULL,
	distance_ns BIGINT NOT NULL, -- from there to the chunk whose time map gave since_ns
	previous BIGINT, -- the digest of the row before it, by since_ns and digest; NULL in the first
	changed TEXT NOT NULL, -- the labels that differ from that row's, without values; or empty
	labels TEXT NOT NULL, -- both as in collector/catalog/pod_labels.h
	PRIMARY KEY (host, uid, digest),
	FOREIGN KEY (host, uid) REFERENCES pods ON DELETE CASCADE
); -- Without a rowid, each row would spill into a page of its own.
-- The condition always holds. It keeps PostgreSQL from using this index to look up a digest.
CREATE INDEX pod_label_history ON pod_labels (host, uid, since_ns, digest) WHERE distance_ns >= 0;
CREATE INDEX pod_label_changes ON pod_labels (since_ns) WHERE changed <> '';

-- The labels that any pod of a host has had, so that listing them reads no pod.
CREATE TABLE pod_label_names (
	host BIGINT NOT NULL REFERENCES hosts ON DELETE CASCADE,
	name TEXT NOT NULL,
	first_ns BIGINT NOT NULL,
	last_hour BIGINT NOT NULL,
	PRIMARY KEY (host, name)
) WITHOUT ROWID;
