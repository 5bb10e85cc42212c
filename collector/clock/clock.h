/* The collector's half of the clock exchange. */
#pragma once

#include "collector/http/request.h"
#include "collector/store/catalog.h"
#include "shared/clock_exchange.h"

/* What one request tells of its host's clock. */
typedef struct clock_report {
	struct clock_statement statement;
	int64_t received_ns;
} ClockReport;

/* For a request's received_ns: the latest that fleet time can be now. */
int64_t clock_latest_now(Catalog *catalog);

/* *report is NULL for a request without clock headers. received_ns is its fleet time. */
struct error *clock_report_read(const Request *request, int64_t received_ns, ClockReport **report);
void clock_report_free(ClockReport *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ClockReport, clock_report_free)

/* Adds the reply's headers. Call it last: they hold the time of the reply. */
void clock_stamp_reply(Catalog *catalog, Request *request, int64_t received_ns);

/* GET clock: the probe before an agent's first upload. */
route_handler route_clock;
