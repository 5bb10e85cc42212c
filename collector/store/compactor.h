/* Runs compaction jobs on a thread for each core. Thread-safe. */
#pragma once

#include "collector/store/store.h"

typedef struct compactor Compactor;

/* Its threads wait for the first round. */
Compactor *compactor_new(Store *store);

/* Call it once store->stopping is set. */
void compactor_stop(Compactor *compactor);
void compactor_free(Compactor *compactor);

/* Looks for a batch of packs. */
void compactor_wake(Compactor *compactor);

/* Looks for any work, such as what other collectors have left, or what has failed before. */
void compactor_start_round(Compactor *compactor);

/* Compacts all packs at once, and interrupts long merges. */
void compactor_hurry(Compactor *compactor);

/*
 * Returns once all that is stored now is compacted, with the merges that gain little, and no job
 * has any of it. *chunks counts those that left packs meanwhile.
 */
struct error *compactor_run_all(Compactor *compactor, uint64_t *chunks);
