/* Steps over the frame of an interpreted method. */
#pragma once

#include "agent/runtimes/hotspot/return_address.bpf.h"

enum {
	METASPACE_PAGE = 4096,
	LOCALS_SIZE_MAX = 8 << 16,
	/* What the interpreter pushes when it runs an intrinsic without a frame. */
	INTRINSIC_PUSHES_MAX = 40,
};

/* 0 if it cannot be read. */
static __always_inline __u64 class_check(struct java_cache *cache,
					 const struct method_layout *layout, __u64 pool)
{
	struct cached_class *cached = &cache->classes[cache_index(pool, CACHED_CLASS_BITS)];
	if (cached->pool == pool && cached->scope == walk_scope(cache))
		return cached->check;
	__u64 name = user_u64(user_u64(pool + layout->holder) + layout->class_name);
	__u64 check = name | (__u64)user_u32(name + layout->symbol_hash) << CLASS_HASH_SHIFT;
	*cached = (struct cached_class){ pool, walk_scope(cache), check };
	return check;
}

/* The VM allocates a ConstMethod just before its Method, so one read often gets both. */
__noinline int cache_method(struct walk *walk, const struct hotspot_config *config, __u64 method)
{
	struct java_cache *cache = array_at(&java_cache, 0);
	if (!walk || !config || !cache)
		return false;
	const struct method_layout *layout = &config->method;
	__u8 *scratch = java_walk(walk)->scratch;
	__u64 field = method + layout->const_method, page = field & -METASPACE_PAGE;
	__u64 start = field + sizeof(__u64) - SCRATCH_SIZE;
	start = start < page ? page : start; /* the page before may not be in RAM */
	if (!user_read(scratch, SCRATCH_SIZE, start))
		return false;
	__u64 const_method = header_field(walk, field - start), at = const_method - start;
	if (at > SCRATCH_SIZE - CONST_METHOD_READ_SIZE) {
		at = 0;
		if (!user_read(scratch, CONST_METHOD_READ_SIZE, const_method))
			return false;
	}
	__u64 check = class_check(cache, layout, header_field(walk, at + layout->pool));
	if (!check)
		return false;
	cache->methods[cache_index(method, CACHED_METHOD_BITS)] = (struct cached_method){
		.address = method,
		.scope = is_in(&config->archive, method) ? process_scope(walk) : walk_scope(cache),
		.bytecodes = const_method + layout->bytecodes,
		.check = check,
		.detail = header_field(walk, at + layout->code_size),
	};
	return true;
}

/* Fails unless one of the bytecode pointers is the method's. With none, it is at its start. */
static __always_inline bool add_interpreted(struct walk *walk, const struct hotspot_config *config,
					    __u64 method, __u64 live, __u64 saved)
{
	const struct java_cache *cache = array_at(&java_cache, 0);
	if (!cache)
		return false;
	const struct cached_method *cached =
		&cache->methods[cache_index(method, CACHED_METHOD_BITS)];
	bool holds = cached->address == method &&
		     (cached->scope == walk_scope(cache) || cached->scope == process_scope(walk));
	if (!holds && !cache_method(walk, config, method))
		return false;
	struct managed_frame frame = {
		.anchor = java_walk(walk)->anchor,
		.code = method,
		.check = cached->check,
		.detail = cached->detail,
	};
	__u64 start = cached->bytecodes, size = (__u16)frame.detail;
	if (live - start < size)
		frame.position = live - start;
	else if (saved - start < size)
		frame.position = saved - start;
	else if (size && (live || saved)) /* a native method has no bytecodes */
		return false;
	add_managed_frame(walk, &frame);
	return true;
}

static __always_inline bool is_entering(struct walk *walk, const struct hotspot_config *config)
{
	return is_in(&config->method_entries, walk->registers[REG_PC]) &&
	       walk->registers[X86_R13] - walk->registers[REG_SP] < LOCALS_SIZE_MAX;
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
	__u64 r13 = walk->registers[X86_R13], rbx = walk->registers[X86_RBX];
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
static __always_inline enum step step_interpreted(struct walk *walk,
						  const struct hotspot_config *config)
{
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP];
	bool being_built = walk->flags & FRAME_INTERRUPTED && sp > fp + SLOT_BYTECODE;
	if (fp - sp > FRAME_SIZE_MAX ||
	    !(java_walk(walk)->from_java || being_built || is_innermost(walk, config)))
		return STEP_NATIVE;
	__u64 live = walk->flags & FRAME_INTERRUPTED ? walk->registers[X86_R13] : 0;
	/* Slots are read upwards, so that the stack's window never moves back. */
	__u64 saved = stack_word(walk, fp + SLOT_BYTECODE);
	__u64 method = stack_word(walk, fp + SLOT_METHOD);
	if (being_built) {
		method = sp > fp + SLOT_METHOD ? walk->registers[X86_RBX] : method;
		live = saved = 0;
	}
	if (!add_interpreted(walk, config, method, live, saved))
		return STEP_NATIVE;
	__u64 caller_sp = stack_word(walk, fp + SLOT_CALLER_SP);
	if (caller_sp - fp > FRAME_SIZE_MAX)
		return STEP_CUT;
	return leave_frame(walk, config, fp + SLOT_RETURN, caller_sp);
}
