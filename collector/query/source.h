/*
 * Stored runs that share a dictionary, ready to be read: a segment, or chunks from packs that are
 * taken apart in memory just as compaction would do it. So both give the same answers.
 */
#pragma once

#include "collector/query/idling.h"
#include "collector/query/places.h"
#include "collector/query/plan.h"
#include "collector/segment/segment.h"

typedef struct run_source {
	struct dictionary *dictionary; /* NULL if nobody needs it */
	FrameNames *names;             /* NULL without places */
	Idling *idling;    /* NULL unless run_source_find_idling() has found the idle task */
	ObjectFile *file;  /* of a segment */
	GPtrArray *blocks; /* for each chunk, its block, or NULL if it is damaged */
	Budget *budget;
	size_t charged;
} RunSource;

struct source_options {
	Objects *objects;
	Budget *budget;
	Places *places; /* or NULL */
	bool with_dictionary;
	/* Takes err, an ERROR_DAMAGED of one chunk, and may return it to end the work. */
	struct error *(*damaged)(void *context, const struct plan_object *object,
				 struct error *err);
	void *context;
};

struct error *run_source_open_segment(const struct source_options *options,
				      const struct plan_object *object,
				      struct segment_reader *reader, struct run_source **source);
struct error *run_source_open_chunks(const struct source_options *options,
				     const struct plan_run *runs, size_t count,
				     struct run_source **source);
void run_source_free(struct run_source *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunSource, run_source_free)

/* For a source that has just been opened. It reads a segment's dictionary only if that may help. */
struct error *run_source_find_idling(struct run_source *source, Symbols *symbols,
				     struct segment_reader *reader);

struct block_bounds run_source_bounds(const struct run_source *source,
				      const struct plan_stream *stream);
