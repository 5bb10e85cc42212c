#include "agent/unwind/code_analysis.h"

#include "agent/unwind/frame_state.h"

enum {
	NO_NODE = UINT32_MAX,
	FUNCTION_ALIGNMENT = 16,
	STEPS_PER_INSTRUCTION = 32, /* for all guesses together */
	/* Code keeps frame pointers if it makes so many calls with one for each without. */
	FRAMED_CALLS_RATIO = 16,
};

/* How well the code bears out a guess, from worst to best. */
enum fit {
	FIT_IMPOSSIBLE,
	FIT_UNUSUAL,
	FIT_UNTESTED,
	FIT_USUAL,
	FIT_PROVEN,
};

struct node {
	struct instruction instruction;
	struct frame_state state;
	uint32_t offset;
	uint32_t target; /* a node, or NO_NODE */
	uint32_t guess;  /* the number of the guess that gave the state */
	bool called, address_taken;
	bool hopeless; /* a guess that led here has failed, so it starts no function */
};

struct analysis {
	const struct analysed_code *input;
	const struct architecture *architecture;
	struct frame_state entry;
	struct node *nodes;
	uint32_t count;
	uint64_t steps_left;

	uint32_t guess;
	uint32_t *reached, reached_count; /* the nodes of that guess */
	uint32_t *calls, call_count;      /* those whose next instruction is still to be tried */
};

static void link_targets(struct analysis *analysis)
{
	const struct code *code = &analysis->input->code;
	g_autofree uint32_t *by_offset = g_new0(uint32_t, code->bytes.size); /* plus one */
	for (uint32_t i = 0; i < analysis->count; i++)
		by_offset[analysis->nodes[i].offset - code->offset] = i + 1;
	for (uint32_t i = 0; i < analysis->count; i++) {
		struct node *node = &analysis->nodes[i];
		uint64_t into = (uint64_t)node->instruction.target - code->offset;
		node->target = into < code->bytes.size ? by_offset[into] - 1 : NO_NODE;
		if (node->target == NO_NODE)
			continue;
		analysis->nodes[node->target].called |= node->instruction.flow == FLOW_CALL;
		analysis->nodes[node->target].address_taken |= node->instruction.flow == FLOW_NEXT;
	}
}

static void decode_all(struct analysis *analysis)
{
	const struct code *code = &analysis->input->code;
	analysis->nodes = g_new(struct node, code->bytes.size);
	for (uint32_t at = code->offset; at < code_end(code);) {
		struct node *node = &analysis->nodes[analysis->count++];
		*node = (struct node){ instruction_decode(code, at), .offset = at };
		at += node->instruction.size;
	}
	link_targets(analysis);
}

static bool is_unseen(const struct analysis *analysis, uint32_t i)
{
	return i < analysis->count && analysis->nodes[i].state.anchor == ANCHOR_UNSEEN;
}

static unsigned reach(struct analysis *analysis, uint32_t i, const struct frame_state *state)
{
	if (i >= analysis->count)
		return 0;
	struct node *node = &analysis->nodes[i];
	if (node->state.anchor != ANCHOR_UNSEEN) {
		unsigned evidence = frame_state_join(state, &node->state);
		return node->guess == analysis->guess ? evidence & ~EVIDENCE_PROOF : evidence;
	}
	node->state = *state;
	node->guess = analysis->guess;
	analysis->reached[analysis->reached_count++] = i;
	return 0;
}

static uint32_t skip_no_ops(const struct analysis *analysis, uint32_t i)
{
	while (is_unseen(analysis, i) && analysis->nodes[i].instruction.flow == FLOW_PADDING)
		i++;
	return i;
}

static unsigned follow(struct analysis *analysis, uint32_t i, bool through_calls)
{
	const struct node *node = &analysis->nodes[i];
	struct frame_state state = node->state;
	enum flow flow = node->instruction.flow;
	unsigned evidence = frame_state_apply(&state, &node->instruction, analysis->architecture);
	if (flow == FLOW_BRANCH || flow == FLOW_JUMP)
		evidence |= reach(analysis, node->target, &state);
	if (flow < FLOW_CALL || (flow == FLOW_CALL && through_calls && is_unseen(analysis, i + 1)))
		evidence |= reach(analysis, i + 1, &state);
	return evidence;
}

static void take_back(struct analysis *analysis)
{
	while (analysis->reached_count)
		analysis->nodes[analysis->reached[--analysis->reached_count]].state.anchor =
			ANCHOR_UNSEEN;
}

static void keep(struct analysis *analysis)
{
	for (uint32_t i = 0; i < analysis->reached_count; i++)
		if (analysis->nodes[analysis->reached[i]].instruction.flow == FLOW_CALL)
			analysis->calls[analysis->call_count++] = analysis->reached[i];
	analysis->reached_count = 0;
}

/*
 * Gives states to all that start leads to, until they are kept or taken back. It stops at calls
 * unless it is told otherwise, since the next function may follow a call that never returns.
 */
