/* Keeps objects that have left the catalog for as long as somebody reads them. */
#pragma once

#include "collector/store/budget.h"
#include "collector/store/lease.h"
#include "collector/store/objects.h"

/* The pins of a whole collector. Thread-safe. With a lease, other collectors heed them too. */
typedef struct pin_board PinBoard;

PinBoard *pin_board_new(Objects *objects, Lease *lease);
void pin_board_free(PinBoard *board);

/* After the commit that took it out of the catalog: deletes it now, or with its last pin. */
void pin_board_retire(PinBoard *board, const char *name, uint64_t size);

/* Between these two, no reader learns a name or adds a pin. */
void pin_board_pause_lookups(PinBoard *board);
void pin_board_resume_lookups(PinBoard *board);

bool pin_board_is_pinned(PinBoard *board, const char *name);

/* Of the files of retired objects that are still being read. */
uint64_t pin_board_retired_bytes(PinBoard *board);

/*
 * Deletes so many bytes of those files, the longest retired first. Their readers go on with a copy
 * in memory while pool has room for it, and else fail if they come to the object. One that there is
 * no memory for stays for a moment first, in which most queries end. One thread at a time.
 */
void pin_board_reclaim(PinBoard *board, uint64_t bytes, struct memory_pool *pool);

/* Where readers open what they have pinned. It serves objects_open_file() alone. */
Objects *pin_board_objects(PinBoard *board);

/* How many objects were retired while pinned, and whether one of the first so many still is. */
int64_t pin_board_retirements(PinBoard *board);
bool pin_board_holds_retired(PinBoard *board, int64_t retirements);

/* The pins of one reader. */
typedef struct pins Pins;

/* Until pins_end_lookup() nothing is deleted: the reader learns names, and pins them. */
Pins *pins_begin_lookup(PinBoard *board);
void pins_add(Pins *pins, const char *name);
void pins_end_lookup(Pins *pins);

void pins_free(Pins *pins);
