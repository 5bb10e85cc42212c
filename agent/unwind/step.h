/* Unwinds one frame to its caller: by an unwind rule, the frame pointer or the link register. */
#pragma once

#include "agent/unwind/binary_rules.h"
#include "agent/unwind/registers.h"

enum step_result {
	STEP_DONE,
	STEP_OUTERMOST, /* the stack is whole */
	STEP_FAILED,
};

/* A mapping's addresses and rules. */
struct mapped_code {
	uint64_t start, size;
	uint64_t bias;              /* an address less its offset in the file */
	struct binary_rules *rules; /* or NULL */
};

static inline bool mapped_code_holds(const struct mapped_code *code, uint64_t address)
{
	return address - code->start < code->size;
}

struct frame {
	const struct architecture *architecture;
	struct stack_copy stack;
	struct registers registers; /* pc and sp are always known */
	uint64_t address_mask;      /* clears arm64's signature from a return address */
	bool interrupted;           /* pc is the next instruction to run, and no return address */
	bool from_pointer;          /* a frame pointer led here, so on arm64 sp is a guess */
};

static inline uint64_t frame_pc(const struct frame *frame)
{
	return frame->registers.values[frame->architecture->pc];
}

static inline uint64_t frame_sp(const struct frame *frame)
{
	return frame->registers.values[frame->architecture->sp];
}

/*
 * Steps on, as step_by_rule() would, for as long as the callers lie in code, have packed rules at
 * hand and unwind without failure. Lists the frames that it leaves, and returns their number, which
 * is at most capacity.
 */
size_t step_while_packed(struct frame *frame, const struct mapped_code *code, uint64_t *frames,
			 uint64_t *sps, size_t capacity);

enum step_result step_by_rule(struct frame *frame, const Table *table, const struct rule *rule);

/* For code that is taken to keep a frame pointer. It stays on the same stack. */
enum step_result step_by_frame_pointer(struct frame *frame);

/* For a function that has the return address still in its link register. */
enum step_result step_by_link(struct frame *frame, uint64_t link);
