/*
 * Joins deferred user stacks to their samples. A sample that waits holds back what follows it, so
 * that it keeps its place and with that its thread's name and mappings. One that waits long is
 * parked, and goes on as a straggler: with its stack, or without before its thread changes.
 */
#pragma once

#include "agent/pipeline/item.h"

#define DEFERRED_HOLD_NS (250 * NS_PER_MS)
#define DEFERRED_PARK_NS (60 * NS_PER_SECOND)

enum {
	DEFERRED_HOLD_BYTES = 4 << 20,
	DEFERRED_PARK_BYTES = 4 << 20,
};

typedef struct deferred Deferred;

Deferred *deferred_new(const EventTable *events, struct sink next);
void deferred_free(Deferred *deferred);

/* The stage's struct sink function. */
struct error *deferred_take(void *stage, const struct item *item);

/* No more records will come from before time. Lowers time to just before what is still held. */
struct error *deferred_advance(Deferred *deferred, uint64_t *time);

/* Passes on everything, with the stacks that have come. */
struct error *deferred_finish(Deferred *deferred);

static inline bool sample_awaits_stack(const struct sample *sample)
{
	size_t depth = sample_depth(sample);
	return depth >= 2 && sample_entry(sample, depth - 2) == CONTEXT_USER_DEFERRED;
}
