/* The events of a download. Events of several streams are one if they have the same event_key. */
#pragma once

#include "shared/chunk/chunk.h"

enum {
	RECENT_COUNTERS = 64
};

/* What becomes of one stream's event. */
struct binding {
	const struct event *event; /* in the download; NULL until settled, and if left out */
	uint16_t format_id;        /* of a tracepoint, else 0 */
	GHashTable *counters;      /* by the stream's ids */
	struct merged_counter *first_counter;
	struct merged_counter *recent[RECENT_COUNTERS]; /* spares most look-ups */
	struct merged_event *merged;
};

typedef struct merged_events MergedEvents;

/* Takes the event that only names, or all if that is NULL. omitted_fields are PERF_SAMPLE_*. */
MergedEvents *merged_events_new(const char *only, uint64_t omitted_fields);
void merged_events_free(MergedEvents *events);

/*
 * The binding of each event of a stream's chunk, NULL for those that are not taken. The caller
 * frees the array. Before the events are settled this also adds them.
 */
struct error *merged_events_bind(MergedEvents *events, unsigned stream, const struct chunk *chunk,
				 GPtrArray **bindings);

/* An agent's internal event is left out unless it has loss to show. */
void binding_note_loss(struct binding *binding);

/* Fixes the attrs and ids. There is then at least one event, and each has a counter. */
struct error *merged_events_settle(MergedEvents *events);

const EventTable *merged_events_table(const MergedEvents *events);

/* One event for each tracepoint format. An event whose format differs between hosts has several. */
const EventTable *merged_events_formats(const MergedEvents *events);

/* The download's id for the stream's. */
uint64_t binding_id(const struct binding *binding, uint64_t id);

size_t merged_events_memory(const MergedEvents *events);
