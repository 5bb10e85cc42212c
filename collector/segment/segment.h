/*
 * A segment's file; docs/storage.md has the layout. After its header come runs, each as blocks,
 * rollup rows and an index, and here and there a bundle's rows and index. Then the list of bundles,
 * the dictionary that all share, and the sizes of those two.
 */
#pragma once

#include "collector/segment/rollup.h"
#include "collector/store/objects.h"

#define SEGMENT_MAGIC "PFLTSEGM"

enum {
	SEGMENT_VERSION = 1,
	SEGMENT_HEADER_SIZE = 12
};

/* Positions count from the start of the file. */
struct block_place {
	int64_t start_ns, end_ns;
	uint64_t position;
	uint32_t columns_size, records_size;
};

extern const struct field block_place_fields[];

/*
 * Runs of different hosts that have the same labels and events, with one rollup for them all. Its
 * index, which has no blocks, follows the last of them.
 */
struct bundle {
	uint64_t first_run; /* the position of its index */
	uint64_t position;
	uint32_t size, runs;
};

extern const struct field bundle_fields[];

/* What the catalog's row of a run points to. */
typedef struct run_index {
	GArray *blocks;                    /* struct block_place */
	GArray *groups;                    /* struct rollup_group */
	GArray *note_sums;                 /* struct note_sum */
	uint64_t rows_position, rows_size; /* the size is 0 if the rollup has no rows */
} RunIndex;

struct run_index *run_index_new(void);
void run_index_free(struct run_index *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunIndex, run_index_free)

/* A file that is open for reading, with one thread's scratch space. */
typedef struct segment_reader {
	ObjectFile *file; /* borrowed, and set by the user */
	Codec *codec;
	GByteArray *section;
} SegmentReader;

struct segment_reader segment_reader_new(void);
void segment_reader_clear(struct segment_reader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SegmentReader, segment_reader_clear)

/* All of these give ERROR_DAMAGED for bytes that are not as they were written. */
struct error *segment_read_dictionary(struct segment_reader *reader,
				      struct dictionary **dictionary);
/* Leaves *dictionary alone unless it has this string. */
struct error *segment_read_dictionary_with(struct segment_reader *reader, const char *text,
					   struct dictionary **dictionary);
struct error *segment_read_bundles(struct segment_reader *reader, GArray *bundles);
struct error *segment_read_index(struct segment_reader *reader, uint64_t position, uint64_t size,
				 const struct block_bounds *bounds, struct run_index *index);
struct error *segment_read_rows(struct segment_reader *reader, const struct run_index *index,
				const struct block_bounds *bounds, GArray *rows);
struct error *segment_read_block(struct segment_reader *reader, const struct block_place *place,
				 unsigned parts, const struct block_bounds *bounds,
				 struct block *block);

/* Reads bytes of a stored object into out; a file that is too short is damaged. */
struct error *stored_bytes_read(ObjectFile *file, uint64_t position, uint64_t size,
				GByteArray *out);
