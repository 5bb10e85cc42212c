/*
 * What a runtime's BPF program builds on: reading the process's memory, and listing frames. The
 * program includes this, defines its functions, and includes program.bpf.h last.
 */
#pragma once

#include "agent/bpf/walk_state.bpf.h"

enum {
	SEEN_CODE_SIZE = 1 << 15,
	MANAGED_FRAMES_AT_ONCE = 8, /* that one call into a runtime may add */
};

struct seen_code {
	__u32 tags[SEEN_CODE_SIZE];
};

SHARED_ARRAY(seen_code, struct seen_code, 1);

/* Fails for memory that is not in RAM. out is then zero. */
static __always_inline bool user_read(void *out, __u32 size, __u64 address)
{
	return bpf_probe_read_user(out, size, (const void *)address) == 0;
}

/* These give 0 for what cannot be read. A read can take 90 ns, so read neighbours at once. */
static __always_inline __u64 user_u64(__u64 address)
{
	__u64 value;
	user_read(&value, sizeof(value), address);
	return value;
}

static __always_inline __u32 user_u32(__u64 address)
{
	__u32 value;
	user_read(&value, sizeof(value), address);
	return value;
}

/* The verifier checks a function that is not static once, and needs the test for NULL in it. */
__noinline __u64 move_window(struct walk *walk, __u64 address)
{
	if (!walk || address % sizeof(__u64))
		return 0;
	walk->window_address = address & ~(sizeof(walk->window) - 1);
	user_read(walk->window, sizeof(walk->window), walk->window_address);
	return walk->window[address / sizeof(__u64) % WINDOW_WORDS];
}

/*
 * The same for an aligned word of the stack, and nearly free if the last one lay close to it. Where
 * the kernel guards returns against speculation, a call would cost more than all the rest.
 */
static __always_inline __u64 stack_word(struct walk *walk, __u64 address)
{
	if ((address & ~(sizeof(walk->window) - sizeof(__u64))) != walk->window_address)
		return move_window(walk, address);
	return walk->window[address / sizeof(__u64) % WINDOW_WORDS];
}

/* Moves on to the caller. Its sp must be exact, unless flags has FRAME_FROM_POINTER. */
static __always_inline enum step enter_caller(struct walk *walk, __u64 pc, __u64 sp, __u64 fp,
					      __u32 flags)
{
	walk->registers[REG_PC] = pc & walk->address_mask;
	walk->registers[REG_SP] = sp;
	walk->registers[REG_FP] = fp;
	walk->flags = flags;
	return STEP_DONE;
}

static __always_inline void add_word(struct walk *walk, enum word_tag tag, __u64 value)
{
	__u64 count = opaque(walk->part.count);
	if (count >= PART_WORDS)
		return;
	walk->words[count] = (__u64)tag << WORD_TAG_SHIFT | (value << 8 >> 8);
	walk->part.count = count + 1;
}

/* Code that is new wakes the agent, so that it reads the names while they are there. */
__noinline int add_managed_frame(struct walk *walk, const struct managed_frame *frame)
{
	struct seen_code *seen = array_at(&seen_code, 0);
	if (!walk || !frame || !seen)
		return 0;
	__u64 count = opaque(walk->part.count);
	if (count >= PART_WORDS || walk->managed_count >= MANAGED_FRAMES_MAX) {
		walk->managed_cut = true;
		return 0;
	}
	walk->words[count] = (__u64)WORD_MANAGED << WORD_TAG_SHIFT;
	*(struct managed_frame *)&walk->words[count + 1] = *frame;
	walk->part.count = count + 1 + sizeof(*frame) / sizeof(__u64);
	walk->managed_count++;

	__u64 hash = frame->code + 3 * frame->check + 5 * frame->detail + ((__u64)walk->tgid << 20);
	hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
	__u32 *pair = &seen->tags[hash >> 49 & (SEEN_CODE_SIZE - 2)], tag = hash >> 16;
	if (pair[0] != tag && pair[1] != tag) {
		pair[1] = pair[0];
		pair[0] = tag;
		walk->wakes_agent = true;
	}
	return 0;
}
