/*
 * A lease is a process's row in a shared catalog, which a thread renews. It tells other collectors
 * that the process lives, and which objects it may still be reading. Thread-safe.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "shared/units.h"

/* Work that a lease has claimed falls to others once it has not been renewed for this long. */
#define LEASE_SILENCE_NS (10 * NS_PER_SECOND)

typedef struct lease Lease;

/*
 * path, which may be NULL, is a file that this process alone uses. It names the lease, so that the
 * next process can end it at once if this one is killed.
 */
struct error *lease_take(Catalog *catalog, const char *path, Lease **lease);
void lease_free(Lease *lease);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lease, lease_free)

int64_t lease_id(const Lease *lease);

/* Renews it now, without waiting for the thread. */
struct error *lease_renew(Lease *lease);

/* No collector deletes an object that the catalog lists at any moment between these two. */
int64_t lease_begin_reading(Lease *lease);
void lease_end_reading(Lease *lease, int64_t epoch);
