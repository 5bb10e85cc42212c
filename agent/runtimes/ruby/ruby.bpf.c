/* Lists the control frames of the sampled thread or fiber, and steps over YJIT's native frames. */
#include "agent/runtimes/ruby/code.bpf.h"
#include "agent/runtimes/ruby/step.bpf.h"
#include "agent/runtimes/ruby/vm_stack.bpf.h"

enum {
	NESTING_MAX = 32, /* of blocks in one method */
	STACK_WORDS_MAX = 1 << 28,
	DTV_POINTER = 8, /* on x86-64, with glibc and musl */
	FRAMES_AT_ONCE = 4,
};

/* No other thread-local pointer leads to a stack with a whole number of frames. */
__noinline int try_slot(struct walk *walk, const struct ruby_config *config, __u64 slot)
{
	if (!walk || !config)
		return false;
	struct state *state = state_of(walk);
	struct ruby_context *context = &state->context;
	__u64 address = config->slot_count == 1 ? user_u64(slot) : stack_word(walk, slot);
	if (!ruby_is_pointer(address) || !user_read(context, sizeof(*context), address))
		return false;
	state->innermost = context->frame;
	state->end = context->stack + context->stack_words * sizeof(__u64);
	return ruby_is_pointer(context->stack) && context->stack_words <= STACK_WORDS_MAX &&
	       context->frame > context->stack && context->frame < state->end &&
	       (state->end - context->frame) % (config->frame_size ?: 1) == 0;
}

static __always_inline bool runtime_begin(struct walk *walk, const void *untyped)
{
	const struct ruby_config *config = untyped;
	struct code_cache *cache = array_at(&ruby_codes, 0);
	struct vm_stack *stack = array_at(&ruby_vm_stack, 0);
	if (!cache || !stack)
		return false;
	state_of(walk)->walk_number = ++cache->walk_number;
	stack->values.count = stack->frames.count = 0;
	__u64 slots = walk->thread_pointer;
	if (config->dtv_entry)
		slots = user_u64(user_u64(slots + DTV_POINTER) + config->dtv_entry);
	__u32 count = ruby_is_pointer(slots) ? config->slot_count : 0;
	for (__u32 i = 0; i < RUBY_SLOTS_MAX && i < count; i++)
		if (try_slot(walk, config, slots + config->slots_offset + i * sizeof(__u64)))
			return true;
	state_of(walk)->end = 0;
	return false;
}

/*
 * Goes from a block's environment out to that of the method or file in which it is written. If that
 * fails the block is named without its class.
 */
__noinline int find_local_env(struct walk *walk, const struct vm_stack *stack)
{
	if (!walk || !stack)
		return false;
	struct state *state = state_of(walk);
	for (int i = 0; i < NESTING_MAX; i++) {
		if ((state->env.flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_EVAL)
			state->frame.flags |= RUBY_OUTSIDE_METHOD;
		if (state->env.flags & RUBY_ENV_LOCAL)
			return true;
		if (!load_env(state, stack, state->env.outer & ~3ULL))
			break;
	}
	return false;
}

static __always_inline void find_method(struct walk *walk, const struct vm_stack *stack)
{
	struct state *state = state_of(walk);
	bool is_local = state->env.flags & RUBY_ENV_LOCAL || find_local_env(walk, stack);
	if (is_local && (state->env.flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_METHOD)
		state->control.holder = state->env.method_entry;
	if (!state->control.holder)
		state->frame.flags |= RUBY_OUTSIDE_METHOD;
}

/* False if there is no control frame where the context points. */
static __always_inline bool add_control_frame(struct walk *walk, struct code_cache *cache,
					      struct vm_stack *stack, __u32 minor)
{
	struct state *state = state_of(walk);
	struct control_frame *control = &state->control;
	__u64 ep = load_control_frame(state, stack);
	copy_envs(state, stack, ep);
	if (!load_env(state, stack, ep))
		return false;
	state->frame =
		(struct managed_frame){ .flags = state->env.flags & RUBY_ENV_FINISH ? MANAGED_ENTRY
										    : 0 };
	switch (state->env.flags & RUBY_MAGIC_MASK) {
	case RUBY_MAGIC_IFUNC: /* a block that is written in C */
	case RUBY_MAGIC_DUMMY:
		return true;
	case RUBY_MAGIC_CFUNC:
		state->frame.flags = RUBY_C_METHOD;
		*control = (struct control_frame){ .holder = state->env.method_entry };
		break;
	case RUBY_MAGIC_TOP:
		if (!control->pc)
			return true; /* an extension's Init function runs */
		__attribute__((fallthrough));
	case RUBY_MAGIC_METHOD:
	case RUBY_MAGIC_BLOCK:
	case RUBY_MAGIC_CLASS:
	case RUBY_MAGIC_EVAL:
	case RUBY_MAGIC_RESCUE:
		find_method(walk, stack);
		break;
	default:
		return false;
	}
	describe_frame(walk, cache, minor);
	add_managed_frame(walk, &state->frame);
	return true;
}

/* Lists a few frames in one call, since calls are slow. Tells whether more follow. */
__noinline int add_control_frames(struct walk *walk, const struct ruby_config *config)
{
	struct code_cache *cache = array_at(&ruby_codes, 0);
	struct vm_stack *stack = array_at(&ruby_vm_stack, 0);
	if (!walk || !config || !cache || !stack)
		return false;
	struct state *state = state_of(walk);
	for (int i = 0; i < FRAMES_AT_ONCE; i++) {
		/* The outermost frame is a dummy. */
		if (state->context.frame + config->frame_size >= state->end) {
			add_marker(walk, RUBY_BASE, state->context.tag);
			return false;
		}
		/* The innermost frame may be half written. */
		if (!add_control_frame(walk, cache, stack, config->minor) &&
		    state->context.frame != state->innermost)
			walk->managed_cut = true;
		if (walk->managed_cut)
			return false;
		state->context.frame += config->frame_size;
	}
	return true;
}

static __always_inline bool runtime_next(struct walk *walk, const void *config)
{
	return add_control_frames(walk, config);
}

#define RUNTIME_LISTS_FRAMES
#define RUNTIME_UNWINDS
#define OUTSIDE_NAME ruby_walk_outside
#include "agent/bpf/program.bpf.h"
