/*
 * Plans a query: lists from one snapshot of the catalog the streams, events, objects and runs that
 * a selection needs. Whole hours come from rollup files where those have them. This is where hosts
 * and labels are matched. The plan pins its objects, so they stay readable until it is freed.
 */
#pragma once

#include <stdatomic.h>

#include "collector/query/context.h"
#include "collector/query/events.h"
#include "collector/query/expiry.h"
#include "collector/query/pods.h"
#include "collector/query/selection.h"
#include "collector/query/time_set.h"
#include "collector/segment/decoder.h"
#include "collector/segment/rollup_file.h"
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

/* The steps of a timeline. Without one, length_ns is 0. */
struct time_steps {
	int64_t origin_ns, length_ns;
};

/* Whether a time lies within one step. It must not start before the origin. */
static inline bool is_within_one_step(struct time_steps steps, int64_t start_ns, int64_t length_ns)
{
	uint64_t step_ns = (uint64_t)steps.length_ns;

	return !step_ns ||
	       ((uint64_t)start_ns - (uint64_t)steps.origin_ns) % step_ns + (uint64_t)length_ns <=
		       step_ns;
}

/* What a query needs that rollup files may lack. */
struct plan_needs {
	bool single_samples;     /* sums segments lack them too, and are left out */
	bool runs;               /* to tell streams or source lines apart */
	bool waits;              /* the later runs whose waits may reach back into the time */
	bool whole_days;         /* only those have each series' own stacks */
	struct time_steps steps; /* an hour must lie within one */
};

/* The hours of one day that come from rollup files. */
struct plan_day {
	int64_t day;
	HourSet hours;
};

/* A selected series that has runs in a slice's hours. */
struct plan_member {
	const struct plan_stream *stream;
	struct cell_extent cell;
	uint32_t number, cohort; /* in the slice */
};

/* Which of a cohort's members with runs in the slice's hours the plan has. */
enum cohort_share {
	COHORT_WHOLE,
	COHORT_ALL_OF_SCOPE, /* the others have no samples of its scope of tasks */
	COHORT_PART,
};

struct plan_slice {
	struct plan_day day;
	struct cell_extent extent;
	struct slice_index *index; /* without its members */
	uint32_t member_count;     /* that it had */
	GArray *members;           /* struct plan_member */
	enum cohort_share *shares; /* by cohort */
};

struct plan_object {
	char *name;
	bool is_pack, is_sums;
	bool needs_strings; /* another stream may count instead for some cgroups in it */
	GPtrArray *runs;    /* struct plan_run */
	TimeSet *times;     /* the selection's, without the hours that rollup files have of it */
	GPtrArray *slices;  /* struct plan_slice; NULL unless it is a rollup file */
};

struct plan_run {
	const struct plan_stream *stream;
	struct plan_object *object;
	const TimeSet *times; /* in which its samples count */
	uint64_t first_sequence;
	uint64_t position, size;
	int64_t start_ns, end_ns;
	uint64_t digest; /* in a pack */

	/* overlaps_resolve() sets these. A run is contested if another stream may count instead. */
	const GPtrArray *rivals; /* of one of its chunks, or NULL if it is not contested */
	bool contested_unevenly; /* else all its chunks have those rivals, for whole cgroups */
	uint64_t start_perf_ns, end_perf_ns; /* if contested */
};

/* A stream, or a series of a rollup file. A series has no id, name, gaps, target or runs. */
struct plan_stream {
	int64_t id;
	char *name, *host; /* equal hosts have one address */
	json_t *labels;
	json_t *described_events;
	int64_t origin_ns, last_origin_ns; /* they differ only in a series */
	bool is_series, has_gaps, has_tombstones, tail_unknown;
	int64_t expired_sequence;
	char *boot_id;           /* "" for an import */
	const char *target_text; /* JSON, or NULL; overlaps_find() makes the next two of it */
	json_t *described_target;
	struct stream_target target;
	uint64_t start_perf_ns, end_perf_ns; /* of an agent's stream, as far as it has come */

	/* These are set only if the query names a key that comes from pods. */
	bool has_pods;               /* its host has, in the catalog */
	const GArray *label_changes; /* when a named label of one of them changed; or NULL */

	int waits_event;        /* its index for offcpu-time, or -1 */
	bool waits_within_span; /* of their chunks */
	int64_t first_ns;       /* no wait begins earlier */
	int64_t last_ns;        /* where its latest chunk ends */

	const TimeSet *times; /* the selection's */
	uint32_t *events;     /* the plan's index for each of the stream's events */
	uint32_t event_count;
	GArray *runs; /* struct plan_run, in order of sequence */
	int64_t start_ns, end_ns;
	uint64_t missing_chunks;
	GArray *dropped;          /* the struct event_counts of its tombstones, by event */
	uint64_t dropped_samples; /* of the selection's events */
	struct overlap *overlap;  /* NULL unless another stream may have recorded the same */
	GArray *tombstones;       /* with an overlap, those that touch the selection; or NULL */
	atomic_bool *sampled; /* by event, while exec/scope_scan.h seeks a presence; else NULL */
};

