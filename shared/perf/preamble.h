/*
 * Reads and writes the preamble: the records that open a pipe-mode perf stream and describe its
 * events.
 */
#pragma once

#include "shared/perf/time_conv.h"

/* Appends the magic, then ATTR, TRACING_DATA, names, TIME_CONV and ID_INDEX for events. */
void preamble_write(GByteArray *out, const EventTable *events, const struct time_conv *conv);

/* The same, with the tracepoint formats of another table's events. */
void preamble_write_with_formats(GByteArray *out, const EventTable *events,
				 const EventTable *formats, const struct time_conv *conv);

/* Appends as many ID_INDEX records as the counters need. */
void id_index_write(GByteArray *out, const EventTable *events);

/* Appends the entries of one ID_INDEX record to counters (struct counter). */
struct error *id_index_parse(const struct record *record, GArray *counters);

/*
 * Learns from a little-endian ATTR, TRACING_DATA, EVENT_UPDATE, ID_INDEX or TIME_CONV record,
 * and passes over any other.
 */
struct error *preamble_read(const struct record *record, EventTable *events,
			    struct time_conv *conv);
