/* Holds the parts of a running collector, which every handler gets. */
#pragma once

#include "collector/http/request.h"
#include "collector/query/context.h"

struct service {
	struct bursts *bursts;
	struct catalog *catalog;
	struct objects *objects;
	struct ingest *ingest;
	struct own_modules *own_modules;
	struct rollups *rollups;
	struct store *store;
	struct symbols *symbols;
};

static inline struct query_context service_query_context(const struct service *service,
							 const Request *request)
{
	return (struct query_context){ service->catalog, service->store, service->symbols,
				       request_ticket(request) };
}
