/*
 * Walks a stack frame by frame, through its copy and then along the kernel's chain of frame
 * pointers. It remembers which code each process has run lately.
 */
#pragma once

#include "agent/unwind/unwinder.h"

typedef struct walks Walks;

/* It borrows tables. The caller frees it with g_free(). */
Walks *walks_new(UnwindCache *tables);

struct unwound walks_run(Walks *walks, const struct process *process, uint64_t time,
			 const struct unwind_start *start);
