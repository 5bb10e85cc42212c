/*
 * Keeps sorted runs of records until a merge has read them: compressed in small blocks, in memory
 * while that has room, and else in a scratch file. If neither has room, or the store takes the file
 * back, a run ends early and its writer has to make the rest again.
 */
#pragma once

#include "collector/store/store.h"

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

/* Adds records in normal form to the run being written. False once it takes no more. */
bool spill_write(Spill *spill, struct span records);

/* Ends that run. If it got any records, it has a block. in_memory keeps it out of the file. */
struct error *spill_finish(Spill *spill, struct spill_run *run, bool in_memory);

/* The next block's records, for the caller to free. NULL at the end, which may come at any time. */
uint8_t *spill_read(Spill *spill, struct spill_run *run, uint32_t *size);

void spill_run_clear(Spill *spill, struct spill_run *run);
