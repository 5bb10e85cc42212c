/* Keeps objects that have left the catalog for as long as somebody reads them. */
#pragma once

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

/* Of retired objects that are still being read. */
uint64_t pin_board_retired_bytes(PinBoard *board);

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