static enum fit try_guess(struct analysis *analysis, uint32_t start, struct frame_state state,
			  bool through_calls)
{
	analysis->guess++;
	unsigned evidence = reach(analysis, start, &state);
	for (uint32_t i = 0; i < analysis->reached_count; i++) {
		if (!analysis->steps_left)
			return FIT_IMPOSSIBLE;
		analysis->steps_left--;
		evidence |= follow(analysis, analysis->reached[i], through_calls);
		if (evidence & EVIDENCE_IMPOSSIBLE)
			return FIT_IMPOSSIBLE;
	}
	if (evidence & EVIDENCE_PROOF)
		return FIT_PROVEN;
	if (evidence & EVIDENCE_UNUSUAL)
		return FIT_UNUSUAL;
	return evidence & EVIDENCE_USUAL ? FIT_USUAL : FIT_UNTESTED;
}

static enum fit rate_guess(struct analysis *analysis, uint32_t start, struct frame_state state,
			   bool through_calls)
{
	enum fit fit = try_guess(analysis, start, state, through_calls);
	take_back(analysis);
	return fit;
}

static bool adopt_guess(struct analysis *analysis, uint32_t start, struct frame_state state,
			enum fit needed)
{
	bool fits = try_guess(analysis, start, state, false) >= needed;
	if (fits)
		keep(analysis);
	else
		take_back(analysis);
	return fits;
}

/* What follows a call is the rest of its function, unless it fits better as a new one. */
static void continue_after_call(struct analysis *analysis, uint32_t call)
{
	struct frame_state state = analysis->nodes[call].state;
	uint32_t next = skip_no_ops(analysis, call + 1);
	if (!is_unseen(analysis, next) || analysis->nodes[next].called)
		return;
	bool framed = state.anchor == ANCHOR_FP;
	if (adopt_guess(analysis, next, state, framed ? FIT_UNUSUAL : FIT_USUAL))
		return;
	enum fit fit = rate_guess(analysis, next, state, false);
	if (!adopt_guess(analysis, next, analysis->entry, MAX(fit + 1, FIT_USUAL)))
		adopt_guess(analysis, next, state, FIT_UNUSUAL);
}

static void continue_after_calls(struct analysis *analysis)
{
	while (analysis->call_count)
		continue_after_call(analysis, analysis->calls[--analysis->call_count]);
}

static void start_at_known_entries(struct analysis *analysis)
{
	for (uint32_t i = 0; i < analysis->count; i++) {
		const struct node *node = &analysis->nodes[i];
		if (node->called && is_unseen(analysis, i))
			adopt_guess(analysis, i, analysis->entry, FIT_UNUSUAL);
		else if (node->offset == analysis->input->process_entry && is_unseen(analysis, i))
			adopt_guess(analysis, i, (struct frame_state){ .anchor = ANCHOR_OUTERMOST },
				    FIT_UNUSUAL);
	}
	continue_after_calls(analysis);
}

static bool is_placed_as_function(const struct analysis *analysis, uint32_t i)
{
	if (i == 0)
		return analysis->input->follows_function;
	return analysis->nodes[i].offset % FUNCTION_ALIGNMENT == 0 &&
	       instruction_is_padding(&analysis->nodes[i - 1].instruction);
}

/* The frames that earlier code of the same function had. Unseen if there was none. */
struct surroundings {
	struct frame_state at_switch, at_call;
};

/* Code that no branch leads to is a case of a switch, a function, or catches an exception. */
static void start_at_orphan(struct analysis *analysis, uint32_t i,
			    const struct surroundings *around)
{
	enum fit as_entry = rate_guess(analysis, i, analysis->entry, false);
	bool in_switch = around->at_switch.anchor != ANCHOR_UNSEEN;
	if (as_entry != FIT_PROVEN && in_switch &&
	    adopt_guess(analysis, i, around->at_switch, MAX(as_entry, FIT_UNTESTED)))
		return;
	if (as_entry >= FIT_USUAL ||
	    (as_entry == FIT_UNTESTED && is_placed_as_function(analysis, i)) ||
	    (as_entry == FIT_UNUSUAL &&
	     rate_guess(analysis, i, analysis->entry, true) == FIT_PROVEN))
		adopt_guess(analysis, i, analysis->entry, FIT_UNUSUAL);
	else if (around->at_call.anchor != ANCHOR_UNSEEN)
		adopt_guess(analysis, i, around->at_call, FIT_PROVEN);
}

/* Each block of a large function would otherwise be tried in turn, and lead to all the others. */
static void give_up(struct analysis *analysis, uint32_t start)
{
	try_guess(analysis, start, (struct frame_state){ .anchor = ANCHOR_LOST }, false);
	for (uint32_t i = 0; i < analysis->reached_count; i++) {
		struct node *node = &analysis->nodes[analysis->reached[i]];
		node->hopeless = node->offset % FUNCTION_ALIGNMENT != 0;
	}
	take_back(analysis);
}

