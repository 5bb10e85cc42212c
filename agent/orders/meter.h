/*
 * Tells what ordered events cost. The agent's own CPU time is measured. The kernel charges its time
 * to the target, so that is counted: samples, hits and switches, each at its price.
 */
#pragma once

#include "agent/orders/demands.h"

struct meter {
	unsigned cpus;
	bool ticks_on_all_cpus; /* a clock interrupts them whether or not the target runs */
	bool unwinds;           /* stacks are more than frame pointers */
	double tick_seconds;    /* from meter_time_tick() */
	double usual_cpus;      /* the agent's own, without orders */
	double agent_cpus;      /* what orders added to that in the last interval, or below 0 */
};

/* What an event has done in an interval. Lost samples are included. */
struct event_activity {
	double samples;
	double value; /* the sum of their periods */
	double hits;  /* of a probe's breakpoints, or context switches; else 0 */
};

struct interval {
	double seconds;
	double agent_seconds;
	double samples;                      /* of all events */
	const struct event_activity *events; /* one for each demand */
};

/* Times a clock's interrupt on this machine, by sampling the calling thread for some milliseconds.
 */
double meter_time_tick(void);

/* Gives a usage to the demands that have none measured yet, for a target with so many busy CPUs. */
void meter_predict(const struct meter *meter, GPtrArray *demands, double busy_cpus);

/* Sets the usage of the demands that have run at their granted speeds. */
void meter_measure(struct meter *meter, GPtrArray *demands, const struct interval *interval);
