/*
 * Steps over V8's frames, and lists those of JavaScript. Every frame has a frame pointer. Below it
 * lies either a small integer, which marks the type of frame, or a context and a function.
 */
#include "agent/bpf/native_step.bpf.h"
#include "agent/runtimes/v8/top_frame.bpf.h"

enum {
	FP_BYTECODE = -32,
	FP_BYTECODE_OFFSET = -40,
	MARKER_LIMIT = 128,
	NO_MARKER = MARKER_LIMIT,
	LAST_ENTRY_MARKER = 4, /* frames that C++ has called */
	REG_BYTECODE_OFFSET = 9,
	REG_BYTECODE = 12,
	SHARED_DATA = 8,
	BYTECODE_LENGTH = 12,

	HEAP_PAGE_SIZE = 256 << 10,
	CODE_RANGE_SIZE = 128 << 20,
};

enum code_kind {
	CODE_NATIVE,
	CODE_BUILTIN,
	CODE_COPIED_BUILTIN, /* has no file, and so no name */
	CODE_COMPILED,
};

struct v8_state {
	struct scan scan;
	/* These hold for one walk. */
	__u64 shared_map, script;
	__u32 script_id, frames;
	bool expects_v8; /* the last frame was one that only V8's code calls */
	bool is_builtin; /* the function that was read last */
	__u64 words[V8_SHARED_WORDS];
	struct managed_frame frame;
};

_Static_assert(sizeof(struct v8_state) <= sizeof(((struct walk *)0)->own), "the state fits");
_Static_assert(V8_BLOCK_WORDS <= V8_SHARED_WORDS, "a block fits");

static __always_inline struct v8_state *state_of(struct walk *walk)
{
	return (struct v8_state *)walk->own;
}

/* V8 maps its builtins again at the end of each isolate's range of code. */
static __always_inline bool in_remapped_builtins(const struct space_mapping *mapping,
						 const struct v8_config *config)
{
	return mapping->offset == config->builtins_file_offset &&
	       mapping->end - mapping->start - config->builtins_size + HEAP_PAGE_SIZE <
		       2 * HEAP_PAGE_SIZE;
}

/* It copies them there if it cannot open its file, as in many containers. */
static __always_inline bool in_copied_builtins(const struct space_mapping *mapping,
					       const struct v8_config *config, __u64 pc)
{
	__u64 start = (mapping->end - config->builtins_size + HEAP_PAGE_SIZE - 1) & -HEAP_PAGE_SIZE;
	for (int i = 0; i < 2; i++, start -= HEAP_PAGE_SIZE)
		if (start >= mapping->start && pc >= start &&
		    user_u64(start) == config->builtins_first_word)
			return true;
	return false;
}

__noinline int classify_code(struct walk *walk, const struct v8_config *config, __u64 pc)
{
	if (!walk || !config)
		return CODE_NATIVE;
	if (pc - config->builtins < config->builtins_size)
		return CODE_BUILTIN;
	const struct space *space = array_at(&spaces, walk->part.space % SPACE_SLOTS);
	if (!space)
		return CODE_NATIVE;
	const struct space_mapping *mapping = mapping_before(space, pc);
	/*
	 * Pages of code are added within a reserved range, sooner than the agent learns of them.
	 */
	if (pc < mapping->start || pc >= mapping->end) {
		walk->wakes_agent = true;
		return state_of(walk)->expects_v8 ||
				       (!mapping->module && pc - mapping->end < CODE_RANGE_SIZE)
			       ? CODE_COMPILED
			       : CODE_NATIVE;
	}
	if (mapping->module)
		return in_remapped_builtins(mapping, config) ? CODE_BUILTIN : CODE_NATIVE;
	return in_copied_builtins(mapping, config, pc) ? CODE_COPIED_BUILTIN : CODE_COMPILED;
}

/* Sets the frame's code and detail. False if it is no function. */
__noinline int read_function(struct walk *walk, const struct v8_config *config, __u64 function)
{
	if (!walk || !config || function % 8 != V8_HEAP_TAG)
		return false;
	struct v8_state *state = state_of(walk);
	__u64 shared = user_u64(function - V8_HEAP_TAG + config->function_shared);
	if (shared % 8 != V8_HEAP_TAG)
		return false;
	user_read(state->words, sizeof(state->words), shared - V8_HEAP_TAG);
	/* While the heap is compacted, an object's new address takes the place of its map. */
	if (state->words[0] % 8 == 0) {
		shared = state->words[0] + V8_HEAP_TAG;
		user_read(state->words, sizeof(state->words), shared - V8_HEAP_TAG);
	}
	__u64 map = state->words[0];
	if (map != state->shared_map) {
		if ((__u16)user_u32(map - V8_HEAP_TAG + config->map_type) != config->shared_type)
			return false;
		state->shared_map = map;
	}
	__u64 script = v8_shared_word(state->words, config->shared_script);
	if (script != state->script) {
		state->script = script;
		state->script_id = user_u32(script - V8_HEAP_TAG + V8_SCRIPT_ID);
	}
	state->is_builtin = !(state->words[SHARED_DATA / 8] & V8_HEAP_TAG);
	state->frame.code = shared;
	state->frame.detail = v8_identity(config, state->words, state->script_id);
	return true;
}

