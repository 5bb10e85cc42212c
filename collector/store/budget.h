/*
 * Limits the memory that one query holds, out of a pool that all queries share, and tells the query
 * when to stop. Thread-safe.
 */
#pragma once

#include "collector/store/query_queue.h"

typedef struct budget {
	struct memory_pool *pool;
	int64_t limit;
	atomic_int_least64_t used;
	Ticket *ticket; /* or NULL */
} Budget;

/* The budgets of one ticket, such as those of a diff's two sides, share one limit. */
Budget *budget_new_in_queue(Ticket *ticket);

/* For what is small, and may neither wait nor fail because of queries. */
Budget *budget_new(struct memory_pool *pool);

/* Gives back all that is still charged. */
void budget_free(Budget *budget);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Budget, budget_free)

/*
 * ERROR_UNAVAILABLE if the work has to stop, because its client has gone or it must make way for
 * other queries. Just return the error: the server starts the query again. It takes nanoseconds,
 * and any loop that may run for long should call it or one of the functions that charge.
 */
struct error *budget_check(Budget *budget);

/*
 * ERROR_LIMIT if this query alone is too large, or else as budget_check(). The bytes count in
 * either case.
 */
struct error *budget_charge(Budget *budget, int64_t bytes);
void budget_release(Budget *budget, int64_t bytes);

/* How much more may be charged. The other budgets of its ticket count too. */
int64_t budget_left(const Budget *budget);

/* For something that grows and shrinks: *held is what has been charged for it so far. */
struct error *budget_track(Budget *budget, size_t *held, size_t size);
