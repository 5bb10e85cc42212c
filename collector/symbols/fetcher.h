/* Fetches debug files from debuginfod servers, in the background. Thread-safe. */
#pragma once

#include <stdbool.h>

#include "collector/store/store.h"
#include "shared/module_id.h"

struct fetcher_options {
	const char *const *servers; /* NULL-ended URLs, asked in order */
	const char *scratch;        /* a directory for files on their way in */
	Store *store;               /* which grants them their room */
	uint64_t max_size;
	/* Takes a download, on the fetcher's thread. The file is untrusted. */
	struct error *(*keep)(void *context, const struct module_id *module, int fd,
			      Reservation *room);
	void *context;
};

typedef struct fetcher Fetcher;

Fetcher *fetcher_new(const struct fetcher_options *options);
void fetcher_free(Fetcher *fetcher);

/*
 * Asks on behalf of module for the file with this build-id, unless that was done lately. True if it
 * waited for the outcome, which all callers together do only briefly, so that a slow server does
 * not hold up queries.
 */
bool fetcher_ask(Fetcher *fetcher, const struct module_id *file, const struct module_id *module);
