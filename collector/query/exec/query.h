/*
 * Executes a query: the entry to this folder, from which every result starts. query_sum() takes the
 * stored samples of a plan through these steps:
 *
 *   scan.c              reads cells, rollups or blocks, on every core
 *   filter.c            applies the selection to each sample, and finds its group (groups.c)
 *   totals.c            sums what passes by event, group and time bucket
 *   stack_aggregator.c  sums it by stack, and turns the stacks into call trees
 *   symbolizer.c        gives each frame of those trees its name
 *
 * replay.c is the other way to read a plan: it rebuilds the chunks, for downloads.
 */
#pragma once

#include "collector/query/exec/filter.h"
#include "collector/query/exec/run_set.h"
#include "collector/query/exec/stack_aggregator.h"

/*
 * Takes single samples, with their times and stacks. The input has their stream, extras and waits.
 * Several threads call it at once.
 */
struct block_consumer {
	struct error *(*take)(void *context, const struct run_set *set,
			      const struct filter_input *input, const struct block *block,
			      const uint32_t *group_ids);
	void *context;
};

/* What a scan produces. All zero asks for the totals alone. */
struct query_options {
	/* If the selection names no event: sum all of them, and not just the first with samples. */
	bool all_events;
	const char *const *keys;  /* what to group by; see groups_new() */
	unsigned location_detail; /* enum location_detail */
	const struct tree_consumer *consumer;
	const struct buckets *buckets;
	const struct block_consumer *blocks;
};

typedef struct query {
	struct selection *selection;
	struct query_plan *plan;
	/* Unless this is 0, a sample's period counts as its square in this unit, rounded up. */
	double square_unit;
	/* Unless NULL, takes the place of the options' keys, so that queries share group ids. */
	Groups *shared_groups;

	bool may_choose_waits; /* as the event, where the selection names none */

	/* After query_sum(). */
	int event; /* the plan's, ALL_EVENTS or NO_EVENT */
	bool read_stacks;
	struct totals *totals;
	Groups *groups;
	Symbolizer *symbolizer;
	GHashTable *damaged; /* see damage_table_new() */
	GPtrArray *field_warnings;
	struct wakers *wakers; /* or NULL */
} Query;

/* A query without a plan. Takes selection. */
struct query *query_new(struct selection *selection);

/* Takes selection, also on failure. */
struct error *query_open(struct query_context context, struct selection *selection,
			 struct query **query);
void query_free(struct query *query);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Query, query_free)

/*
 * Plans anew if the options need what the plan's rollup files lack. The plan then has other streams
 * and events. query_sum() does this by itself.
 */
struct error *query_prepare(struct query *query, const struct query_options *options);

/* Prepares the query for a timeline by these keys, and calls buckets_lay_out(). */
struct error *query_lay_out(struct query *query, const char *const *keys, struct buckets *buckets);

/* A second call replaces the first one's sums. */
struct error *query_sum(struct query *query, const struct query_options *options);

/* Repeats the scan of query_sum() for the consumer. Groups and locations keep their ids. */
struct error *query_scan_again(struct query *query, const struct query_options *options);

/* Whether the answer is about the plan's event with this index. */
bool query_has_event(const struct query *query, unsigned index);

/* The event that was summed, or else the one that the selection names, or NULL. */
const char *query_event_name(const struct query *query);

/* What the answer's periods count. Only its name tells of a weight's unit. */
enum quantity query_quantity(const struct query *query);

/* The sum over all of the answer's events. */
struct event_totals query_total(const struct query *query);

/* The samples that an answer lacks. */
struct loss {
	uint64_t lost_records, lost_events, lost_samples, throttles;
	uint64_t dropped_samples, missing_chunks;
	uint64_t lost_sideband; /* records about processes, which are no samples */
	uint64_t unsampled_ns;  /* the maximum over events, which miss the same CPU time */
	double share;           /* of the samples of the selection's hosts and time */
};

void loss_set_share(struct loss *loss, uint64_t delivered);
struct loss query_loss(const struct query *query);

/* The share of the selected samples whose stacks end early, from 0 to 1. */
double cut_stacks_share(const struct event_totals *totals);

/* See warnings.h. Before query_sum() it gives only the plan's warnings. */
GPtrArray *query_warnings(const struct query *query);
