/*
 * Works out when a thread lived with all its waits recorded. In that time it ran whenever it did
 * not wait. A thread is taken to live from one sign of it to the next, if both are in one chunk or
 * in two that follow each other, and if neither chunk has lost records.
 */
#pragma once

#include "collector/query/plan.h"

/* What one chunk of a stream with waits shows of one thread. Times are fleet time. */
struct sighting {
	int64_t stream;
	struct time_map chunk;
	int64_t first_ns, last_ns; /* its first and last sign */
	/* Before this the chunk may lack waits, unless the chunk before it is there. */
	int64_t complete_ns;
	bool lossy;
};

/* The thread's FORK or EXIT. */
struct life_event {
	int64_t time_ns;
	bool exits;
};

struct thread_life {
	GArray *sightings, *events; /* in any order */
};

/* The end is not included, and the range may be empty. */
typedef void range_handler(void *context, int64_t start_ns, int64_t end_ns);

/* The last two get exceptions to what the first gets. Ranges may overlap. */
struct life_handlers {
	range_handler *alive, *lossy, *absent;
	void *context;
};

void thread_life_list(struct thread_life *life, const struct life_handlers *handlers);

typedef void life_event_handler(void *context, uint32_t pid, uint32_t tid, struct life_event event);

/* Where a chunk's parts start in its block. */
struct chunk_position {
	uint32_t index, sample, sideband;
	size_t records;
};

void chunk_position_advance(struct chunk_position *position, const struct block *block);

bool chunk_is_lossy(const struct block *block, const struct chunk_position *position);

/* A block without its records has none. */
struct error *chunk_list_life_events(const struct block *block,
				     const struct chunk_position *position,
				     life_event_handler *take, void *context);
