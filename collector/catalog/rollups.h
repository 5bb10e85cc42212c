/*
 * Reads and writes the rows that tie rollup files to segments. For every hour that is not stale,
 * the day's slices add up to the runs of the segments that are rolled up for that day, without the
 * runs that are apart. Whoever changes either side keeps this true in the same transaction.
 */
#pragma once

#include "collector/catalog/days.h"
#include "collector/catalog/lookups.h"

struct segment_day {
	int64_t object, day;
	bool rolled_up;
};

GArray *segment_days_new(void);

/*
 * To replace objects by segments with the same runs: call the first before the sources are deleted,
 * and the second for each new segment once it has its runs. ERROR_CONFLICT if some of the sources
 * are rolled up for a day and others are not.
 */
struct error *catalog_list_days_of_sources(Transaction *transaction, const GArray *sources,
					   GArray *days);
struct error *catalog_add_segment_days(Transaction *transaction, int64_t segment,
				       const GArray *source_days);

/* The days from first to last for which a segment is not rolled up, by object and day. */
struct error *catalog_list_unrolled_days(Transaction *transaction, int64_t first, int64_t last,
					 GArray *days);

/* ERROR_CONFLICT if it is rolled up already. */
struct error *catalog_set_rolled_up(Transaction *transaction, int64_t segment, int64_t day);

/* Where a rollup file has sums of one day. object is valid during the handler's call. */
struct slice_address {
	int64_t day;
	const char *object;
	uint64_t position, size;
	HourSet stale_hours;
};
typedef struct error *slice_handler(void *context, const struct slice_address *slice);

/* Both list by day. */
struct error *catalog_list_slices(Transaction *transaction, int64_t first_day, int64_t last_day,
				  slice_handler *handler, void *context);
struct error *catalog_list_slices_of_file(Transaction *transaction, int64_t file,
					  slice_handler *handler, void *context);

struct error *catalog_add_slice(Transaction *transaction, int64_t file,
				const struct slice_address *slice);

struct day_hours {
	int64_t day;
	HourSet hours;
};

/*
 * Appends the hours (struct day_hours) in which slices have the stream's runs that touch the range.
 */
struct error *catalog_list_rolled_up_hours(Transaction *transaction, int64_t stream,
					   int64_t from_ns, int64_t to_ns, GArray *days);

/*
 * Both concern the span's runs that lie in the segment or are rolled up. The second gives them
 * APART_BY_OVERLAP, makes their hours stale, and has their segments written anew.
 */
struct error *catalog_has_runs_to_set_apart(Transaction *transaction,
					    const struct stream_span *span, int64_t segment,
					    bool *found);
struct error *catalog_set_runs_apart(Transaction *transaction, const struct stream_span *span,
				     int64_t segment);

/* For an import that becomes pending, and for one that is so no more. */
struct error *catalog_set_stream_apart(Transaction *transaction, int64_t stream);
struct error *catalog_bring_stream_back(Transaction *transaction, int64_t stream);

/* As a redo_ns: as soon as possible. */
#define REDO_NOW 0

/*
 * Call these in a TRANSACTION_WRITE before runs are deleted or set apart. Queries then pass over
 * the slices in the hours of those runs, until their days are rolled up anew after redo_ns.
 */
struct error *catalog_make_object_stale(Transaction *transaction, int64_t object, int64_t redo_ns);
struct error *catalog_make_stream_stale(Transaction *transaction, int64_t stream, int64_t from_ns,
					int64_t to_ns, int64_t redo_ns);

/* The same for all runs of 1 to CATALOG_IDS_AT_ONCE streams, with REDO_NOW. */
struct error *catalog_make_streams_stale(Transaction *transaction, const int64_t *streams,
					 size_t count);

/* For a rollup file that is damaged or is about to be deleted. */
struct error *catalog_make_file_stale(Transaction *transaction, const char *name);

/* For a module whose frames get other names. */
struct error *catalog_make_module_stale(Transaction *transaction, const char *module_hex);

/* Appends the stale days (int64_t) that are due at now_ns, or in which no segment is left. */
struct error *catalog_list_days_to_redo(Transaction *transaction, int64_t now_ns, GArray *days);

/* Deletes the day's slices, so that no segment is rolled up for it. */
struct error *catalog_reset_day(Transaction *transaction, int64_t day);

/* A number that changes when a module of the object gets another symbol file. */
struct error *catalog_get_symbols_version(Transaction *transaction, int64_t object,
					  int64_t *version);

/* All streams of one host that have the same labels and events. */
struct series {
	const char *host;
	const char *labels, *events; /* JSON */
};

static inline int series_compare(const struct series *a, const struct series *b)
{
	return strcmp(a->host, b->host) ?: strcmp(a->labels, b->labels) ?: strcmp(a->events, b->events);
}

/*
 * A run with what a rollup file keeps of its stream. Its texts are valid during the handler's call.
 */
struct run_to_roll {
	struct series series;
	int64_t origin_ns;
	uint64_t position, size;
	int64_t start_ns, end_ns;
};
typedef struct error *run_to_roll_handler(void *context, const struct run_to_roll *run);

/* All of the segment's runs that are not apart. */
struct error *catalog_list_runs_to_roll(Transaction *transaction, int64_t segment,
					run_to_roll_handler *handler, void *context);

/* Appends the days (int64_t) for which the segment is not rolled up, the latest first. */
struct error *catalog_list_unrolled_days_of(Transaction *transaction, int64_t segment,
					    GArray *days);

/* The size of the segments that are not rolled up for some day. */
struct error *catalog_sum_unrolled_segments(Transaction *transaction, int64_t *bytes);

struct error *catalog_count_runs(Transaction *transaction, int64_t object, int64_t *count);