typedef struct query_plan {
	struct query_context context;
	const struct selection *selection;
	struct plan_needs needs;
	Pins *pins;
	Budget *budget;
	size_t charged;
	GStringChunk *texts;
	TimeSet *times; /* the selection's */
	GArray *days;   /* struct plan_day, in order */
	struct warning_checker *checker;
	GPtrArray *streams; /* by host, then age: the order does not depend on arrival */
	GPtrArray *objects;
	GArray *events; /* struct plan_event */
	/* An index, or ALL_EVENTS if the selection names none, or NO_EVENT if no stream has it. */
	int selected_event;
	bool overlaps_resolved;
	bool hides_dropped; /* a scope of tasks is not told how many samples were dropped */
	uint64_t missing_chunks;
	Expiry *expiry;

	char **pod_keys;           /* that the query names; see key_reads_pods() */
	Pods *pods;                /* NULL unless one of them is more than a host's label */
	GHashTable *label_changes; /* by host: int64_t, in order */
	GPtrArray *run_times;      /* the TimeSets that single runs have for themselves */
} QueryPlan;

struct error *query_plan_make_for(struct query_context context, const struct selection *selection,
				  struct plan_needs needs, struct query_plan **plan);

static inline struct plan_needs plan_needs_of_samples(const struct selection *selection)
{
	return (struct plan_needs){ .single_samples = true,
				    .waits = !selection->event ||
					     event_has_waits(selection->event) };
}

/* A plan for single samples. It has only real streams, and all their runs. */
static inline struct error *query_plan_make(struct query_context context,
					    const struct selection *selection,
					    struct query_plan **plan)
{
	return query_plan_make_for(context, selection, plan_needs_of_samples(selection), plan);
}

/* Plans anew from a later snapshot, in place. Only the budget and the pod_keys stay. */
struct error *query_plan_remake(struct query_plan *plan, struct plan_needs needs);
bool plan_meets(const struct query_plan *plan, const struct plan_needs *needs);

/* Prepares the plan for those of the NULL-ended keys that come from pods, to group by them. */
struct error *plan_add_pod_keys(struct query_plan *plan, const char *const *keys,
				bool *must_remake);

/* Adds a key pod_label_NAME for each label that a pod of the plan's hosts had in its time. */
struct error *plan_list_pod_label_keys(const struct query_plan *plan, GHashTable *keys);

/* How many of a stream's label_changes, which may be NULL, lie at or before this time. */
uint32_t label_changes_count(const GArray *changes, int64_t time_ns);

static inline bool label_changes_lie_in(const GArray *changes, int64_t start_ns, int64_t end_ns)
{
	return changes &&
	       label_changes_count(changes, start_ns) != label_changes_count(changes, end_ns);
}

/* Whether the selection may take only a part of one of the plan's streams. */
bool plan_filters_samples(const struct query_plan *plan);

void query_plan_free(struct query_plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QueryPlan, query_plan_free)

/* These stand in for an event's index. */
enum {
	ALL_EVENTS = -1,
	NO_EVENT = -2
};

/* Has the days of a damaged rollup file rolled up anew. Until then, plans read their runs. */
struct error *plan_give_up_rollups(const struct query_plan *plan, const char *name,
				   const char *reason);

/* Counts the selection's streams whose last chunk has not come. */
struct error *plan_count_unknown_tails(const struct query_plan *plan, uint64_t *count);

/* Sums the streams' dropped counts into the events, and into their own dropped_samples. */
void plan_sum_dropped(struct query_plan *plan);

/* As key_value_of_stream(), but "" for what is absent. */
const char *plan_stream_value(const struct plan_stream *stream, const char *key);

/* The agent's --filter for the stream's event with this index, or NULL. */
static inline const char *plan_stream_filter(const struct plan_stream *stream, uint32_t event)
{
	return json_string_value(
		json_object_get(json_array_get(stream->described_events, event), "filter"));
}

void plan_warn_of_pods(const struct query_plan *plan, GPtrArray *warnings);

bool plan_has_label(const struct query_plan *plan, const char *name);

/* The key of frames with this name. SAMPLE_KEY_NONE also if a stream has it as a label. */
enum sample_key plan_find_frame_key(const struct query_plan *plan, const char *name);

/* Reads the one chunk of a run in a pack, and decodes it as compaction would. */
struct error *plan_run_decode(const struct plan_run *run, Objects *objects, Decoder *decoder,
			      struct block **block);

/* The plan's index for the waits of its streams, or NO_EVENT. */
int plan_waits_event(const struct query_plan *plan);

/* How early the waits may begin that count for the stream's chunks from start_ns on. */
int64_t plan_waits_start(const struct query_plan *plan, const struct plan_stream *stream,
			 int64_t start_ns);

/* Whether the stream's chunks of this time may have anything for the selection's. */
static inline bool plan_needs_chunks(const struct query_plan *plan,
				     const struct plan_stream *stream, int64_t start_ns,
				     int64_t end_ns)
{
	return selection_touches(plan->selection, plan_waits_start(plan, stream, start_ns), end_ns);
}

/* Where the plan's chunks start and end. If it has none, first_ns is after last_ns. */
void plan_span(const struct query_plan *plan, int64_t *first_ns, int64_t *last_ns);

static inline struct plan_event *plan_event_at(const struct query_plan *plan, unsigned index)
{
	return &g_array_index(plan->events, struct plan_event, index);
}

static inline struct plan_day *plan_day_at(const struct query_plan *plan, unsigned index)
{
	return &g_array_index(plan->days, struct plan_day, index);
}

/* Whether the day's own cells serve, and not only those of its hours. */
static inline bool plan_day_is_whole(struct plan_day day, struct time_steps steps)
{
	return day.hours == ALL_HOURS &&
	       is_within_one_step(steps, hour_start_ns(day.day, 0), NS_PER_DAY);
}
