/* Merges the records of all selected streams by fleet time. Every pass gives the same records. */
#pragma once

#include "collector/export/perf_data/pass_cache.h"
#include "collector/export/perf_data/translator.h"

enum {
	ROUND_BYTES = 512 << 10
};

typedef struct merge Merge;

/* One merge at a time may use the prescan, which outlives it. */
Merge *merge_new(Prescan *prescan, const struct translator_options *options);

/*
 * Merges some chunks of one pid space, for a reader that knows nothing of it. Of chunks that reach
 * past from_ns or until_ns, only the records in between are taken. Rounds get no FINISHED_ROUND.
 */
struct merge_part {
	const uint32_t *chunks; /* in order of their starts */
	unsigned count;
	unsigned carried; /* the first so many began in an earlier part, and may be over */
	int64_t from_ns, until_ns;
};

Merge *merge_new_part(Prescan *prescan, const struct translator_options *options,
		      const struct merge_part *part);

/* Owned by the merge. */
Translator *merge_translator(const Merge *merge);

void merge_free(Merge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Merge, merge_free)

/* Appends the next round of records and its FINISHED_ROUND, or nothing after the last. */
struct error *merge_next(Merge *merge, GByteArray *out);
bool merge_is_done(const Merge *merge);

/* For passes that differ, which they do only under a focus, if symbols arrive between them. */
struct error *merge_error_changed(void);

/*
 * Makes a whole pass to learn the size of its records and their summary. The records go into cache,
 * and are charged to the query, unless the cache overflows.
 */
struct error *merge_measure(Prescan *prescan, const struct translator_options *options,
			    PassCache *cache, uint64_t *size, struct sample_summary *summary);
