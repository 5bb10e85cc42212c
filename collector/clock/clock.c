#include "collector/clock/clock.h"

#include "shared/protocol.h"
#include "shared/units.h"

struct error *clock_report_read(const Request *request, int64_t received_ns, ClockReport **report)
{
	*report = NULL;
	const char *text = request_header(request, CLOCK_REQUEST_HEADER);
	if (!text)
		return NULL;
	g_autoptr(ClockReport) read = g_new(ClockReport, 1);
	read->received_ns = received_ns;
	TRY(error_wrap(clock_statement_parse(text, &read->statement),
		       "the header " CLOCK_REQUEST_HEADER));
	*report = g_steal_pointer(&read);
	return NULL;
}

void clock_report_free(ClockReport *report)
{
	g_free(report);
}

int64_t clock_latest_now(Catalog *catalog)
{
	int64_t error_ns = 0;
	int64_t now = catalog_now(catalog, &error_ns);
	return now + error_ns;
}

static char *reply_times(Catalog *catalog, int64_t received_ns)
{
	int64_t error_ns = 0;
	int64_t now = catalog_now(catalog, &error_ns);
	return clock_reply_format(received_ns, now - error_ns);
}

void clock_stamp_reply(Catalog *catalog, Request *request, int64_t received_ns)
{
	g_autofree char *times = reply_times(catalog, received_ns);
	request_add_reply_header(request, CLOCK_REPLY_HEADER, times);
}

struct error *route_clock(struct service *service, Request *request)
{
	int64_t now = catalog_now(service->catalog, NULL);
	g_autofree char *time = format_time(now);
	g_autofree char *times = reply_times(service->catalog, request_received_ns(request));
	request_add_reply_header(request, CLOCK_REPLY_HEADER, times);
	request_add_reply_header(request, "Cache-Control", "no-store");
	request_reply_json(request, 200, json_pack("{ssss}", "time", time, CLOCK_REPLY_KEY, times));
	return NULL;
}
