-- This version adds bursts.

CREATE TABLE bursts (
	id INTEGER PRIMARY KEY,
	name TEXT NOT NULL UNIQUE, -- the id that users and agents see
	revision BIGINT NOT NULL, -- above all others whenever the orders of agents change by this row
	spec TEXT NOT NULL, -- JSON: the body of POST bursts
	scope TEXT NOT NULL, -- the selector of the token that ordered it, or empty
	order_key TEXT, -- a hash of the scope and of a key, by which a repeated order is known
	start_ns BIGINT NOT NULL,
	end_ns BIGINT NOT NULL, -- the largest number for a standing rule
	ordered_ns BIGINT NOT NULL,
	ordered_by TEXT, -- the token's name
	ordered_from TEXT, -- the client's address
	cancelled_ns BIGINT,
	cancelled_by TEXT,
	cancelled_from TEXT,
	counts TEXT, -- JSON: its hosts by state, once time alone changes them no more
	host_count BIGINT NOT NULL DEFAULT 0 -- the sum of counts
);
CREATE INDEX bursts_by_revision ON bursts (revision);
CREATE INDEX bursts_by_end ON bursts (end_ns);
CREATE UNIQUE INDEX bursts_by_key ON bursts (order_key);

-- Each agent's latest report. A row whose agent is empty says that the host was chosen.
CREATE TABLE burst_hosts (
	burst BIGINT NOT NULL REFERENCES bursts ON DELETE CASCADE,
	host TEXT NOT NULL,
	agent TEXT NOT NULL,
	written_ns BIGINT NOT NULL,
	state INTEGER NOT NULL DEFAULT 0, -- enum order_state
	reason TEXT,
	speeds TEXT, -- JSON: the groups in force
	started_ns BIGINT NOT NULL DEFAULT 0,
	ended_ns BIGINT NOT NULL DEFAULT 0,
	PRIMARY KEY (burst, host, agent)
) WITHOUT ROWID;
