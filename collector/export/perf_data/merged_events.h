/*
 * Builds the one event table of a download from the events of all its streams. Events with the same
 * key in their event_identity become one.
 */
#pragma once

#include "shared/chunk/chunk.h"

enum {
	RECENT_COUNTERS = 64
};

/* Ties one stream's event to an event of the download. */
struct binding {
	const struct event *event; /* in the download; NULL until finished, and if left out */
	uint16_t format_id;        /* of a tracepoint, else 0 */
	GHashTable *counters;      /* by the stream's ids */
	struct merged_counter *first_counter;
	struct merged_counter *recent[RECENT_COUNTERS]; /* spares most look-ups */
	struct merged_event *merged;
};

typedef struct merged_events MergedEvents;

/*
 * only names the one event to include, or is NULL for all. omitted_fields are PERF_SAMPLE_*. If the
 * streams have too many counters to list, each event gets just one, which all of them share.
 */
MergedEvents *merged_events_new(const char *only, uint64_t omitted_fields, unsigned stream_count);

/* For a scope of tasks: leaves out internal events, and the threads that counters follow. */
void merged_events_hide_others(MergedEvents *events);
void merged_events_free(MergedEvents *events);

/*
 * The binding of each event of a stream's chunk, NULL for those that are not taken. The caller
 * frees the array. Before merged_events_finish() this also adds them.
 */
struct error *merged_events_bind(MergedEvents *events, unsigned stream, const struct chunk *chunk,
				 GPtrArray **bindings);

/* An agent's internal event is left out unless it has loss to show. */
void binding_mark_loss(struct binding *binding);

/* Fixes the attrs and ids. There is then at least one event, and each has a counter. */
struct error *merged_events_finish(MergedEvents *events);

const EventTable *merged_events_table(const MergedEvents *events);

/* One event for each tracepoint format. An event whose format differs between hosts has several. */
const EventTable *merged_events_formats(const MergedEvents *events);

/* The download's id for the stream's. */
uint64_t binding_id(const struct binding *binding, uint64_t id);

size_t merged_events_memory(const MergedEvents *events);
