#include "agent/unwind/frame_state.h"

enum {
	HEIGHT_MAX = 1 << 28,
};

static int32_t entry_height(const struct architecture *architecture)
{
	return architecture->link == NO_REGISTER ? architecture->word_size : 0;
}

struct frame_state frame_state_at_entry(const struct architecture *architecture)
{
	int32_t height = entry_height(architecture);
	return (struct frame_state){ height, { [SAVED_RETURN] = height }, ANCHOR_SP };
}

static unsigned judge_flow(const struct frame_state *state, enum flow flow,
			   const struct architecture *architecture)
{
	if (flow == FLOW_INVALID || (state->anchor == ANCHOR_POPPED && flow > FLOW_PADDING))
		return EVIDENCE_IMPOSSIBLE;
	if (flow == FLOW_RETURN && state->anchor != ANCHOR_LOST)
		return state->anchor == ANCHOR_SP && state->height == entry_height(architecture)
			       ? EVIDENCE_PROOF
			       : EVIDENCE_IMPOSSIBLE;
	if (flow != FLOW_CALL || state->anchor != ANCHOR_SP)
		return 0;
	if (!state->slots[SAVED_RETURN])
		return EVIDENCE_IMPOSSIBLE;
	return state->height % CALL_ALIGNMENT ? EVIDENCE_UNUSUAL : EVIDENCE_USUAL;
}

static unsigned apply_stores(struct frame_state *state, const struct instruction *instruction,
			     const struct architecture *architecture)
{
	if (state->height == HEIGHT_UNKNOWN)
		return 0;
	unsigned evidence = 0;
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++) {
		int64_t slot = (int64_t)state->height - instruction->stored_at[saved];
		if (!(instruction->stores & 1 << saved))
			continue;
		if (!state->slots[saved] && slot > 0 && slot < HEIGHT_MAX)
			state->slots[saved] = (int32_t)slot;
		else if (architecture->link != NO_REGISTER && instruction->sp_change < 0)
			evidence =
				EVIDENCE_UNUSUAL; /* a second prologue; x86 also pushes arguments */
	}
	return evidence;
}

static void move_sp(struct frame_state *state, int64_t change)
{
	int64_t height = state->height - change;
	state->height = state->height != HEIGHT_UNKNOWN && ABS(height) < HEIGHT_MAX
				? (int32_t)height
				: HEIGHT_UNKNOWN;
}

static unsigned set_fp(struct frame_state *state, const struct instruction *instruction,
		       const struct architecture *architecture)
{
	int32_t slot = state->slots[SAVED_FP];
	if (state->anchor == ANCHOR_FP) {
		state->anchor = ANCHOR_SP;
		if (instruction->fp_effect == FP_FROM_SP)
			return EVIDENCE_IMPOSSIBLE; /* a second prologue */
		/* Paths of any height may have joined, but an epilogue finds the slot. */
		if (instruction->fp_effect == FP_LOADED) {
			state->height = slot;
			move_sp(state, -(int64_t)instruction->fp_offset);
		}
		return 0;
	}
	if (instruction->fp_effect == FP_ZEROED && !slot) {
		state->anchor = ANCHOR_OUTERMOST; /* the ABI's mark of a thread's first frame */
		return EVIDENCE_UNUSUAL;
	}
	if (instruction->fp_effect != FP_FROM_SP ||
	    (int64_t)state->height - instruction->fp_offset != slot || !slot)
		return 0;
	state->anchor = ANCHOR_FP;
	return slot - state->slots[SAVED_RETURN] == architecture->word_size ? EVIDENCE_PROOF : 0;
}

/* Without a frame pointer, sp must be known, and what it has passed is no longer saved. */
static unsigned settle(struct frame_state *state, const struct architecture *architecture)
{
	if (state->anchor != ANCHOR_SP)
		return 0;
	if (state->height == HEIGHT_UNKNOWN) {
		state->anchor = ANCHOR_LOST;
		return 0;
	}
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++)
		if (state->slots[saved] > state->height)
			state->slots[saved] = 0;
	return state->height < entry_height(architecture) ? EVIDENCE_IMPOSSIBLE : 0;
}

/* V8's builtins do so to drop or add arguments above it. */
static bool pops_return_address(const struct frame_state *state,
				const struct instruction *instruction,
				const struct architecture *architecture)
{
	return architecture->link == NO_REGISTER && state->anchor == ANCHOR_SP &&
	       state->height == entry_height(architecture) &&
	       instruction->sp_change == state->height && !instruction->writes;
}

unsigned frame_state_apply(struct frame_state *state, const struct instruction *instruction,
			   const struct architecture *architecture)
{
	unsigned evidence = judge_flow(state, instruction->flow, architecture);
	if (state->anchor == ANCHOR_POPPED && instruction->sp_change < 0)
		state->anchor = ANCHOR_LOST;
	if (pops_return_address(state, instruction, architecture))
		state->anchor = ANCHOR_POPPED;
	if (state->anchor != ANCHOR_SP && state->anchor != ANCHOR_FP)
		return evidence;
	if (instruction->stores)
		evidence |= apply_stores(state, instruction, architecture);
	for (unsigned saved = 0; instruction->writes && saved < SAVED_COUNT; saved++)
		if (instruction->writes & 1 << saved && !state->slots[saved] &&
		    state->anchor == ANCHOR_SP)
			evidence |= EVIDENCE_UNUSUAL;
	bool leaves_frame = state->anchor == ANCHOR_FP && instruction->fp_effect == FP_LOADED;
	if (instruction->writes & 1 << SAVED_FP)
		evidence |= set_fp(state, instruction, architecture);
	if (instruction->loses_sp && !leaves_frame)
		state->height = HEIGHT_UNKNOWN;
	move_sp(state, instruction->sp_change);
	return evidence | settle(state, architecture);
}

unsigned frame_state_join(const struct frame_state *state, const struct frame_state *other)
{
	if (state->anchor >= ANCHOR_LOST || other->anchor >= ANCHOR_LOST)
		return 0;
	bool same = state->anchor == other->anchor &&
		    (state->anchor == ANCHOR_FP ? state->slots[SAVED_FP] == other->slots[SAVED_FP]
						: state->height == other->height);
	return same ? EVIDENCE_PROOF : EVIDENCE_IMPOSSIBLE;
}

struct rule frame_state_rule(const struct frame_state *state,
			     const struct architecture *architecture)
{
	if (state->anchor == ANCHOR_OUTERMOST)
		return rule_outermost();
	if (state->anchor != ANCHOR_SP && state->anchor != ANCHOR_FP)
		return (struct rule){ RULE_NONE };
	struct rule rule = rule_frameless(architecture, 0);
	rule.cfa.offset = state->height;
	if (state->anchor == ANCHOR_FP)
		rule.cfa = (struct reg_rule){ REG_RULE_REGISTER, architecture->fp,
					      .offset = state->slots[SAVED_FP] };
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++)
		if (state->slots[saved])
			rule.saved[saved] = reg_rule_below(state->slots[saved]);
	return rule;
}
