/*
 * Resolves an order against the host's own events and its policy. A demand is what is left of it
 * for one event: another speed for one that the host records, or an event to add.
 */
#pragma once

#include "agent/events/plan.h"
#include "agent/orders/policy.h"
#include "shared/bursts/orders.h"

enum {
	DEMANDS_MAX = 64, /* of one order, with its patterns expanded */
};

enum demand_kind {
	DEMAND_CLOCK,
	DEMAND_HARDWARE,
	DEMAND_SOFTWARE,
	DEMAND_TRACEPOINT,
	DEMAND_PROBE,
	DEMAND_RETURN_PROBE,
	DEMAND_OFFCPU,
};

/* How many samples an event gives at any speed, and what they cost. Rates are per second. */
struct usage {
	bool measured;     /* and not only predicted */
	double per_hz;     /* samples for each Hz of a frequency: about the number of busy CPUs */
	double value_rate; /* of what its period counts */
	double weight;     /* what one hit adds to that */
	double sample_seconds;
	double fixed_cpus; /* the cost that no lower speed saves */
};

typedef struct demand {
	char *name;
	char *text;     /* that adds it to the plan, or NULL if the host records it */
	char **members; /* the other events within its braces, or NULL */
	enum demand_kind kind;
	struct speed own; /* the host's speed, or zero */
	struct speed asked;
	char *note; /* how it differs from the order, or NULL */

	/* Only a merged demand has these. */
	bool standing; /* its speed is that of a standing rule */
	struct speed granted;
	uint64_t stopped_at; /* when the budget stopped it, or 0 */
	unsigned raises;     /* how often the budget has raised or restarted any, since the merge */
	struct usage usage;
} Demand;

GPtrArray *demands_new(void);
Demand *demands_add_copy(GPtrArray *demands, const Demand *demand);
Demand *demands_find(const GPtrArray *demands, const char *name);

/* Removes off-CPU time that the host does not record by itself, unless nothing would be left. */
bool demands_drop_offcpu(GPtrArray *demands);

static inline bool speeds_equal(struct speed a, struct speed b)
{
	return a.by_frequency == b.by_frequency && a.value == b.value;
}

/* False also if they cannot be compared, as most events' periods and frequencies. */
bool demand_speed_is_higher(const Demand *demand, struct speed speed, struct speed other);

struct host_setup {
	const GPtrArray *events; /* from plan_list_events() */
	bool trace_offcpu;
	const struct kernel_support *support;
	unsigned allowed;
};

/* The error is the reason to refuse the order with. It tells nothing about the host's files. */
struct error *demands_resolve(const struct host_setup *host, const Order *order,
			      GPtrArray **demands);
