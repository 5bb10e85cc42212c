#include "agent/runtimes/jit/jit_clock.h"

#include "shared/units.h"

/* File times come from the kernel's tick, and so are early by up to this much. */
#define TICK_NS (10 * NS_PER_MS)

enum {
	MEASURED_SHIFT = 32
};

static struct time_conv measure_rate(const struct clock_anchor *from, const struct clock_anchor *to)
{
	if (to->counter <= from->counter)
		return (struct time_conv){ 0 };
	unsigned __int128 scaled = (unsigned __int128)(to->perf_ns - from->perf_ns)
				   << MEASURED_SHIFT;
	return (struct time_conv){ .time_shift = MEASURED_SHIFT,
				   .time_mult = scaled / (to->counter - from->counter),
				   .cap_user_time_zero = true };
}

struct jit_clock jit_clock_live(const struct time_conv *kernel, const struct clock_anchor *origin,
				const struct clock_anchor *now)
{
	struct jit_clock clock = {
		.now = now->perf_ns,
		.wall_ns = now->wall_ns,
		.monotonic = true,
		.counter = kernel->cap_user_time_zero ? *kernel : measure_rate(origin, now),
	};
	/* A short counter wraps: take each stamp for the value that is nearest to now. */
	if (clock.counter.cap_user_time_short)
		clock.counter.time_cycles = now->counter - MIN(now->counter, kernel->time_mask / 2);
	uint64_t converted;
	if (time_conv_to_ns(&clock.counter, now->counter, &converted))
		clock.counter.time_zero += now->perf_ns - converted;
	return clock;
}

bool jit_clock_stamp(const struct jit_clock *clock, enum stamp_kind kind, uint64_t stamp,
		     uint64_t *time)
{
	if (kind == STAMP_MONOTONIC && clock->monotonic)
		*time = stamp - (uint64_t)clock->monotonic_shift;
	else if (kind != STAMP_COUNTER || !time_conv_to_ns(&clock->counter, stamp, time))
		return false;
	/* Some runtimes write no time, or that of another clock. */
	return stamp && (*time <= clock->now || *time - clock->now < NS_PER_SECOND);
}

uint64_t jit_clock_changed_by(const struct jit_clock *clock, const struct stat *file)
{
	__int128 age = clock->wall_ns - ((__int128)file->st_mtim.tv_sec * NS_PER_SECOND +
					 file->st_mtim.tv_nsec + TICK_NS);
	if (clock->now == JIT_CLOCK_PAST || age < 0)
		return clock->now;
	return age < clock->now ? clock->now - (uint64_t)age : 0;
}
