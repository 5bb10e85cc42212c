/*
 * Readers pin the objects that they use. An object that is retired, which means removed from the
 * catalog, is deleted only when its last pin goes.
 */
#pragma once

#include "collector/objects/objects.h"
#include "collector/store/budget.h"
#include "collector/store/lease.h"

/* The pins of a whole collector. Thread-safe. With a lease, other collectors heed them too. */
typedef struct pin_table PinTable;

PinTable *pin_table_new(Objects *objects, Lease *lease);
void pin_table_free(PinTable *table);

/* Deletes an object that a commit has taken out of the catalog: now, or with its last pin. */
void pin_table_retire(PinTable *table, const char *name, uint64_t size);

/* Between these two, no reader learns a name or adds a pin. */
void pin_table_pause_lookups(PinTable *table);
void pin_table_resume_lookups(PinTable *table);

bool pin_table_is_pinned(PinTable *table, const char *name);

/* The size of the retired objects that are still pinned. */
uint64_t pin_table_retired_bytes(PinTable *table);

/*
 * Deletes retired objects despite their pins, the longest retired first, until bytes are freed.
 * Their readers go on with a copy in memory if pool has room for it, and otherwise fail when they
 * reach the object. Without a copy, an object stays for a grace period, in which most queries end.
 * One thread at a time may call this.
 */
void pin_table_reclaim(PinTable *table, uint64_t bytes, struct memory_pool *pool);

/* The object store through which readers open what they have pinned. It has only open_file. */
Objects *pin_table_objects(PinTable *table);

/* How many objects have ever been retired while they were pinned. */
int64_t pin_table_retirements(PinTable *table);

/* Whether any of those that pin_table_retirements() had counted by then is still pinned. */
bool pin_table_holds_retired(PinTable *table, int64_t retirements);

/* The pins of one reader. */
typedef struct pins Pins;

/* Until pins_end_lookup() nothing is deleted: the reader learns names, and pins them. */
Pins *pins_begin_lookup(PinTable *table);
void pins_add(Pins *pins, const char *name);
void pins_end_lookup(Pins *pins);

void pins_free(Pins *pins);
