/*
 * Maps and reads the kernel's ring buffer of one CPU. A dummy event on the agent itself owns the
 * ring, so it outlives any counter that writes to it, and never reports POLLHUP.
 */
#pragma once

#include "shared/perf/events.h"

struct ring {
	int cpu;
	int fd;
	struct perf_event_mmap_page *page;
	uint8_t *data;
	size_t size;
};

enum ring_kind {
	RING_RECORDS, /* readable when it is a quarter full */
	RING_STACKS,  /* the same, but one of 8 MiB when it is half full */
	RING_WAKEUP,  /* readable after every record; overwritten, and never read */
};

/* An array of struct ring, one for each of cpus. pages is a power of two. */
struct error *rings_open(const GArray *cpus, size_t pages, enum ring_kind kind, GArray **rings);

/* How many bytes of whole records wait. */
size_t ring_waiting(const struct ring *ring);

/* The ring's memory from offset bytes past the tail, up to where it wraps. */
static inline struct span ring_ahead(const struct ring *ring, size_t offset)
{
	size_t start = (ring->page->data_tail + offset) & (ring->size - 1);
	return (struct span){ ring->data + start, ring->size - start };
}

/* Copies size bytes, from offset bytes past the tail. */
void ring_copy(const struct ring *ring, size_t offset, void *out, size_t size);

/* Gives the first size bytes back to the kernel. */
void ring_release(struct ring *ring, size_t size);

/*
 * Makes the kernel write its pending LOST record, by causing another record: a COMM of no known
 * counter. Does nothing where the agent may not run on the ring's CPU.
 */
void ring_provoke_lost(const struct ring *ring);
