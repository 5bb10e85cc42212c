/*
 * Tracks orphans: stored objects that the catalog does not list, as after a crash between a write
 * and its commit. Their table is called strays.
 */
#pragma once

#include "collector/catalog/catalog.h"

/*
 * Call it in the transaction that first refers to an object. It is queued: the transaction fails,
 * at its commit at the latest, if a sweep has marked the object for deletion.
 */
struct error *catalog_check_not_swept(Transaction *transaction, const char *name);

/* Removes from names, whose keys are strings, all that the catalog lists or has retired. */
struct error *catalog_subtract_known_objects(Transaction *transaction, GHashTable *names);

struct sweep_times {
	int64_t now_ns;
	int64_t mark_until_ns;    /* orphans first seen up to then are marked for deletion */
	int64_t forget_before_ns; /* marks of orphans last seen before then are dropped */
};

/*
 * Records the orphans that a sweep has found, forgets those of earlier sweeps, and appends to
 * marked the names that may be deleted after the commit. It needs a TRANSACTION_WRITE.
 */
struct error *catalog_mark_orphans(Transaction *transaction, const GList *names,
				   const struct sweep_times *times, GPtrArray *marked);

struct error *catalog_has_marked_orphan(Transaction *transaction, bool *found);
struct error *catalog_clear_orphans(Transaction *transaction);
