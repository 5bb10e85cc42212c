/* Names for the events of a recording that stores none. */
#pragma once

#include "shared/perf/events.h"

/* The event's name, else perf's for its type and config, without modifiers. The caller frees it. */
char *event_display_name(const struct event *event);
