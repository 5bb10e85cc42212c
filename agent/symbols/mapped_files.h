/*
 * Holds, for a few seconds after each use, the mapped files that no path of the agent's leads to,
 * as in containers. Then a look at such a file costs one fstat(), and works when its process is
 * gone.
 */
#pragma once

#include "shared/perf/sideband.h"

typedef struct mapped_files MappedFiles;

MappedFiles *mapped_files_new(void);
void mapped_files_free(MappedFiles *files);

/* The descriptor, borrowed, of the inode that the record names, or -1. */
int mapped_files_find(MappedFiles *files, const struct mmap_record *mmap);

/* Keeps a copy of fd, if there is room. */
void mapped_files_add(MappedFiles *files, const struct mmap_record *mmap, int fd);

/* Closes those that were not used lately, so that they pin no mount. True if any are left. */
bool mapped_files_sweep(MappedFiles *files);
