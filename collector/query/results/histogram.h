/* Counts how the periods of a selection's samples are spread. A wait counts once, and whole. */
#pragma once

#include "collector/query/exec/query.h"

enum {
	HISTOGRAM_QUANTILES = 4
};

/* In the order of a row's quantiles. */
extern const char *const histogram_quantile_names[HISTOGRAM_QUANTILES];

struct histogram_bucket {
	uint64_t min_period, max_period; /* the second is not included */
	uint64_t count, sum;
	uint32_t group;
};

struct histogram_row {
	uint32_t group;
	uint32_t first_bucket, bucket_count; /* none is empty */
	uint64_t count, sum, min, max;
	uint64_t quantiles[HISTOGRAM_QUANTILES];
};

typedef struct histogram {
	struct query *query;
	char **keys; /* may be empty */
	struct histogram_row all;
	GArray *rows;     /* by sum, descending, then by their keys; none without keys */
	size_t row_count; /* before the limit */
	GArray *buckets;
} Histogram;

/* by may be NULL. Limit 0 keeps all rows. Takes query, also on failure. */
struct error *histogram_make(struct query *query, const char *by, size_t limit,
			     struct histogram **histogram);
void histogram_free(struct histogram *histogram);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Histogram, histogram_free)

static inline const struct histogram_row *histogram_row_at(const struct histogram *histogram,
							   size_t index)
{
	return &g_array_index(histogram->rows, struct histogram_row, index);
}

static inline const struct histogram_bucket *histogram_bucket_at(const struct histogram *histogram,
								 size_t index)
{
	return &g_array_index(histogram->buckets, struct histogram_bucket, index);
}
