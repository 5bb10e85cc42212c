/*
 * Merges more hosts than memory holds a chunk of. It is an external sort: each part of the download
 * is translated alone into a sorted run, shortly before it is due, and the runs are merged by time.
 * The records do not depend on how much room the runs get.
 */
#pragma once

#include "collector/export/perf_data/translator.h"

typedef struct wide_merge WideMerge;

/* The prescan outlives it. *made is set on failure too. */
struct error *wide_merge_new(Prescan *prescan, const struct translator_options *options,
			     WideMerge **made);
void wide_merge_free(WideMerge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WideMerge, wide_merge_free)

/* Learns the size of all records and their summary, without sorting them. */
struct error *wide_merge_measure(WideMerge *merge, uint64_t *size, struct sample_summary *summary);

/* Appends the next round of records and its FINISHED_ROUND, or nothing after the last. */
struct error *wide_merge_next(WideMerge *merge, GByteArray *out);
