/*
 * Build-ids for the mappings of a recording that lists none, as after `perf record -z` or into a
 * pipe. They come from this machine, and only for the very code that was recorded.
 */
#pragma once

#include "agent/import/metadata.h"

typedef struct local_code LocalCode;

/* to_wall_ns turns the recording's times, which begin at start, into wall time. */
LocalCode *local_code_new(const struct metadata *metadata, uint64_t start, uint64_t to_wall_ns);
void local_code_free(LocalCode *code);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LocalCode, local_code_free)

/* Sets the module of an unidentified mapping, if it can. */
void local_code_identify(LocalCode *code, struct mmap_record *mmap);
