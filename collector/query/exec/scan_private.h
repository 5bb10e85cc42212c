/* Declares a scan's worker, and the functions by which the scan's files call each other. */
#pragma once

#include "collector/query/exec/scan.h"

/* One thread's state. Its totals and damage are added to the scan's when it ends. */
struct worker {
	const struct query_plan *plan;
	const struct filter *filter;
	struct query_options options;
	double square_unit;
	uint64_t weights; /* the sum so far, if the selection has a weight */
	struct totals *totals;
	StackAggregator *aggregator; /* NULL unless the options have a tree consumer */
	GHashTable *damaged;

	/* Of the stream being read. */
	const struct run_set *set;
	struct filter_input input;
	GroupCache groups;
	size_t row;                      /* of the buckets, if they have rows */
	struct event_totals other_rows;  /* what the event had before this stream */
	struct sum *points;              /* its host's row of the totals' points */
	bool may_idle;                   /* the timeline's event has idle samples in this stream */
	IdleClassifier *idle_classifier; /* the set's, if the run may hold idle samples */

	struct segment_reader reader;
	struct run_index *index, *piece;
	struct block *block;
	WaitCutter *cutter;
	GArray *rows, *hour_sums, *group_ids;
	const struct plan_member *without_loss; /* the latest plan_cell.seen that had none */
	size_t charged;
};

/* scan_sums.c. All that is added between these two counts for the stream. times may be NULL. */
void worker_enter_stream(struct worker *worker, const struct plan_stream *stream,
			 const TimeSet *times);
struct error *worker_leave_stream(struct worker *worker, struct error *err);

static inline struct event_totals *worker_event_totals(struct worker *worker, uint32_t event)
{
	return &worker->totals->events[worker->input.stream->events[event]];
}

static inline void worker_mark_sampled(struct worker *worker, uint32_t event)
{
	if (worker->input.stream->sampled)
		worker->input.stream->sampled[event] = true;
}

static inline bool worker_needs_stacks(const struct worker *worker)
{
	return worker->aggregator || worker->options.blocks || worker->input.selected ||
	       worker->idle_classifier || filter_reads_waits(worker->filter, worker->input.stream);
}

static inline bool worker_is_wait(const struct worker *worker, uint32_t event)
{
	return (int)event == worker->input.stream->waits_event;
}

static inline void worker_add_point(struct worker *worker, int64_t time, uint32_t group,
				    struct sum sum, struct sum idling)
{
	size_t bucket = buckets_index(worker->options.buckets, time);

	sum_add(&worker->points[bucket], sum.samples, sum.period);
	if (idling.samples)
		totals_add_idling(worker->totals, &worker->points[bucket] - worker->totals->points,
				  idling);
	if (worker->options.buckets->by_group && (sum.samples || sum.period))
		totals_add_cell(worker->totals, (struct cell){ group, bucket },
				sum.period - idling.period);
}

/* Whether what lies in this span can be summed without looking at times. */
static inline bool worker_can_ignore_times(const struct worker *worker, int64_t start_ns,
					   int64_t end_ns)
{
	const struct buckets *buckets = worker->options.buckets;

	return !worker->options.blocks && time_set_covers(worker->input.times, start_ns, end_ns) &&
	       (!buckets || buckets_index(buckets, start_ns) == buckets_index(buckets, end_ns));
}

void worker_add_sidebands(struct worker *worker, const struct sideband_sum *sidebands);
void worker_add_cut_stacks(struct worker *worker, struct event_totals *event, uint32_t comm,
			   uint32_t code, uint64_t samples);

/* Gives the aggregator a selected wait. */
struct error *worker_add_wait(struct worker *worker, uint32_t group_id, enum wait_state state,
			      struct stack_sum sum);

/* rows may be NULL unless the worker needs stacks. All its samples count at time_ns. */
struct error *worker_add_group(struct worker *worker, struct rollup_group group,
			       struct stack_sum *rows, int64_t time_ns);

/* Reads the rows if it has to, unless it has them. run is NULL unless another may contest it. */
struct error *worker_add_rollup(struct worker *worker, const struct run_index *index, bool has_rows,
				const struct plan_run *run, int64_t time_ns);

/*
 * Whether the two may be summed together: the query does not tell them apart. by_service is for
 * sums with folded cgroups, which mean the same on every host.
 */
bool streams_agree(const struct filter *filter, const struct buckets *buckets,
		   const struct plan_stream *a, const struct plan_stream *b, bool by_service);

/* scan_points.c */
void worker_add_points(struct worker *worker, const struct block *block, const uint32_t *group_ids);

/* scan_runs.c. index counts the chunks of the run set, if the run lies in a pack. */
struct error *worker_read_run(struct worker *worker, const struct plan_run *run, size_t index);

/* Appends what to read of a segment: its runs, or fleet rollups in their place. */
struct error *worker_list_runs(struct worker *worker, const struct plan_object *segment,
			       const struct run_set *set, GArray *runs);

/* scan_cells.c. What to read of a rollup file. */
struct plan_cell {
	enum {
		CELL_ROLLUP,
		CELL_HOURS,
		CELL_OVERVIEW
	} kind;
	const struct plan_stream *stream; /* it stands for all that the cell has */
	const struct plan_slice *slice;
	uint64_t position, size;
	int64_t start_ns; /* of a rollup */
	bool by_service;  /* its cgroups are folded */
	/* If the cell also has series that a scope of tasks does not see, those that it does. */
	const struct plan_member *seen;
	unsigned seen_count;
};

/* False if the file lacks sums that the query needs. cells may be NULL. */
bool cells_list(const struct query *query, const struct filter *filter,
		const struct buckets *buckets, const struct plan_object *file, GArray *cells);
struct error *worker_read_cell(struct worker *worker, const struct plan_cell *cell);
