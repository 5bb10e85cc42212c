/*
 * Estimates the offset of a host's boot clock from fleet time at any moment, with a bound on the
 * error, from the clock exchanges of that boot.
 */
#pragma once

#include "shared/clock_exchange.h"

/*
 * The bound holds for a boot clock whose rate is within DRIFT_MAX of fleet time's (the most that
 * the kernel lets NTP correct), and stays within WANDER_MAX of that rate (NTP's own allowance).
 */
#define DRIFT_MAX 500e-6
#define WANDER_MAX 15e-6

struct clock_estimate {
	int64_t offset_ns; /* fleet time minus the boot clock */
	int64_t error_ns;
	double drift; /* the offset's growth per nanosecond */
};

/* history is not empty, and boot_ns lies from 0 to CLOCK_TIME_MAX. */
struct clock_estimate clock_estimate_at(const struct clock_history *history, int64_t boot_ns);
