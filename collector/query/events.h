/*
 * Interprets the names of events: which events of different streams count the same thing, and so
 * are summed, and what unit their periods have.
 */
#pragma once

#include <stdbool.h>

#include "shared/json.h"

/*
 * The name without what does not change the count: precision, perf's default modifiers, and terms
 * for speed and stacks. "cpu-clock:pppuH" gives "cpu-clock:u". A "#2" stays. The caller frees it.
 */
char *event_canonical_name(const char *name);

/* No stream has this event. It is a stream's first CPU clock and its waits together. */
#define WALL_TIME_EVENT_NAME "wall-time"

struct event_identity {
	char *unique_name; /* in its stream: "NAME#2" for the second of that name */
	char *key;         /* equal for events that are summed; NULL for an internal event */
	bool is_in_wall_time;
};

/* Whether a selection of the event with this key takes it. */
bool event_identity_is_in(const struct event_identity *identity, const char *key);

/*
 * A struct event_identity for each of one stream's names, in which NULL stands for an internal
 * event. No two keys are equal. Of the events with one canonical name, one gets that name as its
 * key: the one that is spelt as asked (which may be NULL), else the one spelt canonically, else the
 * first.
 */
GArray *event_identities_of_names(const GPtrArray *names, const char *asked);

/* The same for a stream's events as the catalog describes them. */
GArray *event_identities_of_json(json_t *events, const char *asked);

static inline const struct event_identity *event_identity_at(const GArray *identities,
							     unsigned index)
{
	return &g_array_index(identities, struct event_identity, index);
}

/* Whether one of those events is the named one, in any spelling. */
bool events_include(json_t *events, const char *name);

/* What an event's periods count. */
enum quantity {
	QUANTITY_EVENTS,
	QUANTITY_CYCLES,
	QUANTITY_CPU_NS,
	QUANTITY_WAITING_NS,
	QUANTITY_WALL_NS,
	QUANTITY_LATENCY_NS,
	QUANTITY_BYTES, /* only of a weight */
};

/* event may have modifiers, and may be NULL. */
enum quantity event_quantity(const char *event);

static inline bool quantity_is_time(enum quantity quantity)
{
	return quantity != QUANTITY_EVENTS && quantity != QUANTITY_CYCLES &&
	       quantity != QUANTITY_BYTES;
}

static inline bool event_has_waits(const char *event)
{
	enum quantity quantity = event_quantity(event);

	return quantity == QUANTITY_WAITING_NS || quantity == QUANTITY_WALL_NS;
}
