/* Sums the samples of one run by hour, and writes each hour as a piece of a sums segment. */
#pragma once

#include "collector/query/exec/idle_classifier.h"
#include "collector/segment/dictionary_copier.h"
#include "collector/segment/hour_parts.h"
#include "collector/segment/segment_writer.h"

typedef struct pieces Pieces;

Pieces *pieces_new(SegmentWriter *writer);
void pieces_free(Pieces *pieces);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pieces, pieces_free)

/* The block and its extras are from hour_parts_read_block(). classifier may be NULL. */
struct error *pieces_add_block(Pieces *pieces, DictionaryCopier *copier, IdleClassifier *classifier,
			       const struct block *block, const struct sample_extras *extras);

/* Adds a piece of another sums segment. It renumbers the stacks of rows. */
struct error *pieces_add_piece(Pieces *pieces, DictionaryCopier *copier,
			       const struct block_extent *extent, const struct run_index *index,
			       GArray *rows);

/* Writes the hours that are still open. Call it before the run ends. */
struct error *pieces_finish(Pieces *pieces);
