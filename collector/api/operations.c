/* Handles the routes that operate the collector: GET healthz, GET readyz and POST compact. */
#include "collector/api/handlers.h"

#include "collector/rollups/rollups.h"
#include "collector/store/store.h"
#include "shared/json.h"

struct error *route_healthz(struct service *service, Request *request)
{
	request_reply_json(request, 200, json_pack("{ss}", "status", "ok"));
	return NULL;
}

struct error *route_readyz(struct service *service, Request *request)
{
	g_autoptr(Error) err = catalog_ping(service->catalog);
	if (err)
		return error_new(ERROR_UNAVAILABLE, "%s", err->message);
	TRY(objects_check(service->objects));
	return route_healthz(service, request);
}

struct error *route_compact(struct service *service, Request *request)
{
	uint64_t chunks = 0;

	TRY(store_compact(service->store, &chunks));
	TRY(rollups_update(service->rollups));
	TRY(store_compact_again(service->store, &chunks));
	request_reply_json(request, 200, json_pack("{so}", "compacted_chunks", json_count(chunks)));
	return NULL;
}
