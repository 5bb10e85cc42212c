/*
 * The program that walks one sample's user stack. It comes last in a runtime's file, which first
 * defines what it needs of these. config is what the runtime's configure() wrote.
 *
 * With RUNTIME_LISTS_FRAMES, for frames that lie in the runtime's own memory:
 *   bool runtime_begin(struct walk *walk, const void *config)   whether there are frames
 *   bool runtime_next(struct walk *walk, const void *config)    adds some; whether more follow
 *
 * With RUNTIME_UNWINDS, for frames on the native stack:
 *   enum step runtime_step(struct walk *walk, const void *config)
 * It is asked first about each frame. For its own it adds managed frames and enters the caller.
 */
#pragma once

#include "agent/bpf/native_step.bpf.h"
#include "agent/bpf/wait_output.bpf.h"

enum {
	STACK_PAGE = 4096,
	CHAIN_MAX = 512,
	/* A stack whose end is unknown is a fiber's or a goroutine's, and those are small. */
	COPY_WITHOUT_END = 32 << 10,
	COPY_MIN = 256,
	COPY_MAX = 1 << 20,
	STACK_SIZE_MAX = 64 << 20,
	PART_OVERHEAD = 72, /* in the ring, about */
	PART_ROOM = 2 + MANAGED_FRAMES_AT_ONCE * (1 + sizeof(struct managed_frame) / sizeof(__u64)),
};

WALK_STATE_MAP(walk_state);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 64 << 10); /* the largest page */
} wakeups SEC(".maps");

struct loop {
	void *context;
	struct walk *walk;
	const struct space *space;
};

static __always_inline void send_part(void *context, struct walk *walk)
{
	__u64 count = opaque(walk->part.count);
	if (count <= PART_WORDS + WALK_REGISTERS)
		bpf_perf_event_output(context, &outputs, BPF_F_CURRENT_CPU, &walk->part,
				      sizeof(walk->part) + count * sizeof(__u64));
	if (walk->part.rationed || walk->part.flags & PART_STACK) {
		__u64 size = PART_OVERHEAD + count * sizeof(__u64);
		walk->copy_credit -= size < walk->copy_credit ? size : walk->copy_credit;
	}
	walk->part.index++;
	walk->part.count = 0;
}

static __always_inline void make_room(const struct loop *loop)
{
	if (loop->walk->part.count > PART_WORDS - PART_ROOM)
		send_part(loop->context, loop->walk);
}

#ifdef RUNTIME_LISTS_FRAMES
static long list_managed(__u32 index, struct loop *loop)
{
	make_room(loop);
	/* A callback must return 0 or 1. clang knows that of a bool, but the verifier does not. */
	return opaque(runtime_next(loop->walk, loop->space->config)) == 0;
}
#endif

static long list_native(__u32 index, struct loop *loop)
{
	struct walk *walk = loop->walk;
	make_room(loop);
	__u64 sp = walk->registers[REG_SP];
	__u64 pc = unhook_return(&walk->hooked, walk->registers[REG_PC], sp - PUSHED_BY_CALL);
	walk->registers[REG_PC] = pc;
	__u32 flags = walk->flags;
	int step = STEP_NATIVE;
#ifdef RUNTIME_UNWINDS
	step = runtime_step(walk, loop->space->config);
#endif
	if (step == STEP_NATIVE)
		step = native_step(walk, loop->space);
	walk->outcome = step;
	if (step == STEP_COPY)
		return 1;
	/* Readers name callers by their address less one, but no call led to these. */
	add_word(walk, WORD_PC, pc + (walk->depth && (flags | walk->flags) & FRAME_INTERRUPTED));
#if defined(RUNTIME_LISTS_FRAMES) || defined(RUNTIME_UNWINDS)
	add_word(walk, WORD_SP, sp);
#else
	(void)sp;
#endif
	walk->depth++;
	return step != STEP_DONE;
}

static long list_chain(__u32 index, struct loop *loop)
{
	struct walk *walk = loop->walk;
	make_room(loop);
	__u64 fp = walk->registers[REG_FP], pc = stack_word(walk, fp + 8);
	if (!pc)
		return 1;
	add_word(walk, WORD_CHAIN, unhook_return(&walk->hooked, pc & walk->address_mask, fp + 8));
	walk->registers[REG_FP] = stack_word(walk, fp);
	return walk->registers[REG_FP] == fp;
}

/* The words are a copy of the stack from sp on. */
static long unhook_word(__u32 index, struct loop *loop)
{
	struct walk *walk = loop->walk;
	__u64 *word = &walk->words[opaque(index) % PART_WORDS];
	*word = unhook_return(&walk->hooked, *word,
			      walk->registers[REG_SP] + index * sizeof(__u64));
	return 0;
}

