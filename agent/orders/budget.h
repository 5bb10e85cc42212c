/*
 * Keeps what is ordered within --cpu-budget: shares the budget among the merged demands by their
 * usage, and tells when to share it anew. Costs are in CPUs. docs/internals/bursts.md has the
 * rules.
 */
#pragma once

#include "agent/orders/demands.h"

struct budget {
	double cpus;
	double credit;       /* CPU seconds by which a short peak may pass it */
	double calm_seconds; /* for which the cost has been well below it */
};

struct budget budget_make(double cpus);

/* The samples a second that a demand gives at a speed. */
double budget_sample_rate(const Demand *demand, struct speed speed);

/* What the granted speeds cost, above the host's own. */
double budget_cost(const GPtrArray *demands);

/*
 * Sets each demand's granted speed: as asked if all fit, else lower, but never below the host's
 * own. It stops those whose fixed costs do not fit. Returns whether anything has changed.
 */
bool budget_allot(const struct budget *budget, GPtrArray *demands, uint64_t now);

/* Books the cost of the last seconds, and allots anew if that is due. Returns as budget_allot(). */
bool budget_review(struct budget *budget, GPtrArray *demands, double seconds, uint64_t now);