/* Sets the frame's check and position, and gives the hash of the block. */
static __always_inline __u64 locate_in_block(struct walk *walk, enum v8_frame_kind kind)
{
	struct v8_state *state = state_of(walk);
	__u64 pc = walk->registers[REG_PC] - !(walk->flags & FRAME_INTERRUPTED);
	__u64 block = pc - pc % V8_BLOCK_SIZE;
	user_read(state->words, V8_BLOCK_SIZE, block);
	__u64 hash = v8_block_hash(state->words);
	state->frame.check = v8_block_check(block, hash) | kind;
	state->frame.position = pc - block;
	return hash;
}

/* The frame's offset is saved only before calls. A running handler has it in a register. */
static __always_inline void locate_in_bytecode(struct walk *walk, const struct v8_config *config)
{
	struct managed_frame *frame = &state_of(walk)->frame;
	__u64 fp = walk->registers[REG_FP], bytecode = stack_word(walk, fp + FP_BYTECODE);
	__u64 saved = stack_word(walk, fp + FP_BYTECODE_OFFSET);
	__u64 first = config->bytecode_data - V8_HEAP_TAG;
	frame->check = V8_FRAME_UNPLACED;
	if (bytecode % 8 != V8_HEAP_TAG || (__u32)saved || fp + FP_BYTECODE_OFFSET < frame->anchor)
		return;
	__u64 offset = (saved >> V8_SMI_SHIFT) - first;
	__u64 running = walk->registers[REG_BYTECODE_OFFSET] - first;
	if (walk->depth <= 1 && walk->registers[REG_BYTECODE] == bytecode &&
	    running < user_u32(bytecode - V8_HEAP_TAG + BYTECODE_LENGTH))
		offset = running;
	frame->check = (__s64)offset < 0 ? V8_FRAME_ENTERING : V8_FRAME_INTERPRETED;
	frame->position = offset;
}

/* Lists the function that read_function() has found. */
__noinline int list_function(struct walk *walk, const struct v8_config *config, __u32 code,
			     __u32 entering)
{
	if (!walk || !config)
		return 0;
	struct v8_state *state = state_of(walk);
	if (state->is_builtin) {
		state->frame.check = V8_FRAME_UNPLACED;
		state->frame.flags = code == CODE_BUILTIN ? MANAGED_CALLS_NATIVE : 0;
	} else if (entering) {
		state->frame.check = V8_FRAME_ENTERING;
	} else if (code == CODE_COMPILED) {
		locate_in_block(walk, V8_FRAME_COMPILED);
	} else {
		locate_in_bytecode(walk, config);
	}
	return add_managed_frame(walk, &state->frame);
}

/* Lists code that has no function. A builtin keeps its native frame. */
__noinline int list_other(struct walk *walk, const struct v8_config *config, __u32 code,
			  __u64 marker)
{
	if (!walk || !config || code == CODE_BUILTIN)
		return 0;
	struct managed_frame *frame = &state_of(walk)->frame;
	frame->code = frame->detail = 0;
	frame->check = V8_FRAME_STUB;
	if (code == CODE_COMPILED && marker == NO_MARKER)
		frame->detail = locate_in_block(walk, V8_FRAME_BARE_CODE);
	else if (code == CODE_COMPILED && marker == config->wasm_marker)
		frame->check = V8_FRAME_WASM;
	else if (code == CODE_COMPILED && marker == config->regexp_marker)
		frame->check = V8_FRAME_REGEXP;
	return add_managed_frame(walk, frame);
}

static __always_inline bool is_marker(__u64 word)
{
	return word < MARKER_LIMIT && !(word & V8_HEAP_TAG);
}

/* A word just below the frame pointer, which interrupted code may be about to push. */
static __always_inline __u64 head_word(struct walk *walk, __u32 index)
{
	struct scan *scan = &state_of(walk)->scan;
	__u64 address = walk->registers[REG_FP] - 8 * (index + 1);
	if (walk->depth <= 1 && scan->head_mask >> index & 1 && scan->fp == walk->registers[REG_FP])
		return scan->head[index];
	return stack_word(walk, address);
}

