/* Changes to a process's mappings, for machine.c. */
#pragma once

#include "shared/perf/machine.h"

/* Replaces whatever lay in the record's range. Returns the work, in mappings copied. */
size_t process_map(struct process *process, const struct mmap_record *mmap);

/* The child shares them until either changes. */
void process_inherit_mappings(struct process *child, struct process *parent);

void process_drop_mappings(struct process *process);
