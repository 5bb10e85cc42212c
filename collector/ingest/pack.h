/*
 * Writes a batch of uploads as one object, a pack. A pack is a skippable LZ4 frame with a signature
 * and a version, and then the chunk files as they came. The catalog's runs say where each lies.
 */
#pragma once

#include "collector/ingest/check.h"
#include "collector/store/store.h"

typedef struct pack {
	Reservation reservation;
	char *name; /* NULL if the batch has only tombstones, or no room was found */
	uint64_t size;
} Pack;

void pack_clear(Pack *pack);

/*
 * Makes the uploads' files durable, and sets each one's position. It waits for disk space until
 * deadline_us on the monotonic clock. After a failure too, a pack with a name may exist.
 */
struct error *pack_write(Store *store, Objects *objects, GPtrArray *uploads, int64_t deadline_us,
			 Pack *pack);