static __always_inline enum step leave(struct walk *walk, __u64 pc, __u64 sp, __u64 fp)
{
	/* The return address may have left the stack, but each frame needs an anchor of its own. */
	__u64 own_sp = walk->registers[REG_SP];
	walk->registers[REG_BASE] = 0;
	return enter_caller(walk, pc, sp > own_sp ? sp : own_sp + 1, fp, 0);
}

__noinline int step_over_frame(struct walk *walk, const struct v8_config *config, __u32 code)
{
	if (!walk || !config)
		return STEP_CUT;
	struct v8_state *state = state_of(walk);
	__u64 fp = walk->registers[REG_FP];
	/* The deoptimizer calls C++ after it has dropped the frame. */
	if (fp < walk->registers[REG_SP])
		return STEP_CUT;
	__u64 marker = head_word(walk, 0);
	state->expects_v8 = marker > LAST_ENTRY_MARKER;
	if (is_marker(marker))
		list_other(walk, config, code, marker);
	else if (read_function(walk, config, head_word(walk, 1)))
		list_function(walk, config, code,
			      walk->depth <= 1 && state->scan.head_mask & 2 &&
				      state->scan.fp == fp);
	else if (code == CODE_COMPILED && config->regexp_marker == 0)
		list_other(walk, config, code, NO_MARKER);
	else
		return STEP_CUT;
	__u64 outer = stack_word(walk, fp), pc = stack_word(walk, fp + 8);
	return pc ? leave(walk, pc, fp + 16, outer) : STEP_CUT;
}

__noinline int step_without_frame(struct walk *walk, const struct v8_config *config, __u32 code)
{
	if (!walk || !config)
		return STEP_CUT;
	struct scan *scan = &state_of(walk)->scan;
	bool has_marker = scan->builds_frame && scan->head_mask & 1 && is_marker(scan->head[0]);
	if (scan->builds_frame && !has_marker && scan->head_mask & 2 &&
	    read_function(walk, config, scan->head[1]))
		list_function(walk, config, code, true);
	else
		list_other(walk, config, code, has_marker ? scan->head[0] : NO_MARKER);
	if (scan->builds_frame)
		scan->head_mask = 0;

	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	if (follows_call(scan->caller_pc))
		return leave(walk, scan->caller_pc, scan->caller_sp, fp);
	/* A tail call with other arguments moves the return address, which the scan does not see.
	 */
	__u64 top = stack_word(walk, sp);
	return follows_call(top) ? leave(walk, top, sp + 8, fp) : STEP_CUT;
}

__noinline int step_by_scan(struct walk *walk, const struct v8_config *config, __u32 code)
{
	if (!walk || !config)
		return STEP_CUT;
	/* WebAssembly may run whole functions without a frame. */
	bool in_javascript =
		code == CODE_COMPILED && !is_marker(stack_word(walk, walk->registers[REG_FP] - 8));
	switch (scan_top_frame(walk, &state_of(walk)->scan, code != CODE_COMPILED,
			       in_javascript ? SCAN_STEPS_SHORT : SCAN_STEPS_MAX)) {
	case SCAN_FRAMED:
		return step_over_frame(walk, config, code);
	case SCAN_FRAMELESS:
		return step_without_frame(walk, config, code);
	default:
		list_other(walk, config, code, NO_MARKER);
		return STEP_CUT;
	}
}

#define RUNTIME_UNWINDS
static __always_inline enum step runtime_step(struct walk *walk, const void *config)
{
	struct v8_state *state = state_of(walk);
	if (walk->depth == 0) {
		state->shared_map = ~0ULL;
		state->expects_v8 = false;
		state->script = state->script_id = state->frames = state->scan.head_mask = 0;
	}
	__u32 code = classify_code(walk, config, walk->registers[REG_PC]);
	state->expects_v8 = code != CODE_NATIVE;
	if (code == CODE_NATIVE)
		return STEP_NATIVE;
	state->frame = (struct managed_frame){ .anchor = walk->registers[REG_SP] };
	/* A barrier calls no more of V8's code, so only the second frame can be its caller. */
	bool needs_scan =
		walk->flags & FRAME_INTERRUPTED || (state->frames == 1 && code != CODE_COMPILED &&
						    follows_barrier(walk->registers[REG_PC]));
	state->frames++;
	return needs_scan ? step_by_scan(walk, config, code) : step_over_frame(walk, config, code);
}

#include "agent/bpf/program.bpf.h"
