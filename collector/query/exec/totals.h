/*
 * Sums samples by event, by group and by time bucket: all that needs no frame names. Each worker of
 * a scan has its own totals, and they are added up at the end.
 */
#pragma once

#include "collector/query/exec/buckets.h"
#include "collector/query/exec/cut_counts.h"
#include "collector/segment/interner.h"

struct sum {
	uint64_t samples, period;
};

static inline void sum_add(struct sum *sum, uint64_t samples, uint64_t period)
{
	sum->samples += samples;
	sum->period += period;
}

/* A bucket within a wait has a period and no sample. */
static inline bool sum_is_empty(struct sum sum)
{
	return !sum.samples && !sum.period;
}

/* from may go below zero, and wraps around. */
static inline void sum_move(struct sum *from, struct sum *to, struct sum amount)
{
	sum_add(from, -amount.samples, -amount.period);
	sum_add(to, amount.samples, amount.period);
}

struct event_totals {
	struct sum taken;    /* what passes the filter */
	uint64_t considered; /* samples in the selection's time, before match and focus */
	uint64_t considered_period;
	uint64_t cut_stacks;
	uint64_t idle_waits_period; /* of what is taken; 0 unless the query sums stacks */
	uint64_t lost_records, lost_events, lost_samples, throttles, unsampled_ns;
};

/* A bucket in which a group has samples. Cells are sparse, as most groups are in few buckets. */
struct cell {
	uint32_t group, bucket;
};

typedef struct totals {
	struct event_totals *events; /* for each of the plan's */
	size_t event_count;
	GArray *groups;          /* struct sum, for as many as have samples */
	struct sum *points;      /* for each bucket, row after row */
	struct sum *idle_points; /* the part of each that is idling; NULL while there is none */
	size_t point_count;
	struct event_totals *rows; /* if the buckets have rows */
	size_t row_count;
	struct interner cells;
	GArray *cell_periods; /* uint64_t, for each of cells, without idling */
	GHashTable *records;  /* uint64_t counts by type, of all but samples */
	CutCounts *cuts;      /* empty unless the query reads stacks */
	uint64_t weightless;  /* samples whose weight is negative or absent */
	bool hides_loss;      /* there is some, which a scope of tasks is not told of */
} Totals;

/* buckets may be NULL. */
struct totals *totals_new(size_t event_count, const struct buckets *buckets);
void totals_free(struct totals *totals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Totals, totals_free)

static inline struct sum *totals_group(struct totals *totals, uint32_t group)
{
	if (G_UNLIKELY(group >= totals->groups->len))
		g_array_set_size(totals->groups, group + 1);
	return &g_array_index(totals->groups, struct sum, group);
}

void totals_add_idling(struct totals *totals, size_t point, struct sum idling);

/* The idling in count points, from first on. */
struct sum totals_idling(const struct totals *totals, size_t first, size_t count);

void totals_add_cell(struct totals *totals, struct cell cell, uint64_t period);

/* Finds the range of points from the first that has samples to the last. */
void totals_find_span(const struct totals *totals, size_t *first, size_t *count);

size_t totals_memory(const struct totals *totals);

void totals_count_records(struct totals *totals, uint32_t type, uint64_t count);

/* For LOST, LOST_SAMPLES, THROTTLE and SIDEBAND_UNSAMPLED; passes over other types. */
void event_totals_add_loss(struct event_totals *event, uint32_t type, uint64_t records,
			   uint64_t lost);

void event_totals_add(struct event_totals *event, const struct event_totals *other);
void totals_add(struct totals *totals, const struct totals *other);
