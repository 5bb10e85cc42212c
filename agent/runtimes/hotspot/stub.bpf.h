/* Steps over generated code that is no method: intrinsics, adapters, and ways in and out of Java.
 */
#pragma once

#include "agent/runtimes/hotspot/return_address.bpf.h"

enum {
	STUB_FRAME_MAX = 8192,
	STUB_PUSHES_MAX = 48,
	/* How far the call stub reaches from its return address. */
	CALL_STUB_BEHIND = 256,
	CALL_STUB_AHEAD = 96,
};

/* The first bytes of a blob's name. */
enum {
	NAME_ADAPTER = 0x4932432f,        /* I2C/C2I adapters */
	NAME_HANDLE_ADAPTER = 0x4d657468, /* MethodHandles adapters */
	NAME_DISPATCH = 0x76746162,       /* vtable chunks */
	NAME_INLINE_CACHE = 0x496e6c69,   /* InlineCacheBuffer */
	NAME_UPCALL = 0x75706361,         /* upcall_stub */
};

static __always_inline void add_stub(struct walk *walk, __u32 flags)
{
	const struct blob *blob = &java_walk(walk)->current;
	struct managed_frame frame = {
		.anchor = java_walk(walk)->anchor,
		.code = blob->start,
		.check = blob->owner,
		.detail = blob->size,
		.position = walk->registers[REG_PC] - blob->start,
		.flags = HOTSPOT_STUB | flags,
	};
	add_managed_frame(walk, &frame);
}

/* After a tail call, it follows a direct call of some other function. */
static __always_inline bool is_native_return(const struct hotspot_config *config, __u64 pc)
{
	return !is_in(&config->code_cache, pc) && call_target(pc) != CALL_NONE;
}

/* Leaves a stub that native code has called, and that keeps a frame pointer. */
__noinline int leave_entry_stub(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk || !config)
		return false;
	__u64 fp = walk->registers[REG_FP], pc = stack_word(walk, fp + SLOT_RETURN);
	bool is_call_stub = walk->registers[REG_PC] == config->call_stub_return;
	if (fp - walk->registers[REG_SP] > STUB_FRAME_MAX ||
	    !(is_call_stub || is_native_return(config, pc)))
		return false;
	walk->registers[REG_BASE] = is_call_stub ? stack_word(walk, fp + SLOT_CALL_STUB_RBX) : 0;
	enter_caller(walk, pc, fp + 16, stack_word(walk, fp), 0);
	return true;
}

/* An adapter for compiled callers keeps their sp in r13. Other callers are found by fp. */
static __always_inline bool leave_adapter(struct walk *walk, const struct hotspot_config *config)
{
	__u64 sp = walk->registers[REG_SP], r13 = walk->registers[X86_R13];
	__u64 rax = walk->registers[X86_RAX], fp = walk->registers[REG_FP];
	if (code_at(walk, -1, 4) == 0x584c8bec) /* pop rax; mov r13, rsp */
		return try_caller(walk, config, rax, sp, fp, CALLS_ANOTHER);
	bool may_have_moved = r13 - sp < ARGUMENTS_SIZE_MAX;
	/* Until the adapter takes the return address into rax, r13 is left from an earlier call. */
	return (may_have_moved && try_caller(walk, config, rax, r13, fp, CALLS_ANOTHER)) ||
	       try_frameless(walk, config, sp, CALLS_ANOTHER) ||
	       (may_have_moved && try_moved_return(walk, config, r13));
}

/* To link its caller to new code, an adapter saves all registers, r13 with its first sp. */
static __always_inline bool leave_linking_adapter(struct walk *walk,
						  const struct hotspot_config *config)
{
	if (!load_code(walk))
		return false;
	__u64 registers = walk->registers[REG_SP] + saved_fpu_size(walk);
	__u64 slot = stack_word(walk, registers + SAVED_R13);
	return slot == registers + SAVED_REGISTERS_SIZE &&
	       try_frameless(walk, config, slot, CALLS_ANOTHER);
}

/* A stub saves fp where it then points, or first of all and uses it for data, or leaves it alone.
 */
static __always_inline __u64 find_caller_fp(struct walk *walk, __u64 slot, __u64 pc)
{
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	if (sp <= fp && fp < slot)
		return stack_word(walk, fp);
	if (sp < slot && (__u8)user_u32(call_target(pc)) == PUSH_RBP)
		return stack_word(walk, slot - 8);
	return fp;
}

/*
 * The barrier at an nmethod's entry pushes -1 before it saves fp. A search would not do: its frame
 * has unwritten slots, with the return addresses of its earlier calls.
 */
__noinline int try_entry_barrier(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk)
		return false;
	__u64 fp = walk->registers[REG_FP], slot = fp + SLOT_RETURN + 8;
	return stack_word(walk, fp + SLOT_RETURN) == (__u64)-1 &&
	       try_caller(walk, config, stack_word(walk, slot), slot + 8, stack_word(walk, fp),
			  CALLS_CURRENT);
}

