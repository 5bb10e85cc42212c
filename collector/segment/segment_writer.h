/* Writes a segment to a file, run by run. Only its dictionary and one run's sums stay in memory. */
#pragma once

#include "collector/segment/segment.h"

enum {
	RUN_SAMPLES_MAX = 1 << 19,
	RUN_CHUNKS_MAX = 4096,
};

typedef struct segment_writer SegmentWriter;

/* fd is an empty file. It and dictionary outlive the writer. */
SegmentWriter *segment_writer_new(int fd, const struct dictionary *dictionary);
SegmentWriter *segment_writer_new_for_sums(int fd, const struct dictionary *dictionary);
void segment_writer_free(SegmentWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SegmentWriter, segment_writer_free)

/* handler gets the file's new size before each write, and may refuse it. */
typedef struct error *segment_growth_handler(void *context, uint64_t size);
void segment_writer_on_growth(SegmentWriter *writer, segment_growth_handler *handler,
			      void *context);

/* What its sums and buffers take, without the dictionary. */
size_t segment_writer_memory(const SegmentWriter *writer);

/* The block to add the run's next chunks to. Call segment_writer_added() after each addition. */
struct block *segment_writer_block(SegmentWriter *writer);
struct error *segment_writer_added(SegmentWriter *writer);

/* Adds the sums of a time within one hour to the run of a sums segment. */
struct error *segment_writer_add_piece(SegmentWriter *writer, Rollup *sums, int64_t start_ns,
				       int64_t end_ns);

/* Whether the run is long enough, so that its rollup stays quick to read and small in memory. */
bool segment_writer_run_is_full(const SegmentWriter *writer);

/* Tells where the run's index lies. */
struct error *segment_writer_end_run(SegmentWriter *writer, uint64_t *position, uint64_t *size);

/* Call it before a run whose stream is in another cohort than the one before. */
void segment_writer_end_fleet_rollup(SegmentWriter *writer);

/* Writes the dictionary, and tells the file's size and how many samples it holds. */
struct error *segment_writer_finish(SegmentWriter *writer, uint64_t *size, uint64_t *samples);
