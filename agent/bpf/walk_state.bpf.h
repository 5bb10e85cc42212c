/* The state of one walk, which the entry program fills and hands on to a walking program. */
#pragma once

#include "agent/bpf/hooked_returns.bpf.h"
#include "agent/bpf/walk_abi.h"

#ifdef TARGET_AARCH64
enum {
	REG_BASE = 19,
	REG_FP = 29,
	REG_LINK = 30,
	REG_SP = 31,
	REG_PC = 32,
};
#else
enum {
	REG_BASE = 3,
	REG_FP = 6,
	REG_SP = 7,
	REG_PC = 16,
};
#endif

enum {
	WINDOW_WORDS = 64,
	NO_WINDOW = 8, /* no address lies in it */
	CALLER_CACHE_SIZE = 1024,
	RUNTIME_STATE_WORDS = 64,
	PREEMPTIBLE_WALKS = 4, /* on one CPU at a time: those for uprobes */
};

enum step {
	STEP_DONE,      /* the registers are the caller's now */
	STEP_OUTERMOST, /* the stack is whole */
	STEP_CUT,
	STEP_NATIVE, /* from a runtime: the frame is not its own */
	STEP_COPY,   /* the agent goes on from this frame, with a copy of the stack */
};

struct cached_caller {
	__u64 pc;
	__u32 space, rule;
};

/* Where a walk was at the last frame whose registers were all known. */
struct checkpoint {
	__u64 pc, sp, fp, base; /* pc is 0 if there is none */
	__u32 part_count, part_index, depth, managed_count;
};

struct walk {
	/* Of the frame that is next. Past an interrupted one, only pc, sp, fp and base count. */
	__u64 registers[WALK_REGISTERS];
	__u32 flags;          /* enum frame_flag */
	__u32 depth;          /* the native frames so far */
	__u64 thread_pointer; /* of thread-local storage */
	__u32 tid;            /* as the process sees it; only where it has a runtime */
	__u32 managed_count;
	bool managed_cut; /* a runtime sets it if frames are missing */

	/* The rest is no concern of a runtime, but for own. */
	bool busy, is_32_bit, wakes_agent, knows_stack_end;
	bool for_wait; /* the kernel writes no sample, so the program has to */
	__u64 thread;  /* that it is busy for */
	__u32 tgid;
	__u32 outcome; /* of the last step */
	__u64 main_stack_end, address_mask;
	__u64 copy_credit, credited_drain, copy_end;
	__u64 ration_time;     /* up to when the rationed walks have been paid for */
	struct code_page page; /* the last that was looked up */
	__u32 block;
	struct checkpoint checkpoint;
	__u64 window_address, window[WINDOW_WORDS];

	__u64 own[RUNTIME_STATE_WORDS]; /* the runtime's; holds what its last walk left */

	struct part_header part;
	__u64 words[PART_WORDS + WALK_REGISTERS + 1];
	struct cached_caller callers[CALLER_CACHE_SIZE];
	struct hooked_returns hooked;
};

#define WALK_STATE_MAP(name) WALK_STATES_MAP(name, 1)
#define WALK_STATES_MAP(name, count)                                                               \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                           \
		__uint(max_entries, count);                                                        \
		__type(key, __u32);                                                                \
		__type(value, struct walk);                                                        \
	} name SEC(".maps")

#ifdef __bpf__
#define SIZED_VALUE(type) __uint(value_size, sizeof(type))
#else
#define SIZED_VALUE(type) __type(value, type)
#endif

/* The agent writes these through memory that it has mapped. */
#define SHARED_ARRAY(name, value_type, count)                                                      \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);                                                  \
		__uint(map_flags, BPF_F_MMAPABLE);                                                 \
		__uint(max_entries, count);                                                        \
		__uint(key_size, sizeof(__u32));                                                   \
		SIZED_VALUE(value_type);                                                           \
	} name SEC(".maps")

SHARED_ARRAY(spaces, struct space, SPACE_SLOTS);
SHARED_ARRAY(settings, struct walk_settings, 1);

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} outputs SEC(".maps");

#define array_at(map, index) bpf_map_lookup_elem(map, &(__u32){ index })

/*
 * Copies and rationed walks get a share of the ring each time it is drained, so that they crowd no
 * samples out.
 */
static __always_inline void renew_credit(struct walk *walk, const struct walk_settings *limits)
{
	if (walk->credited_drain != limits->drains)
		walk->copy_credit = limits->copy_credit;
	walk->credited_drain = limits->drains;
}

/* Keeps the compiler from reasoning away a bound that the verifier needs to see. */
static __always_inline __u64 opaque(__u64 value)
{
	asm volatile("" : "+r"(value));
	return value;
}
