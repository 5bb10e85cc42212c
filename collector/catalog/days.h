/* Divides fleet time into the days and hours of rollups. Days count from 1970, in UTC. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "shared/units.h"

enum {
	HOURS_PER_DAY = 24,
	ALL_HOURS = (1 << HOURS_PER_DAY) - 1,
};

/* The hours of one day, a bit for each. */
typedef uint32_t HourSet;

/* Times before 1970 are in no rollup, and all count as day -1. */
static inline int64_t day_of(int64_t time_ns)
{
	return time_ns < 0 ? -1 : time_ns / NS_PER_DAY;
}

static inline int64_t hour_start_ns(int64_t day, unsigned hour)
{
	return day * NS_PER_DAY + hour * NS_PER_HOUR;
}

/* The hours of day that the range touches. Its end is included. */
static inline HourSet hours_touched(int64_t day, int64_t start_ns, int64_t end_ns)
{
	int64_t midnight = hour_start_ns(day, 0);

	if (end_ns < midnight || day_of(start_ns) > day || end_ns < start_ns)
		return 0;

	unsigned first = start_ns < midnight ? 0 : (start_ns - midnight) / NS_PER_HOUR;
	unsigned last = MIN((end_ns - midnight) / NS_PER_HOUR, HOURS_PER_DAY - 1);
	return (2U << last) - (1U << first);
}
