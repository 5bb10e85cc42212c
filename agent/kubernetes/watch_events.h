/*
 * Reads the answers to a series of watch requests, one JSON event on each line, into a table of
 * pods. It knows where the next request must resume. docs/internals/pods.md has the protocol.
 */
#pragma once

#include "agent/kubernetes/pod_table.h"
#include "shared/bytes.h"

enum {
	WATCH_EVENT_MAX_SIZE = 16 << 20, /* a longer line is skipped */
};

typedef struct watch_events WatchEvents;

/* table outlives it. */
WatchEvents *watch_events_new(PodTable *table);
void watch_events_free(WatchEvents *events);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WatchEvents, watch_events_free)

/* Call it before each request. Returns the resourceVersion to ask for, valid until the next call.
 */
const char *watch_events_begin(WatchEvents *events);
bool watch_events_want_bookmarks(const WatchEvents *events);

/* Takes the next bytes of the answer. An error ends the request. */
struct error *watch_events_read(WatchEvents *events, struct span bytes,
				const struct pod_arrival *arrival);

/* Call it if the server has ended the answer because the request's time was up. */
void watch_events_time_out(WatchEvents *events);

/*
 * The error for a refusal, from its code and its Status object, which may be NULL. It is an
 * ERROR_CONFLICT if the next request will ask in a way that avoids it.
 */
struct error *watch_events_refuse(WatchEvents *events, long code, json_t *status);
