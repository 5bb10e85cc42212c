#include "collector/http/health.h"

#include "collector/store/catalog.h"
#include "collector/store/objects.h"

struct error *route_healthz(struct service *service, Request *request)
{
	request_reply_json(request, 200, json_pack("{ss}", "status", "ok"));
	return NULL;
}

static struct error *read_catalog(Catalog *catalog)
{
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return transaction_run(transaction, "SELECT id FROM hosts LIMIT 1", SQL_NO_ARGS, NULL,
			       NULL);
}

struct error *route_readyz(struct service *service, Request *request)
{
	g_autoptr(Error) err = read_catalog(service->catalog);
	if (err)
		return error_new(ERROR_UNAVAILABLE, "%s", err->message);
	TRY(objects_check(service->objects));
	return route_healthz(service, request);
}
