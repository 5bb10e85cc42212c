/* The memory that records pass through: every CPU's rings, the drain's queue and the merge. */
#pragma once

#include "agent/capture/drain.h"
#include "agent/capture/merge.h"

typedef struct buffers {
	GArray *rings;     /* struct ring, for each CPU that is present */
	GArray *doorbells; /* the same, or none where locked memory is short */
	Drain *drain;
	Merge *merge;
} Buffers;

/* pages is each ring's size; with 0 it suits the rate and what this user may lock. */
struct error *buffers_open(size_t pages, bool unbounded_rate, Buffers **buffers);
void buffers_free(Buffers *buffers);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Buffers, buffers_free)
