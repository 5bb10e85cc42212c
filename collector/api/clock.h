/* Reads and writes the headers in which an agent and the collector exchange their clocks. */
#pragma once

#include "collector/clock/retime.h"
#include "collector/http/request.h"

/* The upper bound of fleet time now, which serves as a request's time of arrival. */
int64_t clock_latest_now(Catalog *catalog);

/* The caller frees *report, which stays NULL for a request without the header. */
struct error *clock_read_header(const Request *request, struct clock_report **report);

/* Call it last, since the header holds the time of the reply. */
void clock_add_reply_header(Catalog *catalog, Request *request);
