/*
 * Reads the host's clocks as the kernel does for its records, whatever time namespace the agent is
 * in.
 */
#pragma once

#include <time.h>

#include "shared/chunk/envelope.h"

/* The clock that live events are opened with. */
#define SAMPLE_CLOCK CLOCK_MONOTONIC

uint64_t host_clock_now(void);
struct clock_anchor host_clock_anchor(void);

/* The clock of the exchanges with a collector: it goes on in suspend, and is never set. */
int64_t host_clock_boot(void);

/* How far that clock is ahead of SAMPLE_CLOCK. It changes only by a suspend. */
int64_t host_clock_suspended(void);

/*
 * A descriptor, or -1, that becomes readable when the host resumes or its wall clock is set.
 * host_clock_await_jump() makes it wait for the next time.
 */
int host_clock_watch_jumps(void);
void host_clock_await_jump(int fd);

/* What a process's time namespace adds to SAMPLE_CLOCK. */
int64_t host_clock_shift_of(uint32_t pid);

/* The caller frees it. */
struct error *host_boot_id(char **boot_id);
