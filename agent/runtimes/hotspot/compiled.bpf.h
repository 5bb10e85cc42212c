/* Steps over the frame of an nmethod: a compiled method, or the wrapper of a native one. */
#pragma once

#include "agent/runtimes/hotspot/return_address.bpf.h"

enum {
	PUSHED_MAX = 4096, /* a collector's barrier may save every vector register */
	WRAPPER_GROWTH_MAX = ARGUMENTS_SIZE_MAX,
};

static __always_inline void add_compiled(struct walk *walk, __u32 position, __u32 flags)
{
	const struct blob *blob = &java_walk(walk)->current;
	struct managed_frame frame = {
		.anchor = java_walk(walk)->anchor,
		.code = blob->start,
		.check = blob->compile_id,
		.detail = blob->owner,
		.position = position,
		.flags = HOTSPOT_COMPILED | flags,
	};
	add_managed_frame(walk, &frame);
}

/*
 * Between its calls of Java methods, compiled code may push registers. So the return address lies
 * where the frame's size says, or higher.
 */
__noinline int search_above_frame(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk || !config)
		return STEP_CUT;
	__u64 sp = walk->registers[REG_SP] + java_walk(walk)->current.frame_size;
	if (has_pushed_pair(walk->registers[REG_PC]))
		sp += 16;
	__u64 slot = (sp - 8) | 8;
	int needed = CALLS_UNKNOWN;
	for (int pushed = 0; pushed < PUSHED_MAX; pushed += STACK_ALIGNMENT) {
		__u64 pc = stack_word(walk, slot + pushed),
		      fp = stack_word(walk, slot + pushed - 8);
		int evidence = judge_return(walk, config, pc, slot + pushed + 8, fp);
		if (evidence >= needed)
			return enter_caller(walk, pc, slot + pushed + 8, fp, 0);
		/*
		 * That may have been the true one: from a call that has been linked anew, in code
		 * that is not in RAM, or the barrier above a virtual thread's frames.
		 */
		if (evidence == CALLS_ANOTHER || (!pushed && is_in(&config->code_cache, pc)))
			return STEP_CUT;
	}
	return STEP_CUT;
}

/*
 * A wrapper pushes registers in its slow paths, and keeps a frame pointer. But the one that enters
 * a virtual thread calls frames that came from the heap, with whatever they had saved of it.
 */
static __always_inline enum step leave_wrapper(struct walk *walk,
					       const struct hotspot_config *config)
{
	__u64 fp = walk->registers[REG_FP];
	__u64 usual = walk->registers[REG_SP] + java_walk(walk)->current.frame_size - 16;
	if (java_walk(walk)->from_java &&
	    try_frame(walk, config, usual + SLOT_RETURN, CALLS_ANOTHER))
		return STEP_DONE;
	if (fp - usual > WRAPPER_GROWTH_MAX)
		return STEP_CUT;
	if (!(walk->flags & FRAME_INTERRUPTED))
		return leave_frame(walk, config, fp + SLOT_RETURN, fp + 16);
	return try_frame(walk, config, fp + SLOT_RETURN, CALLS_ANOTHER) ? STEP_DONE : STEP_CUT;
}

static __always_inline enum step leave_whole_frame(struct walk *walk,
						   const struct hotspot_config *config)
{
	const struct java_walk *java = java_walk(walk);
	if (java->current.is_native_wrapper)
		return leave_wrapper(walk, config);
	if (!java->from_java)
		return search_above_frame(walk, config);
	__u64 caller_sp = walk->registers[REG_SP] + java->current.frame_size;
	return leave_frame(walk, config, caller_sp - 8, caller_sp);
}

__noinline int step_interrupted_nmethod(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk || !config || !load_code(walk))
		return STEP_CUT;
	const struct blob *blob = &java_walk(walk)->current;
	__u32 position = walk->registers[REG_PC] - blob->start - blob->code;
	__u32 flags = HOTSPOT_IN_PROLOGUE;
	int shape = blob->frame_size ? prologue_shape(walk, position) : SHAPE_NONE;
	if (shape == SHAPE_WHOLE && (__s32)position >= blob->frame_complete) {
		shape = epilogue_shape(walk, config);
		flags = shape == SHAPE_WHOLE ? 0 : HOTSPOT_IN_EPILOGUE;
	}
	add_compiled(walk, flags ? 0 : position, flags);

	__u64 sp = walk->registers[REG_SP];
	bool found;
	if (shape == SHAPE_NONE)
		found = try_frameless(walk, config, sp, CALLS_ANOTHER);
	else if (shape == SHAPE_FP_PUSHED)
		found = try_frame(walk, config, sp + 8, CALLS_ANOTHER);
	else if (shape == SHAPE_FP_UNSAVED)
		found = try_frameless(walk, config, sp + blob->frame_size - 8, CALLS_ANOTHER);
	else
		return leave_whole_frame(walk, config);
	return found ? STEP_DONE : STEP_CUT;
}

static __always_inline enum step step_calling_nmethod(struct walk *walk,
						      const struct hotspot_config *config)
{
	const struct java_walk *java = java_walk(walk);
	const struct blob *blob = &java->current;
	__u64 pc = walk->registers[REG_PC];
	if (is_deopt_handler(blob, pc))
		pc = stack_word(walk, walk->registers[REG_SP] + blob->original_pc);
	if (!is_in_blob(blob, pc) || !blob->frame_size)
		return STEP_CUT;
	add_compiled(walk, pc - blob->start - blob->code, java->from_java ? HOTSPOT_AT_CALL : 0);
	return leave_whole_frame(walk, config);
}
