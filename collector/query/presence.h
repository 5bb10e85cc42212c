/*
 * Holds in which streams, and in which of their events, a scope of tasks has samples. The catalog
 * does not know that, so exec/scope_scan.h finds it out before a plan is made.
 */
#pragma once

#include <stdatomic.h>

#include "collector/query/key_values.h"

typedef struct presence Presence;

Presence *presence_new(void);
void presence_free(Presence *presence);

/* sampled says for each of the stream's events whether the scope has a sample of it. */
void presence_add(Presence *presence, const struct stream_fields *stream,
		  const atomic_bool *sampled);
bool presence_is_empty(const Presence *presence);

/*
 * Rollup files do not tell the streams of a series apart. So what is rolled up of a series counts
 * for each of its streams. One that has neither an id nor events counts as its host does.
 */
bool presence_has(const Presence *presence, const struct stream_fields *stream);

/* Whether the scope has samples of the stream's event with this index, or it is a common one. */
bool presence_shows_event(const Presence *presence, const struct stream_fields *stream,
			  size_t index);

/* Clocks, cycles and waits, whose names tell nothing of any program. event is a described one. */
bool presence_event_is_common(json_t *event);
