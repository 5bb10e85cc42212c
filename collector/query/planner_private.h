/* Declares the state of planning, and the steps that plan.c takes in this order. */
#pragma once

#include "collector/catalog/lookups.h"
#include "collector/query/plan.h"

typedef struct planner {
	struct query_plan *plan;
	Transaction *transaction;
	GHashTable *objects;   /* by name */
	GHashTable *documents; /* parsed JSON by its text: streams mostly repeat theirs */
	GHashTable *streams;   /* the selected ones, by id */

	GArray *slices; /* struct slice_address, with the plan's texts */
	/* The runs that rollup files lack: struct run_address, with the plan's texts. */
	GArray *unrolled_runs;
	GArray *unrolled_days;   /* struct segment_day */
	GArray *tombstone_spans; /* struct stream_span */
	const char *damaged;     /* the rollup file that could not be read */
} Planner;

/* plan.c. What the plan holds is charged to its budget through this. */
struct error *plan_charge(struct query_plan *plan, size_t bytes);
struct error *planner_find_object(Planner *work, const char *name, enum object_level level,
				  struct plan_object **object);

/* plan_streams.c. *stream stays NULL unless the selection takes it. name is NULL for a series. */
struct error *planner_add_stream(Planner *work, const char *name, const struct series *series,
				 struct plan_stream **stream);
void plan_stream_free(void *stream);
void plan_sort_streams(struct query_plan *plan);

/* plan_hours.c. Chooses the hours to take from rollup files, and lists the runs that those lack. */
struct error *planner_choose_hours(Planner *work);

/* NULL if the plan has no such day. */
struct plan_day *plan_find_day(const struct query_plan *plan, int64_t day);

/* Those of the day's hours that lie within the selection, and meet the needs. */
HourSet plan_usable_hours(const struct query_plan *plan, const struct plan_needs *needs,
			  struct plan_day day);

/* plan_pods.c. The keys start as the selection's. The pods are attached to finished streams. */
void plan_start_pod_keys(struct query_plan *plan);
struct error *plan_list_label_changes(struct query_plan *plan, Transaction *transaction);
struct error *plan_attach_pods(struct query_plan *plan, Transaction *transaction);

/* Whether the host's runs must answer for this day, and the selection's time in all such days. */
bool plan_labels_change_in_day(const struct query_plan *plan, const char *host, int64_t day);
TimeSet *plan_relabelled_days(const struct query_plan *plan, const char *host);

/* plan_runs.c. Lists the selected streams and their runs for all else. */
struct error *planner_list_runs(Planner *work);

/* plan_waits.c. The first sets what a stream's described_events say of its waits. */
void plan_stream_find_waits(struct plan_stream *stream);
struct error *planner_list_later_waits(Planner *work, run_address_handler *take);

/* Whether it lacks later runs, or has rollup files that count waits in the hour of their end. */
bool plan_misplaces_waits(const struct query_plan *plan, const struct plan_needs *needs);

/* plan_slices.c. The first pins the rollup files. The second reads which series they have. */
struct error *planner_list_slices(Planner *work);
struct error *planner_read_slices(Planner *work);
void plan_slice_free(void *slice);

/* plan_streams.c. Sorts the streams, counts their gaps, and numbers their events. */
struct error *planner_finish_streams(Planner *work);
void plan_event_clear(void *event);
