/* Holds the parts of a running collector that a query reads from. */
#pragma once

#include "collector/store/store.h"

struct query_context {
	struct catalog *catalog;
	struct store *store;
	struct symbols *symbols;
	Ticket *ticket; /* of the request, or NULL */
};

static inline Budget *query_context_new_budget(struct query_context context)
{
	return context.ticket ? budget_new_in_queue(context.ticket)
			      : budget_new(store_query_memory(context.store));
}
