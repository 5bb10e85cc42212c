/* What the agent and the BPF programs that time waits tell each other. */
#pragma once

#include <linux/types.h>

enum {
	SINGLE_WAIT_NS = 10000000, /* a thread that is off its CPU this long is never summed */

	/* Short waits are summed by length: under 4,096 ns, and then by powers of four. */
	FIRST_CLASS_BITS = 12,
	CLASS_BITS = 2,
	WAIT_CLASSES = 7,
	SUM_SLOTS = 2 * WAIT_CLASSES, /* those of sleeps, and then those of the run queue */
};

enum wait_record_kind {
	WAIT_RECORD_LEFT,    /* has the stack of a wait that begins, and will be single */
	WAIT_RECORD_ENDED,   /* a single wait */
	WAIT_RECORD_EXAMPLE, /* has the stack and the waker that some sums take from now on */
	WAIT_RECORD_SUMS,
	WAIT_RECORD_SNAPSHOT, /* from the iterator: the sums, and the wait that goes on */
};

enum wait_flag {
	WAIT_SLEPT = 1 << 0,   /* it did not leave its CPU able to run */
	WAIT_SINGLE = 1 << 1,  /* however short it is */
	WAIT_STACKED = 1 << 2, /* its stack was sent when it began */
	WAIT_FIRST = 1 << 3,   /* of a new thread */
	WAIT_ADOPTED = 1 << 4, /* it began before the thread was first seen */
	WAIT_HELD = 1 << 5,    /* the thread itself was throttled, as since Linux 6.18 */
	WAIT_LAST = 1 << 6,    /* these sums are the last of the thread, or of the stream */
	WAIT_IDLE =
		1 << 7, /* a kernel thread has no work, so only its time on the run queue counts */
};

struct waker {
	__u32 pid, tid;
	char name[16];
};

/*
 * One time off the CPU, on CLOCK_MONOTONIC. The thread slept until woken, and then was on the run
 * queue but for the time that it was throttled. The times are in order. In a snapshot, back is the
 * present, or left is 0 and back is the end of the last wait.
 */
struct wait_times {
	__u64 left, woken, throttled, unthrottled, back;
};

struct wait_record {
	__u8 kind, flags;
	__u16 slots; /* a bit for each sum that an example is for */
	__u32 cpu;   /* which the thread left */
	__u32 pid, tid;
	__u64 born; /* tells apart the threads and programs that have had this tid */
	__u64 cgroup;
	struct wait_times times;
	struct waker waker;
};

/* They count from the thread's birth, so a record that is lost or comes twice changes no total. */
struct wait_sums {
	__u64 first, last; /* the waits since the last WAIT_RECORD_SUMS lie between these */
	struct wait_sum {
		__u64 ns, count;
	} slots[SUM_SLOTS];
};

/* WAIT_RECORD_SUMS and WAIT_RECORD_SNAPSHOT. */
struct sums_record {
	struct wait_record head;
	struct wait_sums sums;
	__u64 switches; /* in a snapshot: the thread's nvcsw + nivcsw */
};

enum wait_target {
	WAITS_OF_ALL,
	WAITS_OF_MARKED,
	WAITS_OF_CGROUP,
};

struct wait_settings {
	__u32 running; /* the hooks do nothing without it */
	__u32 target;  /* enum wait_target */
	__u64 cgroup;
	__u64 adopted_since; /* or 0 for the present */
	__u64 burst_ns;      /* a burst may take the stacks of this much time at once */
	__u32 pid_namespace; /* the inode of the agent's, or 0 for the host's */
	__u32 walks;         /* stacks are walked in the kernel */
	/* Of preempt_count: the bits of a hard interrupt, and on x86-64 its place from the run
	 * queue. */
	__u32 interrupt_mask;
	__s32 preempt_count_at;
	__u64 lost;        /* waits that could not be timed or sent */
	__u64 unthrottled; /* when any cgroup last left a throttle */
};
