/*
 * Keeps the start of a wait the same in all its pieces. Each chunk has its own map to fleet time,
 * so a piece's new time less its elapsed time would differ a little from the next one's.
 */
#pragma once

#include "shared/perf/wait.h"

/* A table of the waits that go on, for g_hash_table_unref(). */
GHashTable *open_waits_table_new(void);
size_t open_waits_memory(GHashTable *waits);

/* Takes each sample with details in order of time, and gives the elapsed time to write. */
uint64_t open_waits_follow(GHashTable *waits, const struct sample *sample, uint32_t tid,
			   uint64_t time_ns);
