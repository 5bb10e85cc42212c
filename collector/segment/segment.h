/*
 * Reads a segment's file; docs/internals/storage.md has the layout. After its header come runs,
 * each as blocks, rollup rows and an index, and between them the rows and indexes of fleet rollups.
 * Then follow the list of fleet rollups, the dictionary that all share, and the sizes of those two.
 */
#pragma once

#include "collector/objects/objects.h"
#include "collector/segment/rollup.h"

#define SEGMENT_MAGIC "PFLTSEGM"
/* Its own, so that a reader that knows no pieces refuses a sums segment. */
#define SUMS_SEGMENT_MAGIC "PFLTSUMS"
#define ROLLUP_FILE_MAGIC "PFLTROLL"

enum {
	SEGMENT_VERSION = 1,
	SEGMENT_HEADER_SIZE = 12
};

/* A block's time range and its bytes in the file. Positions count from the start of the file. */
struct block_extent {
	int64_t start_ns, end_ns;
	uint64_t position;
	uint32_t columns_size, records_size;
};

extern const struct field block_extent_fields[];

/*
 * In a sums segment an extent may be a piece in place of a block: the sums of the run within one
 * hour. Its position and columns_size are those of an index that has rows and no blocks.
 */
static inline bool extent_is_piece(const struct block_extent *extent)
{
	return extent->records_size == 0;
}

/*
 * One rollup over consecutive runs of different hosts that are in one cohort. Its
 * index, which has no blocks, follows the last of them.
 */
struct fleet_rollup {
	uint64_t first_run; /* the position of its index */
	uint64_t position;
	uint32_t size, runs;
};

extern const struct field fleet_rollup_fields[];

/* A run's table of contents, to which its row in the catalog points. */
typedef struct run_index {
	GArray *blocks;                    /* struct block_extent */
	GArray *groups;                    /* struct rollup_group */
	GArray *sideband_sums;             /* struct sideband_sum */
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
	bool is_folded; /* the latest header that was read is that of sums or rollups */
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
struct error *segment_read_fleet_rollups(struct segment_reader *reader, GArray *fleet_rollups);
struct error *segment_read_index(struct segment_reader *reader, uint64_t position, uint64_t size,
				 const struct block_bounds *bounds, struct run_index *index);
struct error *segment_read_rows(struct segment_reader *reader, const struct run_index *index,
				const struct block_bounds *bounds, GArray *rows);
struct error *segment_read_block(struct segment_reader *reader, const struct block_extent *extent,
				 unsigned parts, const struct block_bounds *bounds,
				 struct block *block);

/* Adds BLOCK_RECORDS to a block that was read without. */
struct error *segment_read_records(struct segment_reader *reader, const struct block_extent *extent,
				   const struct block_bounds *bounds, struct block *block);

/*
 * The content is valid until the reader's next read. The list is the section before the dictionary.
 */
struct error *segment_read_section(struct segment_reader *reader, uint64_t position, uint64_t size,
				   struct cursor *content);
struct error *segment_read_list(struct segment_reader *reader, struct cursor *content);

/* Reads bytes of a stored object into out; a file that is too short is damaged. */
struct error *segment_read_bytes(ObjectFile *file, uint64_t position, uint64_t size,
				 GByteArray *out);
