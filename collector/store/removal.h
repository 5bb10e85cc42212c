/*
 * Deletes a stream or a host at a user's request. Queries stop seeing the data at once, and
 * compaction then frees its space. Both give ERROR_NOT_FOUND if there is no such thing.
 */
#pragma once

#include "collector/store/store.h"

struct error *removal_delete_stream(Store *store, const char *name);

/*
 * Takes many short transactions, between which ingest goes on. After a failure each stream is
 * either whole or gone, and another call finishes the work. *streams counts those that are gone.
 */
struct error *removal_delete_host(Store *store, const char *name, uint64_t *streams);
