/*
 * Merges the demands of all running orders into one for each event, turns those into the options of
 * a plan, and tells each order what it has got.
 */
#pragma once

#include "agent/orders/demands.h"

/* A timed burst's speed goes before a standing rule's. Else the higher one does, or the first. */
void merge_add_demands(GPtrArray *merged, const GPtrArray *demands, bool standing);

/* Takes over what has been measured of the same events. */
void merge_inherit(GPtrArray *merged, const GPtrArray *previous);

/*
 * Adds the granted speeds and events to options, whose own events are own. The result borrows from
 * own and merged, and merge_clear_options() frees it.
 */
void merge_into_options(const GPtrArray *merged, const GPtrArray *own,
			struct plan_options *options);
void merge_clear_options(struct plan_options *options);

struct grant {
	GArray *groups; /* struct burst_group: the speeds in force */
	char *events;   /* the same, as text */
	char *reason;   /* how they differ from the order, or NULL */
};

/* demands are among those that were merged. note, or NULL, starts the reason. cpu_budget is in
 * percent. */
struct grant merge_describe(const GPtrArray *merged, const GPtrArray *demands, const char *note,
			    double cpu_budget);
void grant_clear(struct grant *grant);
