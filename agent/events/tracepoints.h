/*
 * Finds the kernel's tracepoints and their formats in tracefs, which is mounted on first use where
 * the agent may.
 */
#pragma once

#include "agent/events/spec.h"

/* An ERROR_DENIED that says how to gain access, unless tracepoints can be listed. */
struct error *tracepoints_check_access(void);

/* Appends to specs each tracepoint that SYSTEM:NAME matches, with *, ? and [] as in a shell. */
struct error *tracepoints_find(const char *pattern, GPtrArray *specs);

/* Appends a copy of each SYSTEM:NAME. */
void tracepoints_list(GPtrArray *names);
