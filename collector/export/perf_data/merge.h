/* Merges the records of all selected streams by fleet time. Every pass gives the same records. */
#pragma once

#include "collector/export/perf_data/pass_cache.h"
#include "collector/export/perf_data/translator.h"

typedef struct merge Merge;

/* One merge at a time may use the prescan, which outlives it. */
Merge *merge_new(Prescan *prescan, const struct translator_options *options);
void merge_free(Merge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Merge, merge_free)

/* Appends the next round of records and its FINISHED_ROUND, or nothing after the last. */
struct error *merge_next(Merge *merge, GByteArray *out);

/*
 * Makes a whole pass to learn the size of its records and their summary. The records go into cache,
 * and are charged to the query, unless the cache overflows.
 */
struct error *merge_measure(Prescan *prescan, const struct translator_options *options,
			    PassCache *cache, uint64_t *size, struct sample_summary *summary);
