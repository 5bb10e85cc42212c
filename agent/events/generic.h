/*
 * Maps between names and attrs for perf's generic events: the hardware, cache, software and raw
 * events that have the same name on every machine. Recording and import both use it.
 */
#pragma once

#include <stdbool.h>

#include "shared/perf/events.h"

/* name is in lower case. */
bool generic_event_find(const char *name, uint32_t *type, uint64_t *config);

/* Appends a copy of each name, with only the usual spelling of cache events. */
void generic_event_list(GPtrArray *names);

/* The event's name, else perf's for its type and config, without modifiers. The caller frees it. */
char *generic_event_display_name(const struct event *event);
