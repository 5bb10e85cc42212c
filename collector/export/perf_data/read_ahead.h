/* Opens a merge's next chunk on a thread of its own, while the merge translates those before it. */
#pragma once

#include "collector/export/perf_data/chunk_cursor.h"

/* All zero is idle. */
typedef struct read_ahead {
	Prescan *prescan;
	uint32_t chunk;
	GThread *thread;
	ChunkCursor *cursor;
} ReadAhead;

/* It must be idle. */
void read_ahead_start(ReadAhead *ahead, Prescan *prescan, uint32_t chunk);

/* As chunk_cursor_open(). If it was started, then it was for this chunk. */
struct error *read_ahead_take(ReadAhead *ahead, Prescan *prescan, uint32_t chunk,
			      ChunkCursor **opened);

void read_ahead_clear(ReadAhead *ahead);
