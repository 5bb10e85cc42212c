/* Reads and writes perf's tracing data, which holds the formats of a recording's tracepoints. */
#pragma once

#include "shared/perf/events.h"

/*
 * Gives each tracepoint event the format whose ID is its config, and its name if it has none.
 * The data says its own byte order.
 */
struct error *tracing_data_read(struct span data, EventTable *events);

/* Appends tracing data with the formats of events, each under its event's config as ID. */
void tracing_data_write(GByteArray *out, const EventTable *events);

/* Whether any event has a format to write. */
bool tracing_data_needed(const EventTable *events);
