/* Keeps objects that have left the catalog on disk for as long as somebody reads them. */
#pragma once

#include "collector/store/objects.h"

typedef struct pins Pins;

Pins *pins_new(Objects *objects);
void pins_free(Pins *pins);

/* Between these a reader learns names from the catalog and pins them; nothing is deleted. */
void pins_begin_lookup(Pins *pins);
void pins_end_lookup(Pins *pins);

void pins_add(Pins *pins, const char *name);
void pins_drop(Pins *pins, const char *name);

/* After the commit that took it out of the catalog: deletes it now, or with its last pin. */
void pins_retire(Pins *pins, const char *name, uint64_t size);

/* Of retired objects that are still being read. */
uint64_t pins_retired_bytes(Pins *pins);
