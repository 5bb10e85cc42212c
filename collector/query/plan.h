/*
 * Plans a query: lists from one snapshot of the catalog the streams, events, objects and runs that
 * a selection needs. This is where hosts and labels are matched. The plan pins its objects, so they
 * stay readable until it is freed.
 */
#pragma once

#include "collector/query/context.h"
#include "collector/query/expiry.h"
#include "collector/query/selection.h"
#include "collector/segment/decoder.h"
#include "collector/store/store.h"
#include "shared/chunk/stream_target.h"

/*
 * An event across streams: all that have the same key in their event_identity. Its name is spelt as
 * in the selection, else as in all streams, else canonically.
 */
struct plan_event {
	char *name;
	char *unique_name; /* "NAME#2" for the second of that name in a stream */
	bool internal;
	bool by_frequency; /* as in the stream that started last */
	uint64_t speed;
	int64_t speed_since_ns;
	/* From tombstones. */
	uint64_t dropped_samples, lost_events, lost_samples, unsampled_ns;
};

struct plan_object {
	char *name;
	bool is_pack;
	bool needs_strings; /* another stream may count instead for some cgroups in it */
	GPtrArray *runs;    /* struct plan_run */
};

struct plan_run {
	const struct plan_stream *stream;
	struct plan_object *object;
	uint64_t position, size;
	int64_t start_ns, end_ns;
	uint64_t digest; /* in a pack */

	/* overlaps_resolve() sets these. A run is contested if another stream may count instead. */
	const GPtrArray *rivals; /* of one of its chunks, or NULL if it is not contested */
	bool contested_unevenly; /* else all its chunks have those rivals, for whole cgroups */
	uint64_t start_perf_ns, end_perf_ns; /* if contested */
};

struct plan_stream {
	int64_t id;
	char *name, *host;
	json_t *labels;
	json_t *described_events;
	int64_t origin_ns;
	bool has_gaps, has_tombstones, tail_unknown;
	int64_t expired_sequence;
	char *boot_id; /* "" for an import */
	json_t *described_target;
	struct stream_target target;
	uint64_t start_perf_ns, end_perf_ns; /* of an agent's stream, as far as it has come */

	uint32_t *events; /* the plan's index for each of the stream's events */
	uint32_t event_count;
	GArray *runs; /* struct plan_run, in order of sequence */
	int64_t start_ns, end_ns;
	uint64_t missing_chunks;
	GArray *dropped;          /* the struct event_counts of its tombstones, by event */
	uint64_t dropped_samples; /* of the selection's events */
	struct overlap *overlap;  /* NULL unless another stream may have recorded the same */
	GArray *tombstones;       /* with an overlap, those that touch the selection; or NULL */
};

typedef struct query_plan {
	struct query_context context;
	const struct selection *selection;
	Pins *pins;
	Budget *budget;
	struct warning_checker *checker;
	GPtrArray *streams; /* by host, then age: the order does not depend on arrival */
	GPtrArray *objects;
	GArray *events; /* struct plan_event */
	/* An index, or ALL_EVENTS if the selection names none, or NO_EVENT if no stream has it. */
	int selected_event;
	bool overlaps_resolved;
	uint64_t missing_chunks;
	uint64_t unknown_tails; /* streams whose last chunk has not come */
	Expiry *expiry;
} QueryPlan;

struct error *query_plan_make(struct query_context context, const struct selection *selection,
			      struct query_plan **plan);
void query_plan_free(struct query_plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QueryPlan, query_plan_free)

/* These stand in for an event's index. */
enum {
	ALL_EVENTS = -1,
	NO_EVENT = -2
};

/* Sums the streams' dropped counts into the events, and into their own dropped_samples. */
void plan_sum_dropped(struct query_plan *plan);

/* As key_value_of_stream(), but "" for what is absent. */
const char *plan_stream_value(const struct plan_stream *stream, const char *key);

/* The key of frames with this name. SAMPLE_KEY_NONE also if a stream has it as a label. */
enum sample_key plan_find_frame_key(const struct query_plan *plan, const char *name);

/* Reads the one chunk of a run in a pack, and decodes it as compaction would. */
struct error *plan_run_decode(const struct plan_run *run, Objects *objects, Decoder *decoder,
			      struct block **block);

/* Where the plan's chunks start and end. If it has none, first_ns is after last_ns. */
void plan_span(const struct query_plan *plan, int64_t *first_ns, int64_t *last_ns);

static inline struct plan_event *plan_event_at(const struct query_plan *plan, unsigned index)
{
	return &g_array_index(plan->events, struct plan_event, index);
}
