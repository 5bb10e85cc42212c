/* Sorts any number of entries by time in bounded memory, with a stable external merge sort. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

/* The bytes last for the call. */
typedef struct error *entry_visitor(void *context, uint64_t time, struct span bytes);

/* Zero means the default. */
struct sorter_options {
	const char *directory; /* for what does not fit in memory; outlives the sorter */
	size_t batch_bytes;    /* sorted in memory at a time */
	unsigned fan_in;       /* runs merged at a time */
};

typedef struct sorter Sorter;

Sorter *sorter_new(const struct sorter_options *options);
void sorter_free(Sorter *sorter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sorter, sorter_free)

struct error *sorter_add(Sorter *sorter, uint64_t time, struct span bytes);

/* Visits all entries in order. Nothing may be added afterwards. */
struct error *sorter_drain(Sorter *sorter, entry_visitor *visit, void *context);
