/*
 * Keeps the set of processes whose paths cannot be trusted. In a user namespace of its own, any
 * process can mount or chroot its file to the path of one that it may not read. /proc no longer
 * shows that once the process has ended, so the set is kept beforehand.
 */
#pragma once

#include "shared/perf/record.h"

typedef struct untrusted_pids UntrustedPids;

UntrustedPids *untrusted_pids_new(void);
void untrusted_pids_free(UntrustedPids *untrusted_pids);

/* Takes a NAMESPACES record, which the kernel writes at every fork, unshare and setns. */
void untrusted_pids_follow(UntrustedPids *untrusted_pids, const struct record *record);

/* Reads from /proc the namespace of a process that may be older than the records. */
void untrusted_pids_check(UntrustedPids *untrusted_pids, uint32_t pid);

/* After records were lost, no path is trusted until /proc has been read again. */
void untrusted_pids_distrust_all(UntrustedPids *untrusted_pids);

bool untrusted_pids_contain(const UntrustedPids *untrusted_pids, uint32_t pid);
