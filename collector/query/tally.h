/* The sums of a query that need no names. Each worker has its own, and they are added at the end.
 */
#pragma once

#include "collector/segment/interner.h"

struct sum {
	uint64_t samples, period;
};

static inline void sum_add(struct sum *sum, uint64_t samples, uint64_t period)
{
	sum->samples += samples;
	sum->period += period;
}

struct event_tally {
	struct sum taken;
	uint64_t considered; /* samples in the selection's time, before match and focus */
	uint64_t considered_period;
	uint64_t cut_stacks;
	uint64_t lost_records, lost_events, lost_samples, throttles, unsampled_ns;
};

/* Equal steps of fleet time. */
struct steps {
	int64_t start_ns, step_ns;
	size_t count;
	/* To sum hosts apart, for a query of one event: each host's row, by its name. Or NULL. */
	GHashTable *rows;
	bool by_group; /* also fills the tally's cells */
};

/* A step in which a group has samples. Most groups have them in few. */
struct cell {
	uint32_t group, step;
};

/* time_ns lies in the steps. */
static inline size_t steps_index(const struct steps *steps, int64_t time_ns)
{
	return ((uint64_t)time_ns - (uint64_t)steps->start_ns) / (uint64_t)steps->step_ns;
}

typedef struct tally {
	struct event_tally *events; /* for each of the plan's */
	size_t event_count;
	GArray *groups;          /* struct sum, for as many as have samples */
	struct sum *points;      /* for each step, row after row */
	struct sum *idle_points; /* the part of each that is idling; NULL while there is none */
	size_t point_count;
	struct event_tally *rows; /* if the steps have rows */
	size_t row_count;
	struct interner cells;
	GArray *cell_periods; /* uint64_t, for each of cells, without idling */
	GHashTable *records;  /* uint64_t counts by type, of all but samples */
} Tally;

/* steps may be NULL. */
struct tally *tally_new(size_t event_count, const struct steps *steps);
void tally_free(struct tally *tally);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tally, tally_free)

static inline struct sum *tally_group(struct tally *tally, uint32_t group)
{
	if (G_UNLIKELY(group >= tally->groups->len))
		g_array_set_size(tally->groups, group + 1);
	return &g_array_index(tally->groups, struct sum, group);
}

void tally_add_idling(struct tally *tally, size_t point, struct sum idling);

/* The idling in count points, from first on. */
struct sum tally_idling(const struct tally *tally, size_t first, size_t count);

void tally_add_cell(struct tally *tally, struct cell cell, uint64_t period);

/* The points from the first with samples to the last: where they start, and how many they are. */
void tally_find_span(const struct tally *tally, size_t *first, size_t *count);

size_t tally_memory(const struct tally *tally);

void tally_count_records(struct tally *tally, uint32_t type, uint64_t count);

/* For LOST, LOST_SAMPLES, THROTTLE and NOTE_UNSAMPLED; passes over other types. */
void event_tally_add_loss(struct event_tally *event, uint32_t type, uint64_t records,
			  uint64_t lost);

void event_tally_add(struct event_tally *event, const struct event_tally *other);
void tally_add(struct tally *tally, const struct tally *other);
