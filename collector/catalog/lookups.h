/*
 * Finds the streams and runs of a range of time, for planning. Each function reads through an
 * index, so its cost follows what it finds. A time range is half-open. A row's texts are valid
 * during its handler's call.
 */
#pragma once

#include "collector/catalog/objects.h"

/* These three append ids (int64_t), perhaps more than once. */

/* The streams that have a run in the range which is not apart. */
struct error *catalog_list_streams_with_runs(Transaction *transaction, int64_t from_ns,
					     int64_t to_ns, GArray *ids);
struct error *catalog_list_streams_of_host(Transaction *transaction, const char *host,
					   int64_t from_ns, int64_t to_ns, GArray *ids);
struct error *catalog_list_streams_with_gaps(Transaction *transaction, GArray *ids);

/* Those that stamp waits at their ends, and last beyond this time on both sides. It has no index.
 */
struct error *catalog_list_waiting_streams_around(Transaction *transaction, int64_t from_ns,
						  int64_t to_ns, GArray *ids);

struct stream_summary {
	int64_t id, host_id;
	const char *name, *host, *boot_id;
	const char *labels, *events; /* JSON */
	const char *target;          /* JSON, or "" */
	int64_t origin_wall_ns;
	uint64_t origin_perf_ns, end_perf_ns;
	int64_t start_ns, end_ns;
	int64_t missing_chunks, dropped_chunks;
	int64_t expired_sequence; /* the highest that retention has removed, or -1 */
	bool has_ended;
};
typedef struct error *stream_summary_handler(void *context, const struct stream_summary *stream);

/* In no order. */
struct error *catalog_list_streams(Transaction *transaction, const GArray *ids,
				   stream_summary_handler *handler, void *context);

/* The streams of these hosts whose time touches the range, by host and start. */
struct error *catalog_list_streams_of_hosts(Transaction *transaction, const GArray *host_ids,
					    int64_t from_ns, int64_t to_ns,
					    stream_summary_handler *handler, void *context);

/* The streams without a last chunk that have a run in the range, or a tombstone that ends in it. */
struct error *catalog_list_open_streams(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					stream_summary_handler *handler, void *context);

/* Where a query finds a run. */
struct run_address {
	int64_t stream, object_id;
	int64_t host; /* 0 from catalog_list_runs_of_streams() */
	const char *object;
	enum object_level level;
	bool is_apart;
	uint64_t first_sequence;
	uint64_t position, size;
	int64_t start_ns, end_ns;
	uint64_t digest; /* of its first chunk */
};
typedef struct error *run_address_handler(void *context, const struct run_address *run);

/* These list the runs that touch the range, in no order. Only the last has those that are apart. */
struct error *catalog_list_runs_of_streams(Transaction *transaction, const GArray *ids,
					   int64_t from_ns, int64_t to_ns,
					   run_address_handler *handler, void *context);
struct error *catalog_list_runs_in_packs(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					 run_address_handler *handler, void *context);
struct error *catalog_list_runs_in_segment(Transaction *transaction, int64_t segment,
					   int64_t from_ns, int64_t to_ns,
					   run_address_handler *handler, void *context);
struct error *catalog_list_apart_runs(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				      run_address_handler *handler, void *context);

/* Some time of one stream, and its host. The end is included. */
struct stream_span {
	int64_t stream, host;
	int64_t start_ns, end_ns;
};

/* Both append a span for each stream: of its tombstones, or of its runs in the object. */
struct error *catalog_list_tombstone_spans(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					   GArray *spans);
struct error *catalog_list_object_spans(Transaction *transaction, int64_t object, GArray *spans);
