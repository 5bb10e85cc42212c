/*
 * Reads the VM's stack in large pieces. It has values and environments from its start up, and
 * control frames from its end down.
 */
#pragma once

#include "agent/runtimes/ruby/state.bpf.h"

enum {
	COPY_WORDS = 192,
	ENV_WORDS = sizeof(struct ruby_env) / sizeof(__u64),
	FRAME_WORDS = RUBY_FRAME_EP / sizeof(__u64) + 1, /* as far as they are used */
};

struct copy {
	__u64 address, count;
	__u64 words[COPY_WORDS];
};

struct vm_stack {
	struct copy values, frames;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct vm_stack);
} ruby_vm_stack SEC(".maps");

static __always_inline __u64 copy_limit(__u64 size)
{
	return size < COPY_WORDS * sizeof(__u64) ? size : COPY_WORDS * sizeof(__u64);
}

__noinline int copy_fill(struct copy *copy, __u64 address, __u64 size)
{
	if (!copy || size > sizeof(copy->words))
		return false;
	copy->address = address;
	copy->count = user_read(copy->words, size, address) ? size / sizeof(__u64) : 0;
	return true;
}

/* NULL unless the copy has so many words at that address. */
static __always_inline const __u64 *copy_find(const struct copy *copy, __u64 address, __u64 count)
{
	__u64 index = opaque((address - copy->address) / sizeof(__u64));
	if (index > COPY_WORDS - count || opaque(index) + count > copy->count)
		return NULL;
	return &copy->words[index];
}

/* Loads the control frame to which the context points, and gives its ep or 0. */
static __always_inline __u64 load_control_frame(struct state *state, struct vm_stack *stack)
{
	__u64 address = state->context.frame;
	if (!copy_find(&stack->frames, address, FRAME_WORDS))
		copy_fill(&stack->frames, address, copy_limit(state->end - address));
	const __u64 *words = copy_find(&stack->frames, address, FRAME_WORDS);
	if (!words)
		return 0;
	state->control = (struct control_frame){ .pc = words[RUBY_FRAME_PC / sizeof(__u64)],
						 .iseq = words[RUBY_FRAME_ISEQ / sizeof(__u64)] };
	return words[RUBY_FRAME_EP / sizeof(__u64)];
}

/* An environment that a Proc has captured lies in the heap, and takes a read of its own. */
static __always_inline bool load_env(struct state *state, const struct vm_stack *stack, __u64 ep)
{
	__u64 address = ep - __builtin_offsetof(struct ruby_env, flags);
	const __u64 *words = copy_find(&stack->values, address, ENV_WORDS);
	if (words)
		state->env = *(const struct ruby_env *)words;
	else
		user_read(&state->env, sizeof(state->env), address);
	return state->env.flags & 1;
}

/* Copies an environment on the stack along with those of the callers, which lie below it. */
static __always_inline void copy_envs(const struct state *state, struct vm_stack *stack, __u64 ep)
{
	__u64 end = ep + sizeof(__u64), size = copy_limit(end - state->context.stack);
	if (ep >= state->context.stack && ep < state->end &&
	    !copy_find(&stack->values, end - sizeof(struct ruby_env), ENV_WORDS))
		copy_fill(&stack->values, end - size, size);
}
