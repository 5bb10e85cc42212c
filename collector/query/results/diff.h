/* Compares the reports of two selections row by row, and tests each change for significance. */
#pragma once

#include "collector/query/results/report.h"
#include "collector/query/results/significance.h"

enum side {
	SIDE_CURRENT,
	SIDE_BASE,
	SIDE_COUNT,
};

struct diff_cell {
	struct sum self;
	uint64_t total;
	double squares; /* of the periods of self */
};

struct diff_row {
	struct diff_cell sides[SIDE_COUNT];
	double change; /* of self's share, from -1 to 1 */
	struct significance significance;
	char *values; /* one for each key, each with its NUL */
};

typedef struct diff {
	struct report *reports[SIDE_COUNT]; /* for their keys and queries: they have no rows */
	Groups *groups;                     /* of both sides */
	struct sum totals[SIDE_COUNT];
	GPtrArray *rows; /* struct diff_row, significant and large changes first */
	size_t row_count, significant_count; /* before the limit */
} Diff;

/* by and limit are as for report_make(). */
struct error *diff_make(struct query_context context, const struct selection *current,
			const struct selection *base, const char *by, size_t limit,
			struct diff **diff);
void diff_free(struct diff *diff);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Diff, diff_free)

const char *diff_value(const struct diff_row *row, unsigned key);

static inline double diff_share(const struct diff *diff, enum side side, uint64_t period)
{
	return diff->totals[side].period ? (double)period / (double)diff->totals[side].period : 0;
}
