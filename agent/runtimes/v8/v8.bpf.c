/*
 * Steps over V8's frames, and lists those of JavaScript. Every frame has a frame pointer. Below it
 * lies either a small integer, which marks the type of frame, or a context and a function.
 */
#include "agent/runtimes/v8/code_kind.bpf.h"
#include "agent/runtimes/v8/function.bpf.h"
#include "agent/runtimes/v8/top_frame.bpf.h"

enum {
	FP_BYTECODE = -32,
	FP_BYTECODE_OFFSET = -40,
	MARKER_LIMIT = 128,
	NO_MARKER = MARKER_LIMIT,
	LAST_ENTRY_MARKER = 4, /* frames that C++ has called */
	REG_BYTECODE_OFFSET = 9,
	REG_BYTECODE = 12,
	BYTECODE_LENGTH = 12,
};

/* These hold for one walk. */
struct v8_state {
	struct known_code code;
	struct known_objects objects;
	struct frame_head head; /* from the last scan */
	struct managed_frame frame;
	__u32 frames;
};

_Static_assert(sizeof(struct v8_state) <= sizeof(((struct walk *)0)->own), "the state fits");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct scan);
} v8_scan SEC(".maps");

/* The slots of an interpreter's frame. Both are 0 if the frame is too small for them. */
struct bytecode_slots {
	__u64 offset, array;
};

static __always_inline struct v8_state *state_of(struct walk *walk)
{
	return (struct v8_state *)walk->own;
}

/* Sets the frame's check and position, and gives the hash of the block. */
static __always_inline __u64 locate_in_block(struct walk *walk, struct managed_frame *frame,
					     enum v8_frame_kind kind)
{
	__u64 pc = walk->registers[REG_PC] - !(walk->flags & FRAME_INTERRUPTED);
	__u64 block = pc - pc % V8_BLOCK_SIZE;
	__u64 hash = read_block_hash(&state_of(walk)->objects, block);
	frame->check = v8_block_check(block, hash) | kind;
	frame->position = pc - block;
	return hash;
}

/* The frame's offset is saved only before calls. A running handler has it in a register. */
static __always_inline void locate_in_bytecode(struct walk *walk, const struct v8_config *config,
					       struct managed_frame *frame,
					       struct bytecode_slots slots)
{
	__u64 first = config->bytecode_data - V8_HEAP_TAG;
	frame->check = V8_FRAME_UNPLACED;
	if (slots.array % 8 != V8_HEAP_TAG || (__u32)slots.offset)
		return;
	__u64 offset = (slots.offset >> V8_SMI_SHIFT) - first;
	__u64 running = walk->registers[REG_BYTECODE_OFFSET] - first;
	if (walk->depth <= 1 && walk->registers[REG_BYTECODE] == slots.array &&
	    running < user_u32(slots.array - V8_HEAP_TAG + BYTECODE_LENGTH))
		offset = running;
	frame->check = (__s64)offset < 0 ? V8_FRAME_ENTERING : V8_FRAME_INTERPRETED;
	frame->position = offset;
}

/* The frame of a function that is being entered, or of a builtin. */
static __always_inline struct managed_frame *
function_frame(struct walk *walk, const struct known_function *function, __u32 code)
{
	struct managed_frame *frame = &state_of(walk)->frame;
	*frame = (struct managed_frame){
		.anchor = walk->registers[REG_SP],
		.code = function->shared,
		.check = function->is_builtin ? V8_FRAME_UNPLACED : V8_FRAME_ENTERING,
		.detail = function->identity,
		.flags = function->is_builtin && code == CODE_BUILTIN ? MANAGED_CALLS_NATIVE : 0,
	};
	return frame;
}

