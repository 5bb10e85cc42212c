/*
 * Sums one group's samples by location, without hashing. Emptying it costs only as much as it
 * holds, so one serves group after group.
 */
#pragma once

#include "collector/query/exec/totals.h"

/* A node of a call tree. A tree is an array of these in preorder. */
struct tree_node {
	uint32_t location;
	uint32_t depth;  /* 0 for a root */
	struct sum self; /* of the samples whose leaf it is */
};

/* What a location's total counts. */
enum total_kind {
	TOTAL_PERIOD, /* the period of the samples that have it, also if they have it twice */
	TOTAL_FRAMES, /* its frames in all samples */
};

struct location_sum {
	uint32_t location;
	uint32_t open; /* during a walk, how often it is on the path */
	struct sum self;
	uint64_t total;
};

/* A zeroed one is empty. */
typedef struct location_sums {
	struct location_sum *rows; /* one for each location that occurs */
	uint32_t count, capacity;
	uint32_t *row_of_location; /* the row's index + 1, or 0 */
	uint32_t location_count;
} LocationSums;

void location_sums_clear(LocationSums *sums);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LocationSums, location_sums_clear)

/* Forgets the rows, and keeps their room. */
void location_sums_reset(LocationSums *sums);
size_t location_sums_memory(const LocationSums *sums);

struct location_sum *location_sums_append(LocationSums *sums, uint32_t location);

/* NULL if the location has no row. */
static inline struct location_sum *location_sums_find(const LocationSums *sums, uint32_t location)
{
	return location < sums->location_count && sums->row_of_location[location]
		       ? &sums->rows[sums->row_of_location[location] - 1]
		       : NULL;
}

/* Adds the row if it is new. The pointer holds until the next one is added. */
static inline struct location_sum *location_sums_at(LocationSums *sums, uint32_t location)
{
	if (G_UNLIKELY(location >= sums->location_count || !sums->row_of_location[location]))
		return location_sums_append(sums, location);
	return &sums->rows[sums->row_of_location[location] - 1];
}

void location_sums_add_tree(LocationSums *sums, enum total_kind kind, const struct tree_node *nodes,
			    size_t count);

static inline uint64_t total_weight(enum total_kind kind, struct sum sum)
{
	return kind == TOTAL_PERIOD ? sum.period : sum.samples;
}
