/* Converts the time stamps of perf maps and jitdumps to the clock of the samples. */
#pragma once

#include "agent/runtimes/jit/code_log.h"
#include "shared/chunk/envelope.h"
#include "shared/perf/time_conv.h"

/* A finished recording: its files may have changed at any time up to its end, or after it. */
#define JIT_CLOCK_PAST UINT64_MAX

struct jit_clock {
	uint64_t now;            /* or JIT_CLOCK_PAST */
	int64_t wall_ns;         /* at now */
	bool monotonic;          /* the samples are on CLOCK_MONOTONIC */
	int64_t monotonic_shift; /* what the process's time namespace adds to that */
	struct time_conv counter;
};

/*
 * For live samples, which are on CLOCK_MONOTONIC. The kernel's conversion leads to another clock,
 * so it gives only the counter's rate. Without one, the rate is measured since origin.
 */
struct jit_clock jit_clock_live(const struct time_conv *kernel, const struct clock_anchor *origin,
				const struct clock_anchor *now);

/* False if the stamp says nothing on the samples' clock. */
bool jit_clock_stamp(const struct jit_clock *clock, enum stamp_kind kind, uint64_t stamp,
		     uint64_t *time);

/* A time by which a file with this status had its last change. */
uint64_t jit_clock_changed_by(const struct jit_clock *clock, const struct stat *file);
