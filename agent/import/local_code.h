/*
 * Reads build-ids from this machine's files, for a recording that lists none, as after `perf record
 * -z` or into a pipe. It does so only where the file is the very one that was recorded.
 */
#pragma once

#include "agent/import/recording.h"

typedef struct local_code LocalCode;

/* to_wall_ns turns the recording's times, which begin at start, into wall time. */
LocalCode *local_code_new(const Recording *recording, uint64_t start, uint64_t to_wall_ns);
void local_code_free(LocalCode *code);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LocalCode, local_code_free)

/* Whether the mapping's path got other content before perf listed the build-id that it had. */
bool local_code_was_replaced(const LocalCode *code, const struct mmap_record *mmap);

/* Sets the module of an unidentified mapping, if it can. */
void local_code_identify(LocalCode *code, struct mmap_record *mmap);
