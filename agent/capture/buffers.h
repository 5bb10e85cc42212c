/*
 * Sizes and opens the buffers that records pass through: every CPU's rings, the drain's queue and
 * the merge.
 */
#pragma once

#include "agent/capture/drain.h"
#include "agent/capture/merge.h"
#include "agent/capture/walk_outputs.h"

typedef struct buffers {
	GArray *rings;             /* struct ring, for each CPU that is present */
	GArray *wakeup_rings;      /* the same; empty if locked memory is short */
	WalkOutputs *walk_outputs; /* NULL until a plan has stacks walked in the kernel */
	Drain *drain;
	Merge *merge;
} Buffers;

/* pages is each ring's size; with 0 it suits the plan's events and what this user may lock. */
struct error *buffers_open(size_t pages, const GPtrArray *plan, Buffers **buffers);

static inline size_t buffers_ring_size(const Buffers *buffers)
{
	return g_array_index(buffers->rings, struct ring, 0).size;
}

/* A plan whose samples are too large for these rings gets smaller copies of stacks, or is refused.
 */
struct error *buffers_fit_plan(const Buffers *buffers, bool may_shrink, GPtrArray *plan);

/* Rings keep their size over a reload. Warns if the new plan would have got larger ones. */
void buffers_warn_if_small(const Buffers *buffers, const GPtrArray *before, const GPtrArray *plan);

void buffers_free(Buffers *buffers);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Buffers, buffers_free)

/* Drops the records from before time. */
void buffers_skip(Buffers *buffers, uint64_t time);
