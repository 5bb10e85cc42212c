/* Commits the reports of agents, many in one transaction. Thread-safe. */
#pragma once

#include "collector/catalog/bursts.h"

enum {
	REPORTS_WAITING_MAX = 4096 /* requests, each of which holds a connection */
};

typedef struct report_writer ReportWriter;

/* Takes err, which is NULL once the reports are durable. It runs on the writer's thread. */
typedef void reports_written(void *context, struct error *err);

ReportWriter *report_writer_new(Catalog *catalog);

/* No reports may be waiting. */
void report_writer_free(ReportWriter *writer);

bool report_writer_is_full(ReportWriter *writer);

/* Takes reports. */
void report_writer_add(ReportWriter *writer, OrderReports *reports, int64_t received_ns,
		       reports_written *on_written, void *context);
