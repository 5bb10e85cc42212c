/*
 * Measures multiplexing: runs a plan's hardware events briefly, to see what share of the time each
 * group is on the PMU.
 */
#pragma once

#include "agent/events/spec.h"

/*
 * Tries each kind of core that the calling thread may run on, with counters on that thread or on
 * its CPU. Gives a double for each group of the plan: its least share of the time, from 0 to 1.
 */
GArray *multiplexing_measure(const GPtrArray *plan, bool on_tasks);
