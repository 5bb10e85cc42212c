/*
 * Keeps sorted runs of records until a merge has read them: compressed in small blocks, in memory
 * while that has room, and else in a scratch file. If neither has room, or the store takes the file
 * back, a run ends early and its writer has to make the rest again.
 */
#pragma once

#include "collector/store/store.h"
#include "shared/bytes.h"

typedef struct spill Spill;

/* At most so many runs are being read, and are kept, at the same time. */
Spill *spill_new(Store *store, Budget *budget, uint32_t read_runs, uint32_t kept_runs);
void spill_free(Spill *spill);

struct spill_block {
	int64_t time; /* of its first record */
	uint32_t size, compressed_size;
};

/* All zero is empty. */
struct spill_run {
	/* The block to read. Without a size, it marks the end, and has the time of what is left. */
	struct spill_block next;
	bool is_cut;     /* records are left after the end */
	uint8_t *memory; /* each block's bytes, followed by the next struct spill_block */
	uint64_t *pages; /* or the same in the scratch file */
	size_t size, offset;
};

/* A run that is being written. Each thread may have one. */
typedef struct spill_writer {
	const Spill *spill;
	GByteArray *written; /* the finished blocks, each after its header */
	GByteArray *block;
	bool is_cut;
} SpillWriter;

SpillWriter spill_writer_new(const Spill *spill);
void spill_writer_clear(SpillWriter *writer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SpillWriter, spill_writer_clear)

/* Adds records in normal form. False once the run takes no more. */
bool spill_write(SpillWriter *writer, struct span records);

/*
 * Stores the run. If it got any records, it has a block. in_memory keeps it out of the file. This
 * and the functions below are for one thread at a time.
 */
struct error *spill_finish(Spill *spill, SpillWriter *writer, bool in_memory,
			   struct spill_run *run);

/* The next block's records, for the caller to free. NULL at the end, which may come at any time. */
uint8_t *spill_read(Spill *spill, struct spill_run *run, uint32_t *size);

void spill_run_clear(Spill *spill, struct spill_run *run);
