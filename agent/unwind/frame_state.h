/* Follows the shape of a stack frame from one instruction to the next. */
#pragma once

#include "agent/unwind/instruction.h"

enum frame_anchor {
	ANCHOR_UNSEEN, /* no path has reached the instruction yet */
	ANCHOR_SP,
	ANCHOR_FP, /* fp points to where it is saved, so sp may move at will */
	ANCHOR_LOST,
	ANCHOR_POPPED, /* the return address is in a register, and must be pushed again */
	ANCHOR_OUTERMOST,
};

#define HEIGHT_UNKNOWN INT32_MIN

enum {
	CALL_ALIGNMENT = 16,
};

/* As it is before an instruction. Distances count down from the CFA. */
struct frame_state {
	int32_t height;             /* of sp */
	int32_t slots[SAVED_COUNT]; /* 0 for a register that is not saved */
	enum frame_anchor anchor;
};

/* What an instruction says of the guess that led to its state. */
enum evidence {
	EVIDENCE_IMPOSSIBLE = 1 << 0,
	EVIDENCE_UNUSUAL = 1 << 1, /* it breaks the ABI, as only some assembly does */
	EVIDENCE_USUAL = 1 << 2,   /* a call as the ABI has it */
	EVIDENCE_PROOF = 1 << 3,   /* it finds the return address, or sets up a frame under it */
};

struct frame_state frame_state_at_entry(const struct architecture *architecture);

/* Moves the state past the instruction. Returns a set of enum evidence. */
unsigned frame_state_apply(struct frame_state *state, const struct instruction *instruction,
			   const struct architecture *architecture);

/* The same for a path that joins another. */
unsigned frame_state_join(const struct frame_state *state, const struct frame_state *other);

/* RULE_NONE if it is unseen or lost. */
struct rule frame_state_rule(const struct frame_state *state,
			     const struct architecture *architecture);
