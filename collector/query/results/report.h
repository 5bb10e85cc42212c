/* Sums a selection's samples by keys into sorted rows, like those of perf report. */
#pragma once

#include "collector/query/exec/query.h"

struct report_row {
	uint32_t group, location;
	struct sum self;
	uint64_t total; /* the period with callees; recursion counts once */
};

typedef struct report {
	struct query *query;
	char **keys; /* as asked for */
	unsigned key_count;
	unsigned key_details[GROUP_KEYS_MAX]; /* for each key, its enum location_detail or 0 */
	const char *group_keys[GROUP_KEYS_MAX + 1]; /* those that are no part of a location */
	unsigned location_detail;
	GArray *rows;     /* by self, then total, descending, then by their keys */
	size_t row_count; /* before the limit */
	size_t charged;
	GString *scratch;
} Report;

/* by is a comma-separated list of keys. Limit 0 keeps all rows. Takes query, also on failure. */
struct error *report_make(struct query *query, const char *by, size_t limit,
			  struct report **report);

/* A report with its keys, but without rows: its query has not run. Takes query, also on failure. */
struct error *report_new(struct query *query, const char *by, struct report **report);

/* Sets which keys are of frames. A key can only change from one of frames to one of groups. */
void report_set_key_details(struct report *report, const unsigned details[GROUP_KEYS_MAX]);

void report_free(struct report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Report, report_free)

static inline const struct report_row *report_row_at(const struct report *report, size_t index)
{
	return &g_array_index(report->rows, struct report_row, index);
}

/* Valid until the next call. */
const char *report_value(const struct report *report, const struct report_row *row, unsigned key);

/* by as report_make() reads it, for groups_new(). The caller frees *keys, also on failure. */
struct error *report_read_group_keys(struct query *query, const char *by, char ***keys);
