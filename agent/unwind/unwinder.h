/* Turns a sample's user registers and copy of the stack into an ordinary callchain. */
#pragma once

#include "agent/unwind/registers.h"
#include "agent/unwind/unwind_cache.h"
#include "shared/perf/sample.h"
#include "shared/perf/stack_cut.h"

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
 * out. With has_pointer_chain, the callchain ends in what the kernel found by frame pointers, which
 * is replaced.
 */
void unwinder_unwind(Unwinder *unwinder, const struct process *process, uint64_t mask,
		     bool has_pointer_chain, struct sample *sample);

/* A frame to unwind from, and what was saved of the stack above it. */
struct unwind_start {
	const struct architecture *architecture;
	struct registers registers;
	bool interrupted, from_pointer; /* as in struct frame */
	bool has_callees;               /* it is not the sample's first frame */
	struct stack_copy stack;
	struct span
		pointer_chain; /* the return addresses that its frame pointer leads to, as u64 */
};

/* The first is the frame to start from. Valid until the next call. */
struct unwound {
	const uint64_t *pcs, *sps;
	size_t count;
	bool whole;
	enum cut_cause cause; /* unless it is whole */
};

struct unwound unwinder_continue(Unwinder *unwinder, const struct process *process, uint64_t time,
				 const struct unwind_start *start);

/* The rule holds from this offset in the file to that of the next call. */
typedef void row_visitor(void *context, uint32_t offset, const struct rule *rule,
			 struct span cfa_expression);

/*
 * Visits the rows for the offsets from start to end, the first at start. False if the file's rules
 * cannot be had for now.
 */
bool unwinder_visit_rows(Unwinder *unwinder, const struct table_request *request, uint32_t start,
			 uint32_t end, row_visitor *visitor, void *context);

/* Binaries stay open for a few seconds after they were read. Call it now and then. */
void unwinder_close_idle_files(Unwinder *unwinder, uint64_t time);

/* What clears arm64's signature from the process's return addresses. All ones elsewhere. */
uint64_t process_address_mask(const struct process *process,
			      const struct architecture *architecture);

/* By its name. mapping may be NULL. */
bool mapping_is_c_library(const struct mapping *mapping);
