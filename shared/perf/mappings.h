/* Applies an MMAP2 record to a process's mappings, for machine.c. */
#pragma once

#include "shared/perf/machine.h"

/*
 * Replaces whatever lay in the record's range with a mapping whose mmap_version is the process's
 * version. What would pass limit mappings is left out. Returns the work, in shared tree nodes
 * copied.
 */
size_t process_map(struct process *process, const struct mmap_record *mmap, size_t limit);
