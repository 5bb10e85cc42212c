/* Steps over the frame of an interpreted method. */
#pragma once

#include "agent/runtimes/hotspot/return_address.bpf.h"

enum {
	LOCALS_SIZE_MAX = 8 << 16,
	/* What the interpreter pushes when it runs an intrinsic without a frame. */
	INTRINSIC_PUSHES_MAX = 40,
};

/* Fails unless one of the bytecode pointers is the method's. With none, it is at its start. */
__noinline int add_interpreted(struct walk *walk, const struct hotspot_config *config, __u64 method,
			       __u64 live, __u64 saved)
{
	if (!walk || !config)
		return false;
	const struct method_layout *layout = &config->method;
	__u64 const_method = user_u64(method + layout->const_method);
	if (!user_read(java_walk(walk)->scratch, 64, const_method))
		return false;
	__u64 holder = user_u64(header_field(walk, layout->pool) + layout->holder);
	__u64 name = user_u64(holder + layout->class_name);
	struct managed_frame frame = {
		.anchor = java_walk(walk)->anchor,
		.code = method,
		.check = name | (__u64)user_u32(name + layout->symbol_hash) << CLASS_HASH_SHIFT,
		.detail = header_field(walk, layout->code_size),
	};
	__u64 start = const_method + layout->bytecodes, size = (__u16)frame.detail;
	if (live - start < size)
		frame.position = live - start;
	else if (saved - start < size)
		frame.position = saved - start;
	else if (size && (live || saved)) /* a native method has no bytecodes */
		return false;
	if (name)
		add_managed_frame(walk, &frame);
	return name != 0;
}

static __always_inline bool is_entering(struct walk *walk, const struct hotspot_config *config)
{
	return is_in(&config->method_entries, walk->registers[REG_PC]) &&
	       walk->registers[REG_R13] - walk->registers[REG_SP] < LOCALS_SIZE_MAX;
}

/*
 * While a method is entered or left, fp is not its own. This moves the registers on to the caller
 * then, which takes the sample. Gives STEP_NATIVE if fp does point to the method's frame.
 */
__noinline int skip_missing_frame(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk || !config || !load_code(walk))
		return STEP_CUT;
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	__u64 r13 = walk->registers[REG_R13], rbx = walk->registers[REG_RBX];
	bool found;
	if (is_entering(walk, config)) {
		if (fp - sp <= -SLOT_LAST_SP && fp < r13)
			found = try_caller(walk, config, stack_word(walk, fp + SLOT_RETURN), r13,
					   stack_word(walk, fp), CALLS_ANOTHER);
		else if (code_at(walk, 0, 3) == MOV_RBP_RSP)
			found = try_caller(walk, config, stack_word(walk, sp + 8), r13, fp,
					   CALLS_ANOTHER);
		else
			found = try_moved_return(walk, config, r13);
	} else if (is_popping_return_address(walk)) {
		found = try_caller(walk, config, stack_word(walk, sp), rbx, fp, CALLS_ANOTHER);
	} else if (walk->registers[REG_PC] >= config->method_entries.end &&
		   is_in(&config->code_cache, r13)) {
		found = try_caller(walk, config, r13, rbx, fp, CALLS_ANOTHER);
	} else {
		return STEP_NATIVE;
	}
	return found ? STEP_DONE : STEP_CUT;
}

/*
 * Compiled code may leave fp pointing to an interpreted frame further out. That frame is in a
 * call, and its sp is not ours. The code before the method entries takes returns and exceptions.
 */
static __always_inline bool is_innermost(struct walk *walk, const struct hotspot_config *config)
{
	__u64 last_sp = interpreter_last_sp(walk, walk->registers[REG_FP]);
	return !last_sp || walk->registers[REG_PC] < config->method_entries.start ||
	       last_sp <= walk->registers[REG_SP] + INTRINSIC_PUSHES_MAX;
}

/* Gives STEP_NATIVE if there is no frame of a method. */
__noinline int step_interpreted(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk || !config)
		return STEP_CUT;
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	bool being_built = walk->flags & FRAME_INTERRUPTED && sp > fp + SLOT_BYTECODE;
	if (fp - sp > FRAME_SIZE_MAX ||
	    !(java_walk(walk)->from_java || being_built || is_innermost(walk, config)))
		return STEP_NATIVE;
	__u64 live = walk->flags & FRAME_INTERRUPTED ? walk->registers[REG_R13] : 0;
	__u64 method = stack_word(walk, fp + SLOT_METHOD);
	__u64 saved = stack_word(walk, fp + SLOT_BYTECODE);
	if (being_built) {
		method = sp > fp + SLOT_METHOD ? walk->registers[REG_RBX] : method;
		live = saved = 0;
	}
	if (!add_interpreted(walk, config, method, live, saved))
		return STEP_NATIVE;
	__u64 caller_sp = stack_word(walk, fp + SLOT_CALLER_SP);
	if (caller_sp - fp > FRAME_SIZE_MAX)
		return STEP_CUT;
	return leave_frame(walk, config, fp + SLOT_RETURN, caller_sp);
}