/* Lists code that has no function. A builtin keeps its native frame. */
__noinline int list_other(struct walk *walk, const struct v8_config *config, __u32 code,
			  __u64 marker)
{
	if (!walk || !config || code == CODE_BUILTIN)
		return 0;
	struct managed_frame *frame = &state_of(walk)->frame;
	*frame =
		(struct managed_frame){ .anchor = walk->registers[REG_SP], .check = V8_FRAME_STUB };
	if (code == CODE_COMPILED && marker == NO_MARKER)
		frame->detail = locate_in_block(walk, frame, V8_FRAME_BARE_CODE);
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

/* Whether interrupted code is about to push this word just below the frame pointer. */
static __always_inline bool will_push(struct walk *walk, __u32 index)
{
	const struct frame_head *head = &state_of(walk)->head;
	return walk->depth <= 1 && head->mask >> index & 1 && head->fp == walk->registers[REG_FP];
}

static __always_inline __u64 head_word(struct walk *walk, __u32 index)
{
	return will_push(walk, index) ? state_of(walk)->head.words[index]
				      : stack_word(walk, walk->registers[REG_FP] - 8 * (index + 1));
}

static __always_inline struct bytecode_slots read_bytecode_slots(struct walk *walk)
{
	struct bytecode_slots slots = {};
	__u64 fp = walk->registers[REG_FP];
	if (fp + FP_BYTECODE_OFFSET >= walk->registers[REG_SP]) {
		slots.offset = stack_word(walk, fp + FP_BYTECODE_OFFSET);
		slots.array = stack_word(walk, fp + FP_BYTECODE);
	}
	return slots;
}

/* False if the word is no function. */
static __always_inline bool list_function(struct walk *walk, const struct v8_config *config,
					  __u32 code, __u64 address, struct bytecode_slots slots)
{
	const struct known_function *function =
		read_function(&state_of(walk)->objects, config, address);
	if (!function)
		return false;
	struct managed_frame *frame = function_frame(walk, function, code);
	if (!function->is_builtin && !will_push(walk, 1)) {
		if (code == CODE_COMPILED)
			locate_in_block(walk, frame, V8_FRAME_COMPILED);
		else
			locate_in_bytecode(walk, config, frame, slots);
	}
	add_managed_frame(walk, frame);
	return true;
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
	/* In the order of their addresses, so that the window on the stack never moves back. */
	struct bytecode_slots slots = read_bytecode_slots(walk);
	__u64 function = head_word(walk, 1), marker = head_word(walk, 0);
	state->code.expects_v8 = marker > LAST_ENTRY_MARKER;
	if (is_marker(marker)) {
		list_other(walk, config, code, marker);
	} else if (!list_function(walk, config, code, function, slots)) {
		if (code != CODE_COMPILED || config->regexp_marker != 0)
			return STEP_CUT;
		list_other(walk, config, code, NO_MARKER);
	}
	__u64 outer = stack_word(walk, fp), pc = stack_word(walk, fp + 8);
	return pc ? leave(walk, pc, fp + 16, outer) : STEP_CUT;
}

/* Lists code that has not finished its frame. */
__noinline int list_entering(struct walk *walk, const struct v8_config *config, __u32 code)
{
	if (!walk || !config)
		return 0;
	struct v8_state *state = state_of(walk);
	if (state->head.mask & 1 && is_marker(state->head.words[0]))
		return list_other(walk, config, code, state->head.words[0]);
	const struct known_function *function =
		state->head.mask & 2 ? read_function(&state->objects, config, state->head.words[1])
				     : NULL;
	if (!function)
		return list_other(walk, config, code, NO_MARKER);
	return add_managed_frame(walk, function_frame(walk, function, code));
}

static __always_inline enum step step_without_frame(struct walk *walk,
						    const struct v8_config *config, __u32 code,
						    const struct scan *scan)
{
	if (scan->builds_frame) {
		list_entering(walk, config, code);
		state_of(walk)->head.mask = 0;
	} else {
		list_other(walk, config, code, NO_MARKER);
	}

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
	struct scan *scan = array_at(&v8_scan, 0);
	if (!walk || !config || !scan)
		return STEP_CUT;
	/* WebAssembly may run whole functions without a frame. */
	bool in_javascript =
		code == CODE_COMPILED && !is_marker(stack_word(walk, walk->registers[REG_FP] - 8));
	enum scan_result result = scan_top_frame(walk, scan, code != CODE_COMPILED,
						 in_javascript ? SCAN_STEPS_SHORT : SCAN_STEPS_MAX);
	state_of(walk)->head = scan->head;
	switch (result) {
	case SCAN_FRAMED:
		return step_over_frame(walk, config, code);
	case SCAN_FRAMELESS:
		return step_without_frame(walk, config, code, scan);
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
		state->code = (struct known_code){};
		forget_objects(&state->objects);
		state->frames = state->head.mask = 0;
	}
	__u32 code = classify_code(walk, &state->code, config, walk->registers[REG_PC]);
	state->code.expects_v8 = code != CODE_NATIVE;
	if (code == CODE_NATIVE)
		return STEP_NATIVE;
	/* A barrier calls no more of V8's code, so only the second frame can be its caller. */
	bool needs_scan =
		walk->flags & FRAME_INTERRUPTED || (state->frames == 1 && code != CODE_COMPILED &&
						    follows_barrier(walk->registers[REG_PC]));
	state->frames++;
	return needs_scan ? step_by_scan(walk, config, code) : step_over_frame(walk, config, code);
}

#define OUTSIDE_NAME v8_walk_outside
#include "agent/bpf/program.bpf.h"
