/*
 * Keeps an agent's orders with their phases and times, and tells which needs a step next. Times are
 * those of host_clock_boot().
 */
#pragma once

#include "agent/orders/status.h"

#define NEVER INT64_MAX

enum phase {
	PHASE_WAITING,
	PHASE_PREPARED,
	PHASE_RUNNING,
	PHASE_REFUSED,
	PHASE_OVER,
};

typedef struct burst {
	OrderStatus *status;
	const Order *order;
	int64_t start, end;
	enum phase phase;
	bool chosen;          /* for the next switch */
	GPtrArray *demands;   /* while it is prepared or runs */
	char *without_offcpu; /* why they leave out off-CPU time, or NULL */
	int64_t unlisted_at, retry_at;
} Burst;

typedef struct schedule {
	GPtrArray *list; /* Burst, oldest first */
	Delivery *delivery;
	char *host, *agent;
	Reporter *reporter; /* NULL until the first order */
} Schedule;

/* delivery outlives the result. */
Schedule *schedule_new(Delivery *delivery, const char *host, const char *agent);
void schedule_free(Schedule *schedule);

static inline Burst *burst_at(const Schedule *schedule, unsigned index)
{
	return schedule->list->pdata[index];
}

/* Adds the new orders, and ends those that are not listed. offset_ns is fleet time minus ours. */
void schedule_take(Schedule *schedule, const OrderList *list, int64_t offset_ns);

/* When the burst needs its next step. That of one that is prepared or runs is a switch. */
int64_t burst_due_time(const Burst *burst);
Burst *schedule_next_due(const Schedule *schedule);
bool schedule_starts_soon(const Schedule *schedule);

/*
 * Chooses those that go on past the instant, and at most *starting that start by then. It sets
 * *starting to their number, and returns the last of them.
 */
Burst *schedule_choose(Schedule *schedule, int64_t instant, unsigned *starting);

/* Call it after a switch, which may change the settings or free what was loaded for them. */
void schedule_unprepare(Schedule *schedule);

void burst_refuse(Burst *burst, const struct error *why);

/* For one whose end has come while it did not run. */
void burst_miss(Burst *burst);

/* Ends all, since the agent does. */
void schedule_stop(Schedule *schedule);
