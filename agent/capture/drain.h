/*
 * Runs the drain thread, which copies the rings into a bounded queue whenever one reaches its
 * watermark. It waits for nothing else, and allocates nothing for a record.
 */
#pragma once

#include "agent/capture/ring.h"

/* Counts the samples of one counter that were dropped because the queue was full. */
struct dropped_samples {
	uint64_t id;
	uint64_t count;
	uint32_t cpu;
};

/* Borrowed until drain_give_back() or the next drain_take(). */
struct drain_batch {
	struct span records; /* each pass appends ring after ring, each in its own order */
	GHashTable *dropped; /* a set of struct dropped_samples */
	/* The ends of the first runs, each of which is in time order. More records may follow. */
	const size_t *run_ends;
	size_t run_count;
};

typedef struct drain Drain;

/*
 * rings outlives the drain. At most capacity bytes wait while one batch of that size is out.
 * A busy reader is woken once large_batch bytes wait.
 */
struct error *drain_start(GArray *rings, size_t capacity, size_t large_batch, Drain **drain);
void drain_free(Drain *drain);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Drain, drain_free)

/* From now on, the stack copies in samples of these events are trimmed to their used size. */
struct error *drain_learn_events(Drain *drain, const EventTable *events);

/* Adds 1 to *passes now, and whenever the rings are emptied while the queue is short. */
void drain_count_passes(Drain *drain, uint32_t *passes);

/*
 * Readable while drained records wait. After a batch that held records, it becomes readable only
 * for a large batch, so the reader must then also use a timer.
 */
int drain_ready_fd(const Drain *drain);

/* Counts how often the ring was seen full. It may have lost records only if this has changed. */
uint64_t drain_count_fills(Drain *drain, unsigned ring_index);

/* Drains the rings once more, and hands over all records in the queue. */
struct drain_batch drain_take(Drain *drain);

/* Ends the batch. The next then uses the same memory, unless records have come meanwhile. */
void drain_give_back(Drain *drain);
