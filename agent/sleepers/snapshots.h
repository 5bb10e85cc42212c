/*
 * Takes snapshots of threads, with a BPF iterator or else from /proc. Neither stops or wakes the
 * thread, which may run at any time: a snapshot holds only if snapshots_confirm() says so later.
 */
#pragma once

#include "agent/sleepers/snapshot_abi.h"
#include "agent/walk/outside.h"

typedef struct snapshots Snapshots;

Snapshots *snapshots_new(void);
void snapshots_free(Snapshots *snapshots);

/* False if the thread has ended, or is hidden. Only with stack need it have frames or registers. */
bool snapshots_take(Snapshots *snapshots, uint32_t pid, uint32_t tid, bool stack,
		    struct snapshot *out);

/* Whether the thread has been off its CPU since that snapshot. */
bool snapshots_confirm(Snapshots *snapshots, uint32_t pid, uint32_t tid,
		       const struct snapshot *snapshot);

/* Frees what it took to read stacks from /proc. Call it after each series. */
void snapshots_rest(Snapshots *snapshots);

/* Returns the thread's PERF_SAMPLE_REGS_ABI, which is NONE if it has no user side. */
uint64_t snapshot_user_thread(const struct snapshot *snapshot, struct user_thread *thread);
