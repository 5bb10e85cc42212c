/* The collector's half of the clock exchange, and the placing of chunks in fleet time. */
#pragma once

#include "collector/http/request.h"
#include "collector/store/catalog.h"
#include "collector/store/time_map.h"
#include "shared/chunk/envelope.h"

/* What one request tells of its host's clock. */
typedef struct clock_report ClockReport;

/* *report is NULL for a request without clock headers. received_ns is its fleet time. */
struct error *clock_report_read(const Request *request, int64_t received_ns, ClockReport **report);
void clock_report_free(ClockReport *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ClockReport, clock_report_free)

/* Adds the reply's headers. Call it last: they hold the time of the reply. */
void clock_stamp_reply(Catalog *catalog, Request *request, int64_t received_ns);

/* Keeps the exchanges of a report (NULL is none), and updates the clock columns of the host. */
struct error *clock_record(Transaction *transaction, int64_t host, const ClockReport *report);

/*
 * Where a new chunk or tombstone lies in fleet time. Its stream's chunks before and after it keep
 * their places, and it lies between them.
 */
struct error *clock_place(Transaction *transaction, int64_t host, int64_t stream,
			  const struct envelope *envelope, struct time_map *map);

/* GET clock: the probe before an agent's first upload. */
route_handler route_clock;
