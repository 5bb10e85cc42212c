/*
 * Takes a snapshot of a thread from /proc. That has no user registers but sp and pc, names kernel
 * frames without their addresses, and cannot tell a thread that runs from one that could.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/sleepers/snapshot_abi.h"

/* Without frames and registers. False if the thread has ended, or is hidden. */
bool proc_snapshot_take(uint32_t pid, uint32_t tid, struct snapshot *out);

/* Adds what this user may see. *functions maps the kernel's names to addresses, or is made to. */
void proc_snapshot_add_stack(uint32_t pid, uint32_t tid, GHashTable **functions,
			     struct snapshot *snapshot);

/* Each reads the text of the thread's file of that name, which may be NULL. */
bool proc_snapshot_parse_stat(const char *text, struct snapshot *out);
bool proc_snapshot_parse_status(const char *text, struct snapshot *snapshot);
void proc_snapshot_parse_syscall(const char *text, struct snapshot *snapshot);
void proc_snapshot_parse_stack(const char *text, GHashTable *functions, struct snapshot *snapshot);
