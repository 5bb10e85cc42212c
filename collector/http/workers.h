/* Runs handlers in thread pools, while their connections are suspended. Thread-safe. */
#pragma once

#include <glib.h>
#include <microhttpd.h>
#include <stdbool.h>

/* Each pool has its own threads, so that no kind of work waits behind another. */
enum pool {
	POOL_INGEST,
	POOL_UPLOAD,
	POOL_QUERY,
	POOL_SCRAPE,
	POOL_PUBLIC,
	POOL_DOWNLOAD,
	POOL_POLL,
	POOL_CONTROL,
	POOL_COUNT,
};

typedef struct workers Workers;
typedef void job_function(void *data);

Workers *workers_new(void);

/* Runs what is still queued. */
void workers_free(Workers *workers);

void workers_run(Workers *workers, enum pool pool, job_function *run, void *data);
unsigned workers_backlog(Workers *workers, enum pool pool);

/* Call it on the network thread. False, and nothing is suspended, once the workers are stopping. */
bool workers_suspend(Workers *workers, struct MHD_Connection *connection);
void workers_resume(Workers *workers, struct MHD_Connection *connection);

/* Returns once no connection is suspended: libmicrohttpd aborts if it is stopped with one. */
void workers_stop(Workers *workers);
bool workers_are_stopping(Workers *workers);
