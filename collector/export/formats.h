/* The tracepoint formats of a download. Their ids differ between hosts, and clash. */
#pragma once

#include "shared/perf/events.h"

typedef struct formats Formats;

Formats *formats_new(void);
void formats_free(Formats *formats);

/* The id, in the download, of a tracepoint event's format. Equal formats share one. */
struct error *formats_add(Formats *formats, const struct event *event, uint16_t *id);

/* One event for each format, as tracing_data_write() takes them. */
const EventTable *formats_table(const Formats *formats);
