/*
 * Opens stored runs that share one dictionary: a segment, or some chunks from packs. The chunks are
 * decoded in memory just as compaction would do it, so both give the same answers. A dictionary
 * and blocks may come from the decode cache, so nobody may change them.
 */
#pragma once

#include "collector/query/exec/filter.h"
#include "collector/query/exec/idle_classifier.h"
#include "collector/query/exec/symbolizer.h"
#include "collector/query/plan.h"
#include "collector/segment/segment.h"

typedef struct run_set {
	struct dictionary *dictionary; /* NULL if nobody needs it */
	FrameNames *names;             /* after run_set_symbolize() */
	IdleClassifier
		*idle_classifier; /* NULL unless run_set_classify_idle() has found the idle task */
	ObjectFile *file;         /* of a segment */
	GPtrArray *blocks;        /* for each chunk, its block, or NULL if it is damaged */
	const struct decoded *shared; /* what owns the dictionary and the blocks, or NULL */
	Budget *budget;
	size_t charged;
} RunSet;

struct error *run_set_open_segment(Objects *objects, Budget *budget,
				   const struct plan_object *segment, bool with_dictionary,
				   struct segment_reader *reader, struct run_set **set);

/*
 * Decodes chunks whole, for the caller alone. A damaged chunk is an error if damaged is NULL.
 * Otherwise it goes to damage_table_add().
 */
struct error *run_set_open_chunks(Objects *objects, Budget *budget, const struct plan_run *runs,
				  size_t count, GHashTable *damaged, struct run_set **set);

/*
 * Divides the plan's runs in packs into batches, each a GArray of struct plan_run. Chunks that
 * another query has decoded together stay together, and come first. The caller frees the result.
 */
GPtrArray *run_set_batch_chunks(const struct query_plan *plan);

/* Opens such a batch through the decode cache. Its blocks lack what only rebuilding needs. */
struct error *run_set_share_chunks(Objects *objects, Budget *budget, const GArray *batch,
				   GHashTable *damaged, struct run_set **set);

void run_set_free(struct run_set *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunSet, run_set_free)

/* Prepares to name the frames of the set's dictionary. It does nothing if symbolizer is NULL. */
struct error *run_set_symbolize(struct run_set *set, Symbolizer *symbolizer);

/* Call this right after opening. It reads a segment's dictionary only if it has the idle task. */
struct error *run_set_classify_idle(struct run_set *set, Symbols *symbols,
				    struct segment_reader *reader);

struct block_bounds run_set_bounds(const struct run_set *set, const struct plan_stream *stream);

/* Maps the name of each damaged object to the reason. */
GHashTable *damage_table_new(void);

/* Takes an ERROR_DAMAGED into the table, and returns any other error. */
struct error *damage_table_add(GHashTable *damaged, const struct plan_object *object,
			       struct error *err);

struct filter_input run_set_filter_input(const struct run_set *set,
					 const struct plan_stream *stream);
