/* A selection, summed: what every route that counts samples starts from. */
#pragma once

#include "collector/query/scan.h"

/* Zero asks for the totals alone. */
struct query_options {
	bool all_events; /* without an event in the selection; else the first with samples */
	const char *const *keys; /* what to group by; see groups_new() */
	unsigned place_detail;
	const struct tree_consumer *consumer;
	const struct steps *steps;
	const struct block_consumer *blocks;
};

typedef struct query {
	struct service *service;
	struct selection *selection;
	struct query_plan *plan;
	double square_unit; /* see struct scanner_options */

	/* After query_sum(). */
	int event; /* the plan's, ALL_EVENTS or NO_EVENT */
	bool read_stacks;
	struct tally *tally;
	Groups *groups;
	Places *places;
	GHashTable *damaged;
} Query;

/* Takes selection, also on failure. */
struct error *query_open(struct service *service, struct selection *selection,
			 struct query **query);
struct error *query_from_request(struct service *service, const Request *request,
				 struct query **query);
void query_free(struct query *query);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Query, query_free)

/* A second call replaces the first one's sums. */
struct error *query_sum(struct query *query, const struct query_options *options);

/* After query_sum() with these options, shows the consumer the same samples, numbered alike. */
struct error *query_scan_again(struct query *query, const struct query_options *options);

/* Whether the answer is about the plan's event with this index. */
bool query_has_event(const struct query *query, unsigned index);

/* The event that was summed, or asked for in vain; NULL if there is none. */
const char *query_event_name(const struct query *query);

/* All its events together. */
struct event_tally query_total(const struct query *query);
