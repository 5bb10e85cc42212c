/* Writes one segment for a compaction job, from runs of packs or of other segments. */
#pragma once

#include "collector/catalog/objects.h"
#include "collector/segment/dictionary.h"
#include "collector/store/compaction_slots.h"

/* What the segments of one job share. */
struct build_context {
	Store *store;
	JobSlot *slot;
	GArray *sources;
	size_t memory; /* that the job holds besides a builder */

	Reservation reservation;
	uint64_t written_bytes; /* of the segments so far */

	const struct stored_object *reading; /* the source to blame for an error, or NULL */
};

/* A segment that is not in the catalog yet. */
struct new_segment {
	struct stored_object object;
	GArray *runs;
	struct dictionary *modules; /* of its dictionary, only the ids of the modules */
};

/* The array frees what its elements hold. */
GArray *new_segments_new(void);

/* Consecutive struct stored_run of a job, in the order of the new file. */
struct run_range {
	const struct stored_run *first;
	unsigned count;
};

/* Whether next can be in one run with the run before it. */
bool run_continues(const struct stored_run *run, const struct stored_run *next);

typedef struct segment_builder SegmentBuilder;

SegmentBuilder *segment_builder_new(struct build_context *context);
void segment_builder_free(SegmentBuilder *builder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SegmentBuilder, segment_builder_free)

/*
 * For sources that are segments, first of all: takes the dictionaries of the first *count, or
 * lowers *count to as many as there is room for. If the runs are only a part of a source's, it
 * takes only what they refer to.
 */
struct error *segment_builder_absorb(SegmentBuilder *builder, struct run_range runs, bool is_part,
				     unsigned *count);

size_t segment_builder_dictionary_memory(const SegmentBuilder *builder);

/* Writes the runs as an object, and appends it to segments even if that fails. */
struct error *segment_builder_write(SegmentBuilder *builder, struct run_range runs, uint32_t shard,
				    GArray *segments);
