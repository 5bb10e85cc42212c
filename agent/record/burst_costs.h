/* Reads from a session what its ordered events do, for the meter and the budget of agent/orders/.
 */
#pragma once

#include "agent/orders/demands.h"
#include "agent/record/session.h"

typedef struct burst_costs BurstCosts;

/* session outlives the result. */
BurstCosts *burst_costs_new(Session *session);
void burst_costs_free(BurstCosts *costs);

/* Call it now and then while nothing is ordered, so that it knows the agent's usual CPU time. */
void burst_costs_see_usual(BurstCosts *costs);

/* Grants merged demands the speeds that fit, by what is measured or can be predicted of them. */
void burst_costs_allot(BurstCosts *costs, const struct record_settings *settings,
		       GPtrArray *demands);

/* Begins to measure. Call it whenever other demands, or other speeds, have come into force. */
void burst_costs_restart(BurstCosts *costs, const GPtrArray *demands);

/* On host_clock_now(). */
uint64_t burst_costs_next_review(const BurstCosts *costs);

/* Measures the demands since the last time. *changed says that it has granted them other speeds. */
struct error *burst_costs_review(BurstCosts *costs, GPtrArray *demands, bool *changed);
