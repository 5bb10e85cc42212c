/*
 * Removes old rows for retention: objects, tombstones, streams, hosts and symbol files. It also
 * keeps the expired ranges, which tell queries the times from which samples have been removed.
 */
#pragma once

#include "collector/catalog/objects.h"

/* As catalog_delete_object(), and notes in each stream up to which chunk it has expired. */
struct error *catalog_expire_object(Transaction *transaction, const struct stored_object *object,
				    int64_t now_ns);

struct stream_cutoffs {
	int64_t before_ns;
	int64_t unfinished_before_ns; /* a stream that may go on must be older than this as well */
};

/* Deletes tombstones that arrived before the cutoff, and streams and hosts left with no data. */
struct error *catalog_expire_streams(Transaction *transaction, struct stream_cutoffs cutoffs);

/* Whether that would remove a tombstone or a stream. */
struct error *catalog_has_streams_to_expire(Transaction *transaction, struct stream_cutoffs cutoffs,
					    bool *found);

/* What is left of the samples of an expired range. Stored: never renumber. */
enum expired_kind {
	EXPIRED_WHOLLY = 0,
	EXPIRED_TO_SUMS = 1,
	EXPIRED_KINDS,
};

/* An expired range, with the caller's edits to it. */
struct range_edit {
	int64_t id;          /* 0 until it is stored */
	char *host, *labels; /* interned GRefStrings */
	int64_t start_ns, end_ns;
	enum expired_kind kind;
	bool changed, removed;
};

/* The array frees what its elements hold. The three functions after this append to it. */
GArray *range_edits_new(void);
struct error *catalog_load_expired_ranges(Transaction *transaction, GArray *ranges);

/* These two give the times of data that is about to be removed, as new ranges. */
struct error *catalog_list_object_times(Transaction *transaction, int64_t object, GArray *ranges);
struct error *catalog_list_tombstone_times(Transaction *transaction, int64_t before_ns,
					   GArray *ranges);

struct error *catalog_save_expired_ranges(Transaction *transaction, const GArray *ranges);

/*
 * The start of a run in a sums segment that has the range's host and labels, and touches its time:
 * of the earliest, or more quickly of any. It leaves *start_ns as it is if there is none.
 */
struct error *catalog_get_start_of_sums(Transaction *transaction, const struct range_edit *range,
					bool earliest, int64_t *start_ns);

/* Whether an unfinished stream has sent a chunk lately: within three times its cut_ns. */
struct error *catalog_has_active_stream(Transaction *transaction, int64_t now_ns, bool *found);

/* These three concern the symbol files that no agent has offered since before_ns. */
struct error *catalog_sum_old_symbol_files(Transaction *transaction, int64_t before_ns,
					   int64_t *bytes);

/* A module is unused if no segment refers to it. */
struct error *catalog_list_unused_modules(Transaction *transaction, int64_t before_ns,
					  GPtrArray *modules);

/* Removes the files of those modules that are still unused, and appends their names and sizes. */
struct error *catalog_delete_unused_modules(Transaction *transaction, int64_t before_ns,
					    const GPtrArray *modules, GArray *objects);

/* An expired range, as a query reads it. Its texts are valid during the handler's call. */
struct expired_range {
	const char *host;   /* "" if it may be of any host */
	const char *labels; /* JSON */
	const char *stream; /* a stream's name, or "" */
	int64_t start_ns, end_ns;
	enum expired_kind kind;
};
typedef struct error *expired_range_handler(void *context, const struct expired_range *range);

/*
 * Those that touch the half-open time range, by host. With with_streams, each range comes once more
 * for every stream that it may be of.
 */
struct error *catalog_list_expired_ranges(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					  bool with_streams, expired_range_handler *handler,
					  void *context);
