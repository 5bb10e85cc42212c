#include "collector/api/clock.h"

#include "collector/api/handlers.h"
#include "shared/protocol.h"
#include "shared/units.h"

int64_t clock_latest_now(Catalog *catalog)
{
	int64_t error_ns = 0;
	int64_t now = catalog_now(catalog, &error_ns);
	return now + error_ns;
}

struct error *clock_read_header(const Request *request, struct clock_report **report)
{
	const char *text = request_header(request, CLOCK_REQUEST_HEADER);
	if (!text)
		return NULL;
	g_autofree struct clock_report *read = g_new(struct clock_report, 1);
	read->received_ns = request_received_ns(request);
	TRY(error_wrap(clock_statement_parse(text, &read->statement),
		       "the header " CLOCK_REQUEST_HEADER));
	*report = g_steal_pointer(&read);
	return NULL;
}

/* The reply's time of departure is the lower bound of fleet time now. */
static char *reply_times(Catalog *catalog, const Request *request)
{
	int64_t error_ns = 0;
	int64_t now = catalog_now(catalog, &error_ns);
	return clock_reply_format(request_received_ns(request), now - error_ns);
}

void clock_add_reply_header(Catalog *catalog, Request *request)
{
	g_autofree char *times = reply_times(catalog, request);
	request_add_reply_header(request, CLOCK_REPLY_HEADER, times);
}

/* GET clock: the exchange before an agent's first upload. */
struct error *route_clock(struct service *service, Request *request)
{
	g_autofree char *time = format_time(catalog_now(service->catalog, NULL));
	g_autofree char *times = reply_times(service->catalog, request);
	request_add_reply_header(request, CLOCK_REPLY_HEADER, times);
	request_add_reply_header(request, "Cache-Control", "no-store");
	request_reply_json(request, 200, json_pack("{ssss}", "time", time, CLOCK_REPLY_KEY, times));
	return NULL;
}
