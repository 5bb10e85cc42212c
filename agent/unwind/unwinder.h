/* Turns a sample's user registers and copy of the stack into an ordinary callchain. */
#pragma once

#include "agent/unwind/architecture.h"
#include "agent/unwind/unwind_cache.h"
#include "shared/perf/sample.h"

enum {
	UNWOUND_FRAMES_MAX = 4096
};

typedef struct unwinder Unwinder;

/* host may be NULL: then only frames that need no unwinding are kept. */
Unwinder *unwinder_new(const struct architecture *host, struct code_opener opener);
void unwinder_free(Unwinder *unwinder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Unwinder, unwinder_free)

/*
 * Adds the user frames to the sample's callchain, which is then valid until the next call, and
 * marks it if they end early. mask is its event's sample_regs_user; process may be NULL. Every
 * frame but the first lies in code that the process has mapped, so no other word of the stack gets
 * out.
 */
void unwinder_unwind(Unwinder *unwinder, const struct process *process, uint64_t mask,
		     struct sample *sample);
