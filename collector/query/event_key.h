/* Tells which events of different streams count the same thing, and so are summed. */
#pragma once

#include "shared/json.h"

/*
 * The name without what does not change the count: precision, perf's default modifiers, and terms
 * for speed and stacks. "cpu-clock:pppuH" gives "cpu-clock:u". A "#2" stays. The caller frees it.
 */
char *event_canonical_name(const char *name);

struct event_key {
	char *unique_name; /* in its stream: "NAME#2" for the second of that name */
	char *key;         /* equal for events that are summed; NULL for an internal event */
};

/*
 * A struct event_key for each of one stream's names, in which NULL stands for an internal event.
 * No two keys are equal. Of the events with one canonical name, one gets that name as its key: the
 * one that is spelt as asked (which may be NULL), else the one spelt canonically, else the first.
 */
GArray *event_keys_of_names(const GPtrArray *names, const char *asked);

/* The same for a stream's events as the catalog describes them. */
GArray *event_keys_of_json(json_t *events, const char *asked);

static inline const struct event_key *event_key_at(const GArray *keys, unsigned index)
{
	return &g_array_index(keys, struct event_key, index);
}
