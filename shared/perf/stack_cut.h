/* Says in a sample's misc that its stack ends early, and why. */
#pragma once

#include "shared/perf/abi.h"

/* Stored in chunks and segments: never renumber. */
enum cut_cause {
	CUT_UNSTATED = 0,
	CUT_NO_FRAME_POINTER = 1,  /* the kernel followed frame pointers, and the code keeps none */
	CUT_KERNEL_LIMIT = 2,      /* kernel.perf_event_max_stack */
	CUT_DEFERRED = 3,          /* the deferred user part never came */
	CUT_COPY_FULL = 4,         /* the callers lie past the copy of the stack */
	CUT_LARGEST_COPY_FULL = 5, /* and no copy can be larger */
	CUT_NO_RULES = 6,          /* in a file: no unwind rule, and no frame pointer */
	CUT_JIT_CODE = 7,          /* the same in generated code */
	CUT_NO_TABLE = 8,          /* the agent could not have the file's rules */
	CUT_BAD_STEP = 9,          /* a rule led off the stack, or to no code */
	CUT_TOO_DEEP = 10,         /* more frames than the agent takes */
	CUT_COPY_FAULT = 11,       /* the kernel's copy ended at a page that was not in memory */
	CUT_WALK_PENDING = 12, /* the agent had yet to tell BPF of the process's code or runtime */
	CUT_WALK_COPY_FULL = 13, /* BPF left the agent more of the stack than it could copy */
	CUT_WALK_LOST = 14,      /* what BPF found did not reach the agent */
	CUT_RUNTIME = 15,        /* a runtime's list of frames could not be read to its end */
	CUT_NOT_WALKED = 16,     /* only a copy was taken, which lacks a runtime's frames */
	CUT_ASLEEP = 17, /* the thread was already waiting, and could not be read from outside */
	CUT_CAUSE_COUNT,
};

/* The kernel sets none of these five bits. */
enum {
	MISC_CUT_CAUSE_SHIFT = 7,
	MISC_CUT_CAUSE_MASK = 0x1f << MISC_CUT_CAUSE_SHIFT,
};

static inline uint16_t misc_without_cut(uint16_t misc)
{
	return misc & ~(MISC_STACK_CUT | MISC_CUT_CAUSE_MASK);
}

static inline uint16_t misc_with_cut(uint16_t misc, enum cut_cause cause)
{
	return misc_without_cut(misc) | MISC_STACK_CUT | cause << MISC_CUT_CAUSE_SHIFT;
}

/* 0 for a whole stack, and otherwise 1 + its cause, which may be that of a later release. */
static inline uint32_t misc_cut_code(uint32_t misc)
{
	return misc & MISC_STACK_CUT ? 1 + ((misc & MISC_CUT_CAUSE_MASK) >> MISC_CUT_CAUSE_SHIFT)
				     : 0;
}

static inline enum cut_cause cut_cause_of_code(uint32_t code)
{
	return code - 1 < CUT_CAUSE_COUNT ? code - 1 : CUT_UNSTATED;
}
