/*
 * Collects the tracepoint formats of a download, and gives each an id of its own, because the ids
 * of different hosts collide.
 */
#pragma once

#include "shared/perf/events.h"

typedef struct tracepoint_formats TracepointFormats;

TracepointFormats *tracepoint_formats_new(void);
void tracepoint_formats_free(TracepointFormats *formats);

/* The id, in the download, of a tracepoint event's format. Equal formats share one. */
struct error *tracepoint_formats_add(TracepointFormats *formats, const struct event *event,
				     uint16_t *id);

/* One event for each format, as tracing_data_write() takes them. */
const EventTable *tracepoint_formats_table(const TracepointFormats *formats);
