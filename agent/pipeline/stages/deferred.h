/*
 * This stage joins deferred user stacks to their samples. A sample that waits for its stack holds
 * back the items behind it, so that it stays in order with its thread's name and mappings. Past the
 * HOLD limits it is parked, and passed on late: with its stack, or without one before its thread
 * changes or past the PARK limits.
 */
#pragma once

#include "shared/units.h"

#define DEFERRED_HOLD_NS (250 * NS_PER_MS)
#define DEFERRED_PARK_NS (60 * NS_PER_SECOND)

enum {
	DEFERRED_HOLD_BYTES = 4 << 20,
	DEFERRED_PARK_BYTES = 4 << 20,
};
