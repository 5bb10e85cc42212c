/*
 * Keeps the rollup files up to date, on a thread of its own: it rolls up new segments, merges the
 * files, and redoes the days that have gone stale. Thread-safe.
 */
#pragma once

#include "collector/query/context.h"
#include "shared/error.h"

typedef struct rollups Rollups;

/* Starts the thread. */
Rollups *rollups_new(struct query_context context);

/* Lets no further job begin. store_stop() interrupts the one that is running. */
void rollups_stop(Rollups *rollups);
void rollups_free(Rollups *rollups);

/* Does all that work now, however little it gains. */
struct error *rollups_update(Rollups *rollups);
