/* Lists the control frames of the sampled thread or fiber, and steps over YJIT's native frames. */
#include "agent/runtimes/ruby/step.bpf.h"

enum {
	NESTING_MAX = 32, /* of blocks in one method */
	STACK_WORDS_MAX = 1 << 28,
	DTV_POINTER = 8, /* on x86-64, with glibc and musl */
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
	       (state->end - context->frame) % config->frame_size == 0;
}

static __always_inline bool runtime_begin(struct walk *walk, const void *untyped)
{
	const struct ruby_config *config = untyped;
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

static __always_inline bool read_env(struct ruby_env *env, __u64 ep)
{
	return user_read(env, sizeof(*env), ep - __builtin_offsetof(struct ruby_env, flags)) &&
	       env->flags & 1;
}

/*
 * Goes from a block's environment out to that of the method or file in which it is written. If that
 * fails the block is named without its class.
 */
__noinline int find_local_env(struct walk *walk)
{
	if (!walk)
		return false;
	struct state *state = state_of(walk);
	for (int i = 0; i < NESTING_MAX; i++) {
		if ((state->env.flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_EVAL)
			state->frame.flags |= RUBY_OUTSIDE_METHOD;
		if (state->env.flags & RUBY_ENV_LOCAL)
			return true;
		if (!read_env(&state->env, state->env.outer & ~3ULL))
			break;
	}
	return false;
}

/* Describes the frame as the method of the local environment. */
__noinline int read_method(struct walk *walk)
{
	if (!walk)
		return false;
	struct state *state = state_of(walk);
	struct ruby_method_entry entry;
	__u64 address = state->env.method_entry;
	user_read(&entry, sizeof(entry), address);
	/* A method that has set $~ or $_ keeps its entry beside them. */
	if ((entry.flags & RUBY_IMEMO_MASK) == RUBY_IMEMO_SVAR) {
		address = user_u64(address + RUBY_SVAR_METHOD_ENTRY);
		user_read(&entry, sizeof(entry), address);
	}
	if ((entry.flags & RUBY_IMEMO_MASK) != RUBY_IMEMO_METHOD_ENTRY)
		return false;
	state->frame.code = entry.definition;
	state->frame.detail = address;
	state->frame.check =
		user_u64(entry.definition + __builtin_offsetof(struct ruby_definition, serial));
	return true;
}

/*
 * Takes a string, or an array that begins with one. The address stands in for bytes that cannot be
 * read: labels such as "<main>" lie in Ruby's file, whose pages a forked child has not mapped.
 */
__noinline __u64 text_check(__u64 address, __u32 minor)
{
	struct ruby_string string;
	user_read(&string, sizeof(string), address);
	if ((string.flags & RUBY_TYPE_MASK) == RUBY_TYPE_ARRAY) {
		address = user_u64(address + RUBY_ARRAY_ITEMS);
		user_read(&string, sizeof(string), address);
	}
	if (!ruby_string_resolve(&string, address, minor))
		return 0;
	__u64 tail[RUBY_TAIL_WORDS] = { 0 };
	__u64 size = opaque(string.length < sizeof(tail) ? string.length : sizeof(tail));
	if (size > sizeof(tail) || !user_read(tail, size, string.bytes + string.length - size))
		return ruby_mix(string.length, string.bytes);
	return ruby_text_check(string.length, tail);
}

__noinline int read_ruby_code(struct walk *walk, __u64 iseq, __u64 pc, __u32 minor)
{
	if (!walk)
		return false;
	struct state *state = state_of(walk);
	struct managed_frame *frame = &state->frame;
	if (!find_local_env(walk) || (state->env.flags & RUBY_MAGIC_MASK) != RUBY_MAGIC_METHOD)
		frame->flags |= RUBY_OUTSIDE_METHOD;
	else if (!read_method(walk))
		return false;

	__u64 head[RUBY_ISEQ_BODY / sizeof(__u64) + 1];
	user_read(head, sizeof(head), iseq);
	frame->code = head[RUBY_ISEQ_BODY / sizeof(__u64)];
	if ((head[0] & RUBY_IMEMO_MASK) != RUBY_IMEMO_ISEQ ||
	    !user_read(&state->body, sizeof(state->body), frame->code))
		return false;
	frame->check = ruby_body_check(&state->body, frame->check);
	if (frame->flags & RUBY_OUTSIDE_METHOD)
		frame->check = ruby_mix(ruby_mix(frame->check, text_check(state->body.path, minor)),
					text_check(state->body.label, minor));
	/* YJIT leaves what was there until the frame makes a call. */
	__u64 position = (pc - state->body.instructions) / sizeof(__u64);
	frame->position = position <= state->body.size ? position : 0;
	return true;
}

/* False if there is no control frame at that address. */
__noinline int add_control_frame(struct walk *walk, __u64 address, __u32 minor)
{
	if (!walk)
		return false;
	struct state *state = state_of(walk);
	__u64 pc = stack_word(walk, address + RUBY_FRAME_PC);
	__u64 iseq = stack_word(walk, address + RUBY_FRAME_ISEQ);
	if (!read_env(&state->env, stack_word(walk, address + RUBY_FRAME_EP)))
		return false;
	state->frame =
		(struct managed_frame){ .flags = state->env.flags & RUBY_ENV_FINISH ? MANAGED_ENTRY
										    : 0 };
	bool known;
	switch (state->env.flags & RUBY_MAGIC_MASK) {
	case RUBY_MAGIC_IFUNC: /* a block that is written in C */
	case RUBY_MAGIC_DUMMY:
		return true;
	case RUBY_MAGIC_CFUNC:
		state->frame.flags = RUBY_C_METHOD;
		known = read_method(walk);
		break;
	case RUBY_MAGIC_TOP:
		if (!pc)
			return true; /* an extension's Init function runs */
		__attribute__((fallthrough));
	case RUBY_MAGIC_METHOD:
	case RUBY_MAGIC_BLOCK:
	case RUBY_MAGIC_CLASS:
	case RUBY_MAGIC_EVAL:
	case RUBY_MAGIC_RESCUE:
		known = read_ruby_code(walk, iseq, pc, minor);
		break;
	default:
		return false;
	}
	if (!known)
		state->frame = (struct managed_frame){ .flags = state->frame.flags };
	add_managed_frame(walk, &state->frame);
	return true;
}

static __always_inline bool runtime_next(struct walk *walk, const void *untyped)
{
	const struct ruby_config *config = untyped;
	struct state *state = state_of(walk);
	__u64 address = state->context.frame;
	state->context.frame += config->frame_size;
	/* The outermost frame is a dummy. */
	if (state->context.frame >= state->end) {
		add_marker(walk, RUBY_BASE, state->context.tag);
		return false;
	}
	/* The innermost frame may be half written. */
	if (add_control_frame(walk, address, config->minor) || address == state->innermost)
		return true;
	walk->managed_cut = true;
	return false;
}

#define RUNTIME_LISTS_FRAMES
#define RUNTIME_UNWINDS
#include "agent/bpf/program.bpf.h"
