/* Fetches debug files with libdebuginfod, in the background. Thread-safe. */
#pragma once

#include <stdbool.h>

#include "collector/store/store.h"
#include "shared/module_id.h"

/*
 * Sets the environment variables that are libdebuginfod's only configuration, and drops all others
 * of its variables. Call it before the process has a second thread. The servers are asked in the
 * order of urls, which ends with NULL.
 */
void fetcher_configure(const char *const *urls, const char *data_directory);

struct fetcher_options {
	Store *store; /* grants the downloads their disk space */
	uint64_t max_size;
	/* Takes a download, on the fetcher's thread. The file is untrusted. */
	struct error *(*keep)(void *context, const struct module_id *module, int fd,
			      Reservation *reservation);
	void *context;
};

typedef struct fetcher Fetcher;

/* It needs fetcher_configure(). */
Fetcher *fetcher_new(const struct fetcher_options *options);
void fetcher_free(Fetcher *fetcher);

/*
 * Looks up the file with this build-id on behalf of module, unless that was done lately. True if it
 * waited for the outcome. All callers together wait only briefly, so that a slow server does not
 * hold up queries.
 */
bool fetcher_ask(Fetcher *fetcher, const struct module_id *file, const struct module_id *module);
