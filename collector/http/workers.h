/* The threads that work for suspended connections. Thread-safe. */
#pragma once

#include <glib.h>
#include <microhttpd.h>
#include <stdbool.h>

/* Each lane has threads of its own, so that no kind of work waits behind another. */
enum lane {
	LANE_INGEST,
	LANE_UPLOAD,
	LANE_QUERY,
	LANE_SCRAPE,
	LANE_PUBLIC,
	LANE_DOWNLOAD,
	LANE_COUNT,
};

typedef struct workers Workers;
typedef void job_function(void *data);

Workers *workers_new(void);

/* Runs what is still queued. */
void workers_free(Workers *workers);

void workers_run(Workers *workers, enum lane lane, job_function *run, void *data);
unsigned workers_backlog(Workers *workers, enum lane lane);

/* Call it on the network thread. False, and nothing is suspended, once the workers are stopping. */
bool workers_suspend(Workers *workers, struct MHD_Connection *connection);
void workers_resume(Workers *workers, struct MHD_Connection *connection);

/* Returns once no connection is suspended: libmicrohttpd aborts if it is stopped with one. */
void workers_stop(Workers *workers);
bool workers_are_stopping(Workers *workers);
