/*
 * Judges whether a word is the return address of the current frame. Frames have slots that are
 * never written, and those hold the return addresses of earlier calls.
 */
#pragma once

#include "agent/runtimes/hotspot/x86_64.bpf.h"

enum {
	ARGUMENTS_SIZE_MAX = 2200, /* 255 words, and padding */
};

enum evidence {
	NO_RETURN,     /* no frame is waiting there */
	CALLS_ANOTHER, /* its call leads to another method now */
	CALLS_UNKNOWN, /* its call is virtual, or goes through an adapter */
	CALLS_CURRENT, /* its call leads into the current blob or method */
};

/* Where the interpreter's sp was when it invoked a method; 0 while it runs itself. */
static __always_inline __u64 interpreter_last_sp(struct walk *walk, __u64 fp)
{
	__s64 slot = stack_word(walk, fp + SLOT_LAST_SP);
	return slot < 0 ? fp + (__u64)slot * 8
			: (__u64)slot; /* from Java 22 on, in words from fp */
}

static __always_inline enum evidence judge_interpreter(struct walk *walk, __u64 pc, __u64 sp,
						       __u64 fp)
{
	if (fp - sp > FRAME_SIZE_MAX)
		return NO_RETURN;
	__u64 last_sp = interpreter_last_sp(walk, fp), target = call_target(pc);
	if (is_in_blob(&java_walk(walk)->current, target))
		return CALLS_CURRENT;
	if (last_sp)
		return last_sp + STACK_ALIGNMENT - sp < ARGUMENTS_SIZE_MAX ? CALLS_UNKNOWN
									   : NO_RETURN;
	return target == CALL_INDIRECT ? CALLS_UNKNOWN : NO_RETURN;
}

static __always_inline enum evidence judge_target(struct walk *walk,
						  const struct hotspot_config *config, __u64 target)
{
	const struct java_walk *java = java_walk(walk);
	if (target == CALL_INDIRECT || is_in(&config->interpreter, target))
		return CALLS_UNKNOWN;
	if (!find_other_blob(walk, config, target))
		return NO_RETURN;
	/* Stubs and the intrinsics of method handles jump on to the method. */
	if (!java->other.is_nmethod || !java->other.frame_size)
		return CALLS_UNKNOWN;
	if (java->other.owner == java->current.owner)
		return CALLS_CURRENT;
	return is_interpreter_stub(target) ? CALLS_UNKNOWN : CALLS_ANOTHER;
}

/* sp and fp are the caller's, if pc is right. */
__noinline int judge_return(struct walk *walk, const struct hotspot_config *config, __u64 pc,
			    __u64 sp, __u64 fp)
{
	if (!walk || !config || !is_in(&config->code_cache, pc))
		return NO_RETURN;
	if (is_in(&config->interpreter, pc))
		return judge_interpreter(walk, pc, sp, fp);
	if (pc == config->call_stub_return)
		return fp - sp < 2 * ARGUMENTS_SIZE_MAX ? CALLS_UNKNOWN : NO_RETURN;

	const struct java_walk *java = java_walk(walk);
	__u64 target = call_target(pc);
	if (is_in_blob(&java->current, target))
		return CALLS_CURRENT;
	if (sp % STACK_ALIGNMENT || !find_other_blob(walk, config, pc))
		return NO_RETURN;
	const struct blob *caller = &java->other;
	if (caller->is_nmethod && !caller->is_native_wrapper &&
	    !is_in(&config->code_cache, stack_word(walk, sp + caller->frame_size - 8)))
		return NO_RETURN;
	if (is_deopt_handler(caller, pc))
		return CALLS_UNKNOWN;
	return judge_target(walk, config, target);
}

/* Enters the caller if the evidence for it is at least as good as needed. */
static __always_inline bool try_caller(struct walk *walk, const struct hotspot_config *config,
				       __u64 pc, __u64 sp, __u64 fp, enum evidence needed)
{
	if (judge_return(walk, config, pc, sp, fp) < (int)needed)
		return false;
	enter_caller(walk, pc, sp, fp, 0);
	return true;
}

/* The same for the return address in a slot, with the caller's fp in the slot below. */
__noinline int try_frame(struct walk *walk, const struct hotspot_config *config, __u64 slot,
			 int needed)
{
	return walk && try_caller(walk, config, stack_word(walk, slot), slot + 8,
				  stack_word(walk, slot - 8), needed);
}

/* The same where fp is still the caller's. */
__noinline int try_frameless(struct walk *walk, const struct hotspot_config *config, __u64 slot,
			     int needed)
{
	return walk && try_caller(walk, config, stack_word(walk, slot), slot + 8,
				  walk->registers[REG_FP], needed);
}

/*
 * Adapters and the interpreter's entries move the return address through rax while they make room
 * for arguments and locals. caller_sp is where the caller's frame starts.
 */
__noinline int try_moved_return(struct walk *walk, const struct hotspot_config *config,
				__u64 caller_sp)
{
	if (!walk)
		return false;
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	return try_caller(walk, config, walk->registers[X86_RAX], caller_sp, fp, CALLS_ANOTHER) ||
	       try_caller(walk, config, stack_word(walk, sp), caller_sp, fp, CALLS_ANOTHER);
}

/* For a frame whose return address needs no judging, since the frame's size is certain. */
static __always_inline enum step leave_frame(struct walk *walk, const struct hotspot_config *config,
					     __u64 slot, __u64 caller_sp)
{
	__u64 fp = stack_word(walk, slot - 8), pc = stack_word(walk, slot);
	if (!is_in(&config->code_cache, pc))
		return STEP_CUT;
	return enter_caller(walk, pc, caller_sp, fp, 0);
}