static __always_inline bool try_frame_pointer(struct walk *walk,
					      const struct hotspot_config *config)
{
	__u64 fp = walk->registers[REG_FP];
	return fp - walk->registers[REG_SP] < STUB_FRAME_MAX &&
	       (try_frame(walk, config, fp + SLOT_RETURN, CALLS_CURRENT) ||
		try_entry_barrier(walk, config));
}

/* The last resort: the nearest return address of a call that leads into this stub's blob. */
__noinline int search_for_call(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk)
		return false;
	__u64 sp = walk->registers[REG_SP];
	for (int i = 0; i < STUB_PUSHES_MAX; i++) {
		__u64 slot = sp + 8 * i, pc = stack_word(walk, slot);
		if (!config || !is_in(&config->code_cache, pc))
			continue;
		if (try_caller(walk, config, pc, slot + 8, find_caller_fp(walk, slot, pc),
			       CALLS_CURRENT))
			return true;
	}
	return false;
}

/* The VM calls some stubs itself, and libraries call the fast accessors of JNI. */
static __always_inline bool return_to_native(struct walk *walk, const struct hotspot_config *config,
					     __u64 slot)
{
	__u64 pc = stack_word(walk, slot);
	if (!is_native_return(config, pc))
		return false;
	enter_caller(walk, pc, slot + 8, walk->registers[REG_FP], 0);
	return true;
}

__noinline int leave_interrupted_stub(struct walk *walk, const struct hotspot_config *config,
				      __u32 name)
{
	if (!walk || !config || !load_code(walk))
		return false;
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	__u32 size = java_walk(walk)->current.frame_size;
	if (name == NAME_ADAPTER || name == NAME_HANDLE_ADAPTER)
		return leave_adapter(walk, config);
	if (name == NAME_DISPATCH || name == NAME_INLINE_CACHE)
		return try_frameless(walk, config, sp, CALLS_ANOTHER);
	if (code_at(walk, 0, 1) == RET || code_at(walk, 0, 4) == (PUSH_RBP << 24 | MOV_RBP_RSP))
		return try_frameless(walk, config, sp, CALLS_ANOTHER) ||
		       return_to_native(walk, config, sp);
	if (code_at(walk, -1, 4) == (PUSH_RBP << 24 | MOV_RBP_RSP))
		return try_frame(walk, config, sp + 8, CALLS_ANOTHER) ||
		       return_to_native(walk, config, sp + 8);

	__u64 into_call_stub =
		walk->registers[REG_PC] + CALL_STUB_BEHIND - config->call_stub_return;
	if ((name == NAME_UPCALL || into_call_stub < CALL_STUB_BEHIND + CALL_STUB_AHEAD) &&
	    leave_entry_stub(walk, config))
		return true;
	if (size)
		return try_frame(walk, config, sp + size - 8,
				 fp == sp + size - 16 ? CALLS_ANOTHER : CALLS_CURRENT) ||
		       try_frame_pointer(walk, config) || search_for_call(walk, config);
	if (try_frameless(walk, config, sp, CALLS_CURRENT) || try_frame_pointer(walk, config) ||
	    try_frameless(walk, config, sp, CALLS_ANOTHER))
		return true;
	return (fp == sp ? leave_entry_stub(walk, config) : return_to_native(walk, config, sp)) ||
	       search_for_call(walk, config);
}

__noinline int leave_calling_stub(struct walk *walk, const struct hotspot_config *config,
				  __u32 name)
{
	if (!walk || !config)
		return false;
	__u64 sp = walk->registers[REG_SP], size = java_walk(walk)->current.frame_size;
	if (name == NAME_ADAPTER)
		return leave_linking_adapter(walk, config);
	if (name == NAME_UPCALL)
		return leave_entry_stub(walk, config);
	if (size)
		return leave_frame(walk, config, sp + size - 8, sp + size) == STEP_DONE;
	/* Stubs that pass an exception on are jumped to, and only align the stack. */
	return try_frame_pointer(walk, config) ||
	       try_frameless(walk, config, sp | 8, CALLS_ANOTHER) || search_for_call(walk, config);
}

static __always_inline enum step step_stub(struct walk *walk, const struct hotspot_config *config)
{
	bool interrupted = walk->flags & FRAME_INTERRUPTED, found;
	if (java_walk(walk)->from_java ||
	    (!interrupted && walk->registers[REG_PC] == config->call_stub_return)) {
		/* Or it is the barrier above a virtual thread's frames that are still in the heap.
		 */
		add_stub(walk, HOTSPOT_HIDDEN);
		return leave_entry_stub(walk, config) ? STEP_DONE : STEP_CUT;
	}
	add_stub(walk, 0);
	__u32 name = __builtin_bswap32(user_u32(java_walk(walk)->current.owner));
	found = interrupted ? leave_interrupted_stub(walk, config, name)
			    : leave_calling_stub(walk, config, name);
	return found ? STEP_DONE : STEP_CUT;
}
