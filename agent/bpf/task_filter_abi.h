/* Defines the structs that the agent and its BPF programs share. */
#pragma once

#include <linux/types.h>

/* The task storage of every task of the target. A child gets its parent's. */
struct task_mark {
	__u32 pid_namespace; /* the inode of the agent's; pids are reported in it */
	__u32 awaits_exec;   /* the command has been forked, and has not run exec yet */
};

enum detached_moment {
	DETACHED_AT_FORK,
	DETACHED_AT_EXEC,
	DETACHED_AT_EXIT,
};

/* A process of the target that has no counters: it ran a set-user-id program, or its parent did. */
struct detached_task {
	__u64 time; /* CLOCK_MONOTONIC */
	__u32 pid, parent_pid;
	__u32 moment; /* enum detached_moment */
	char comm[16];
};
