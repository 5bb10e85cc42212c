/*
 * The kernel's ring buffer of one CPU. It belongs to an idle event on the agent itself, so it
 * outlives any counter that writes to it, and never reports POLLHUP.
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
	RING_RECORDS,  /* readable when it is a quarter full */
	RING_STACKS,   /* the same, but one of 8 MiB when it is half full */
	RING_DOORBELL, /* readable after every record; overwritten, and never read */
};

/* An array of struct ring, one for each of cpus. pages is a power of two. */
struct error *rings_open(const GArray *cpus, size_t pages, enum ring_kind kind, GArray **rings);

/* How many bytes of whole records wait. */
size_t ring_waiting(const struct ring *ring);

/* The ring's memory from offset bytes into what waits, up to where it wraps. */
static inline struct span ring_ahead(const struct ring *ring, size_t offset)
{
	size_t start = (ring->page->data_tail + offset) & (ring->size - 1);
	return (struct span){ ring->data + start, ring->size - start };
}

/* Copies size bytes, from offset bytes into what waits. */
void ring_copy(const struct ring *ring, size_t offset, void *out, size_t size);

/* Gives the first size bytes back to the kernel. */
void ring_release(struct ring *ring, size_t size);

/*
 * Makes the kernel write the LOST record that it owes, by giving it a record to write: a COMM of no
 * known counter. Does nothing where the agent may not run on the ring's CPU.
 */
void ring_provoke_lost(const struct ring *ring);
