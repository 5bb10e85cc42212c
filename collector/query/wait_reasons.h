/* Names the values of the key `wait`: why a thread was off its CPU. */
#pragma once

enum wait_reason {
	REASON_NONE, /* the sample is no wait */
	REASON_LOCK,
	REASON_DISK,
	REASON_NETWORK,
	REASON_PIPE,
	REASON_TIMER,
	REASON_POLL,
	REASON_CHILD,
	REASON_MEMORY,
	REASON_RUNQUEUE,
	REASON_THROTTLED,
	REASON_OTHER,
	REASON_COUNT,
};

static inline const char *wait_reason_name(enum wait_reason reason)
{
	static const char *const names[REASON_COUNT] = {
		"",     "lock",  "disk",   "network",  "pipe",      "timer",
		"poll", "child", "memory", "runqueue", "throttled", "other",
	};

	return names[reason];
}