static long copy_page(__u32 index, struct loop *loop)
{
	struct walk *walk = loop->walk;
	__u64 at = walk->registers[REG_SP] & ~(sizeof(__u64) - 1),
	      size = STACK_PAGE - at % STACK_PAGE;
	if (at >= walk->copy_end)
		return 1;
	size = opaque(size < walk->copy_end - at ? size : walk->copy_end - at);
	if (size > STACK_PAGE)
		return 1;
	/* A large frame may have pages that were never touched. They count as zeros. */
	if (!user_read(walk->words, size, at) && !walk->knows_stack_end)
		return 1;
	if (walk->hooked.count)
		bpf_loop(size / sizeof(__u64), unhook_word, loop, 0);
	walk->registers[REG_SP] = at + size;
	walk->part.count = size / sizeof(__u64);
	send_part(loop->context, walk);
	return 0;
}

__noinline int choose_copy_end(struct walk *walk)
{
	const struct walk_settings *limits = array_at(&settings, 0);
	if (!walk || !limits)
		return 0;
	renew_credit(walk, limits);
	__u64 sp = walk->registers[REG_SP];
	__u64 credit = walk->copy_credit < COPY_MAX ? walk->copy_credit : COPY_MAX;

	/* C libraries put a thread's control block just above its stack. */
	__u64 size = walk->main_stack_end - sp;
	if (size > STACK_SIZE_MAX)
		size = walk->thread_pointer - sp;
	walk->knows_stack_end = size <= credit;
	if (size > STACK_SIZE_MAX)
		size = COPY_WITHOUT_END;
	credit = credit < COPY_MIN ? COPY_MIN : credit;
	walk->copy_end = (sp + (size < credit ? size : credit) + 7) & ~(sizeof(__u64) - 1);
	return 0;
}

static __always_inline void copy_stack(struct loop *loop)
{
	struct walk *walk = loop->walk;
	make_room(loop);
#ifdef TARGET_AARCH64
	walk->registers[REG_LINK] =
		unhook_return(&walk->hooked, walk->registers[REG_LINK], walk->registers[REG_SP]);
#endif
	add_word(walk, WORD_REGISTERS, walk->flags);
	__u64 count = opaque(walk->part.count);
	if (count > PART_WORDS)
		return;
	__builtin_memcpy(&walk->words[count], walk->registers, sizeof(walk->registers));
	walk->part.count = count + WALK_REGISTERS;
	if (!walk->is_32_bit)
		bpf_loop(CHAIN_MAX, list_chain, loop, 0);
	if (walk->part.rationed)
		return; /* if the hit becomes a sample, that has a copy */
	send_part(loop->context, walk);

	walk->part.flags = PART_STACK;
	choose_copy_end(walk);
	bpf_loop(STACK_SIZE_MAX / STACK_PAGE, copy_page, loop, 0);
}

int perfleet_walk(void *context);

/* The first, unless this thread has preempted the walks of others. */
__noinline __u32 find_own_state(void)
{
	for (__u32 i = 0; i < PREEMPTIBLE_WALKS; i++) {
		const struct walk *walk = array_at(&walk_state, i);
		if (walk && walk->busy && walk->thread == bpf_get_current_pid_tgid())
			return i;
	}
	return 0;
}

/* The agent loads it once for each type of program. 1 keeps the sample. */
SEC("perf_event")
int perfleet_walk(void *context)
{
	struct walk *walk = array_at(&walk_state, find_own_state());
	if (!walk)
		return 1;
	const struct space *space = array_at(&spaces, walk->part.space % SPACE_SLOTS);
	struct loop loop = { context, walk, space };
	if (space && walk->part.space) {
#ifdef RUNTIME_LISTS_FRAMES
		if (runtime_begin(walk, space->config) &&
		    bpf_loop(MANAGED_FRAMES_MAX, list_managed, &loop, 0) == MANAGED_FRAMES_MAX)
			walk->managed_cut = true;
#endif
		bpf_loop(WALK_FRAMES_MAX, list_native, &loop, 0);
	}
	if (walk->outcome == STEP_COPY)
		copy_stack(&loop);
	walk->part.flags |= PART_LAST | (walk->outcome == STEP_OUTERMOST ? PART_WHOLE : 0) |
			    (walk->managed_cut ? PART_MANAGED_CUT : 0);
	send_part(context, walk);
	if (walk->for_wait)
		send_next_wait(context);

	__u64 nothing = 0;
	if (walk->wakes_agent && bpf_ringbuf_query(&wakeups, BPF_RB_AVAIL_DATA) == 0)
		bpf_ringbuf_output(&wakeups, &nothing, sizeof(nothing), BPF_RB_FORCE_WAKEUP);
	walk->busy = false;
	return 1;
}
