/*
 * A thread that empties the rings into bounded memory whenever one fills up. It waits for nothing
 * else, and allocates nothing for a record.
 */
#pragma once

#include "agent/capture/ring.h"

/* Records of one counter that found the queue full. */
struct dropped {
	uint64_t id;
	uint64_t count;
	uint32_t cpu;
};

/* Borrowed until drain_give_back() or the next drain_take(). */
struct batch {
	struct span records; /* those of each ring in its order, ring after ring, again and again */
	GHashTable *dropped; /* a set of struct dropped */
	/* Where the first runs end, in each of which times do not fall. More records may follow. */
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

/* From now on, samples of the counters that events lists come without their stacks' empty room. */
struct error *drain_learn_events(Drain *drain, const EventTable *events);

/*
 * Readable while records wait that the thread has drained. After a batch that held records it waits
 * for a large one, so the reader must then come back within a time of its own.
 */
int drain_ready_fd(const Drain *drain);

/* A number that stays the same between two calls only if the ring had room all the time. */
uint64_t drain_count_fills(Drain *drain, unsigned ring_index);

/* Empties the rings once more, and hands over all that waits. */
struct batch drain_take(Drain *drain);

/* Ends the batch. The next then uses the same memory, unless records have come meanwhile. */
void drain_give_back(Drain *drain);
