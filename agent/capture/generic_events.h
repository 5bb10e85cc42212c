/* The hardware, cache, software and raw events that have the same name on every machine. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* name is in lower case. */
bool generic_event_find(const char *name, uint32_t *type, uint64_t *config);

/* Appends a copy of each usual name. */
void generic_events_list(GPtrArray *names);