static void note_surroundings(const struct analysis *analysis, const struct node *node,
			      bool starts_block, struct surroundings *around)
{
	const struct frame_state *state = &node->state;
	bool as_at_entry = frame_state_join(state, &analysis->entry) == EVIDENCE_PROOF;
	if (as_at_entry && starts_block && (node->called || node->instruction.sp_change < 0))
		*around = (struct surroundings){ 0 };
	if (as_at_entry || (state->anchor != ANCHOR_SP && state->anchor != ANCHOR_FP))
		return;
	if (node->instruction.flow == FLOW_INDIRECT_JUMP)
		around->at_switch = *state;
	else if (node->instruction.flow == FLOW_CALL)
		around->at_call = *state;
}

static void start_at_orphans(struct analysis *analysis)
{
	struct surroundings around = { 0 };
	bool starts_block = true;
	for (uint32_t i = 0; i < analysis->count; i++) {
		const struct node *node = &analysis->nodes[i];
		if (instruction_is_padding(&node->instruction)) {
			starts_block |= node->instruction.flow == FLOW_TRAP;
			continue;
		}
		if (starts_block && is_unseen(analysis, i) && !node->hopeless) {
			start_at_orphan(analysis, i, &around);
			if (is_unseen(analysis, i))
				give_up(analysis, i);
			continue_after_calls(analysis);
		}
		note_surroundings(analysis, node, starts_block, &around);
		starts_block = node->instruction.flow >= FLOW_CALL;
	}
}

static bool keeps_frame_pointers(const struct analysis *analysis)
{
	uint32_t framed = 0, frameless = 0;
	for (uint32_t i = 0; i < analysis->count; i++) {
		const struct node *node = &analysis->nodes[i];
		framed += node->instruction.flow == FLOW_CALL && node->state.anchor == ANCHOR_FP;
		/* An unaligned call goes to a private helper, such as V8's write barrier. */
		frameless += node->instruction.flow == FLOW_CALL &&
			     node->state.anchor == ANCHOR_SP &&
			     node->state.height % CALL_ALIGNMENT == 0;
	}
	return framed > FRAMED_CALLS_RATIO * frameless;
}

/* Fiber libraries plant the address of such code under a fiber's first function. */
static void add_fiber_bottoms(const struct analysis *analysis, TableBuilder *builder)
{
	for (uint32_t i = 1; i < analysis->count; i++) {
		const struct node *node = &analysis->nodes[i];
		const struct instruction *before = &analysis->nodes[i - 1].instruction;
		if (node->address_taken && is_unseen(analysis, i) &&
		    (instruction_is_padding(before) ||
		     (before->flow >= FLOW_JUMP && before->size > 1)))
			table_builder_add(builder, (int64_t)node->offset - 1, node->offset,
					  &(struct rule){ RULE_NO_CALL });
	}
}

static void add_rows(const struct analysis *analysis, bool framed, TableBuilder *builder)
{
	struct rule in_doubt = { framed ? RULE_FRAME_POINTER : RULE_NONE };
	for (uint32_t first = 0, next; first < analysis->count; first = next) {
		const struct node *node = &analysis->nodes[first];
		/* No path may lead through the no-ops after a call, but they run all the same. */
		for (next = first + 1; next < analysis->count; next++) {
			const struct node *other = &analysis->nodes[next];
			if (memcmp(&other->state, &node->state, sizeof(node->state)) != 0 &&
			    !(is_unseen(analysis, next) &&
			      instruction_is_padding(&other->instruction)))
				break;
		}
		struct rule rule = frame_state_rule(&node->state, analysis->architecture);
		if (rule.kind == RULE_NONE)
			rule = in_doubt;
		if (rule.kind != RULE_NONE)
			table_builder_add(builder, node->offset,
					  next < analysis->count ? analysis->nodes[next].offset
								 : code_end(&analysis->input->code),
					  &rule);
	}
}

bool code_analysis_add_rows(const struct analysed_code *analysed, TableBuilder *builder,
			    size_t *cost)
{
	const struct architecture *architecture = analysed->code.architecture;
	/* On i386, a function may pop its arguments, which its callers do not show. */
	if (architecture->word_size != 8)
		return false;
	struct analysis analysis = { analysed, architecture, frame_state_at_entry(architecture) };
	decode_all(&analysis);
	uint64_t steps = (uint64_t)analysis.count * STEPS_PER_INSTRUCTION;
	analysis.steps_left = steps;
	analysis.reached = g_new(uint32_t, analysis.count);
	analysis.calls = g_new(uint32_t, analysis.count);
	start_at_known_entries(&analysis);
	start_at_orphans(&analysis);
	add_fiber_bottoms(&analysis, builder);
	bool framed = keeps_frame_pointers(&analysis);
	add_rows(&analysis, framed, builder);
	*cost += MAX(analysed->code.bytes.size, steps - analysis.steps_left);
	g_free(analysis.calls);
	g_free(analysis.reached);
	g_free(analysis.nodes);
	return framed;
}
