/* What the catalog holds for a selection at one instant. Its objects stay readable until freed. */
#pragma once

#include "collector/query/slips.h"
#include "collector/store/store.h"
#include "shared/chunk/stream_target.h"

/* The name under which match and by know a stream's id, unless it has a label of that name. */
#define STREAM_ID_KEY "stream_id"

/*
 * The events of different streams are one if they have the same event_key. It is named as the
 * selection spells it, else as all streams do, else canonically.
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
	bool needs_strings; /* another stream may stand for the samples of some cgroups in it */
	GPtrArray *runs;    /* struct plan_run */
};

struct plan_run {
	const struct plan_stream *stream;
	struct plan_object *object;
	uint64_t position, size;
	int64_t start_ns, end_ns;
	uint64_t digest; /* in a pack */

	/* Once overlaps are resolved. It is contested if another stream may stand for some of it.
	 */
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
	uint64_t start_perf_ns, end_perf_ns; /* of all that has arrived of a live stream */

	uint32_t *events; /* for each of its own, the plan's */
	uint32_t event_count;
	GArray *runs; /* struct plan_run, in order of sequence */
	int64_t start_ns, end_ns;
	uint64_t missing_chunks;
	GArray *dropped; /* struct event_counts of its tombstones, for each of its events */
	uint64_t dropped_samples; /* of the selection's events */
	struct overlap *overlap;  /* NULL unless another stream may have recorded the same */
	GArray *tombstones;       /* with an overlap, those that touch the selection; or NULL */
};

typedef struct query_plan {
	const struct selection *selection;
	Pins *pins;
	Budget *budget;
	Slips *slips;
	GPtrArray *streams; /* by host, then age: the order does not depend on arrival */
	GPtrArray *objects;
	GArray *events; /* struct plan_event */
	int selected_event;
	bool overlaps_resolved;
	uint64_t missing_chunks;
	uint64_t unknown_tails; /* streams whose last chunk has not come */
	char *expiry; /* the warning of what retention has removed from the selection, or NULL */
} QueryPlan;

struct error *query_plan_make(struct service *service, const struct selection *selection,
			      struct query_plan **plan);
void query_plan_free(struct query_plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QueryPlan, query_plan_free)

/* In place of an event's index. */
enum {
	ALL_EVENTS = -1,
	NO_EVENT = -2
};

/* The selection's event: ALL_EVENTS if it names none, NO_EVENT if no stream has it. */
int plan_selected_event(const struct query_plan *plan);

/* Sums the streams' dropped counts into the events, and into their own dropped_samples. */
void plan_sum_dropped(struct query_plan *plan);

bool selection_asks_stream_id(const struct selection *selection);

/* A new reference to labels, or to a copy with STREAM_ID_KEY if the selection asks about that. */
json_t *stream_labels_for(const struct selection *selection, json_t *labels, const char *stream_id);

/* The stream's host if key is "host", its id, or else its label, or "". */
const char *plan_stream_value(const struct plan_stream *stream, const char *key);

static inline struct plan_event *plan_event_at(const struct query_plan *plan, unsigned index)
{
	return &g_array_index(plan->events, struct plan_event, index);
}

static inline bool selection_touches(const struct selection *selection, int64_t start_ns,
				     int64_t end_ns)
{
	return end_ns >= selection->from_ns && start_ns < selection->to_ns;
}

static inline bool selection_covers(const struct selection *selection, int64_t start_ns,
				    int64_t end_ns)
{
	return start_ns >= selection->from_ns && end_ns < selection->to_ns;
}
