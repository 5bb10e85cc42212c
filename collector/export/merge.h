/* One pass over a survey's streams, in time order. Every pass gives the same records. */
#pragma once

#include "collector/export/stash.h"
#include "collector/export/translator.h"

typedef struct merge Merge;

/* One merge at a time may use the survey, which outlives it. */
Merge *merge_new(Survey *survey, const struct translator_options *options);
void merge_free(Merge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Merge, merge_free)

/* Appends the next round of records and its FINISHED_ROUND, or nothing after the last. */
struct error *merge_next(Merge *merge, GByteArray *out);

/*
 * Makes a whole pass to learn the size of its records and their summary. They go into stash, and
 * are charged to the survey, unless it overflows.
 */
struct error *merge_measure(Survey *survey, const struct translator_options *options, Stash *stash,
			    uint64_t *size, struct summary *summary);
