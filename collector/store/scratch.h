/*
 * A scratch file holds pages that a query can make again. It takes only disk space that is spare,
 * and never makes retention remove anything. When a write needs its space, the store empties it.
 */
#pragma once

#include "collector/store/store.h"

enum {
	SCRATCH_PAGE_SIZE = 16 << 10
};

typedef struct scratch_file ScratchFile;

/* The file has no name, so it goes with the process too. */
ScratchFile *scratch_file_new(Store *store);
void scratch_file_free(ScratchFile *file);

/* Writes up to a page, and sets *page to its handle. False if there is no room. */
bool scratch_file_put(ScratchFile *file, struct span bytes, uint64_t *page);

/* False if the page is gone. */
bool scratch_file_read(ScratchFile *file, uint64_t page, size_t offset, void *out, size_t size);

/* Starts to fetch a page from the disk, since a large file does not stay in the page cache. */
void scratch_file_prefetch(ScratchFile *file, uint64_t page);

/* Lets another page take its place. */
void scratch_file_release(ScratchFile *file, uint64_t page);
