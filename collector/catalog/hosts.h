/* Reads and writes the catalog's rows of hosts: counters, the agent's status, the clock's error. */
#pragma once

#include "collector/catalog/catalog.h"

/*
 * Adds the host if it is new. Its row, and with it the rows of its streams, then belong to this
 * transaction. Queued: *id is known after transaction_wait().
 */
struct error *catalog_lock_host(Transaction *transaction, const char *name, int64_t now_ns,
				int64_t *id);

/* Deletes the host unless it has a stream. */
struct error *catalog_delete_unused_host(Transaction *transaction, const char *name);

/* A host's counters for /metrics. They wrap around at 2^62. */
struct host_counters {
	uint64_t samples, lost_events, lost_samples, unsampled_ns;
	uint64_t dropped_samples;   /* known from tombstones */
	uint64_t recovered_samples; /* of chunks that came after their tombstones */
};

/* Also notes that the host was seen at now_ns. */
struct error *catalog_add_host_counters(Transaction *transaction, int64_t host, int64_t now_ns,
					const struct host_counters *counters);

/*
 * Stores an agent's figures about itself (JSON), taken at time_ns, unless the row has later ones or
 * a stream of this boot that began before origin_perf_ns is still running.
 */
struct error *catalog_set_host_status(Transaction *transaction, int64_t host, const char *status,
				      int64_t time_ns, const char *boot_id,
				      uint64_t origin_perf_ns);

/* offset_ns is the host's wall clock minus fleet time. error_ns is NULL if it has no bound. */
struct error *catalog_set_host_clock(Transaction *transaction, int64_t host, int64_t offset_ns,
				     const int64_t *error_ns);

/* Keeps the larger of the two errors. NULL clears the stored one. */
struct error *catalog_raise_host_clock_error(Transaction *transaction, int64_t host,
					     const int64_t *error_ns);

/* In the two listings below, a row's pointers are valid during the handler's call. */

struct host_summary {
	const char *name;
	const char *status;                              /* JSON, or NULL */
	const int64_t *clock_offset_ns, *clock_error_ns; /* NULL if unknown */
};

struct host_stream {
	struct host_summary host;
	int64_t host_id, last_seen_ns;
	int64_t id;
	const char *name;
	const char *labels, *events; /* JSON */
	int64_t chunks, dropped_chunks, missing_chunks;
	bool has_ended;
};
typedef struct error *host_stream_handler(void *context, const struct host_stream *stream);

/* Every stream with its host, by the host's name, and each host's newest first. */
struct error *catalog_list_host_streams(Transaction *transaction, host_stream_handler *handler,
					void *context);

struct agent_summary {
	struct host_summary host;
	struct host_counters counters;
	int64_t last_arrival_ns, missing_chunks; /* over all that it has recorded */
	/* These are of the newest stream that it has recorded. */
	const char *labels; /* JSON */
	int64_t cut_ns;
	bool is_recording;
};
typedef struct error *agent_summary_handler(void *context, const struct agent_summary *agent);

/* Every host that has a recorded stream: one with a boot id, which imports lack. */
struct error *catalog_list_agents(Transaction *transaction, agent_summary_handler *handler,
				  void *context);
