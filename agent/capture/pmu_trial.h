/* Runs a plan's hardware events for a moment, to see how much of the time each group gets the PMU.
 */
#pragma once

#include "agent/capture/event_spec.h"

/*
 * Tries each kind of core that the calling thread may run on, with counters on that thread or on
 * its CPU. Gives a double for each group of the plan: its least share of the time, from 0 to 1.
 */
GArray *pmu_trial_run(const GPtrArray *plan, bool on_tasks);
