#include "collector/store/budget.h"

#include <inttypes.h>

Budget *budget_new(struct memory_pool *pool)
{
	Budget *budget = g_new0(Budget, 1);

	budget->pool = pool;
	budget->limit = memory_pool_query_limit(pool);
	return budget;
}

Budget *budget_new_in_queue(Ticket *ticket)
{
	Budget *budget = budget_new(ticket_pool(ticket));

	/* Queries size their buffers and passes by the limit, so it leaves out what is taken. */
	budget->limit = MAX(budget->limit - ticket_count(ticket, 0), budget->limit / 8);
	budget->ticket = ticket_ref(ticket);
	return budget;
}

void budget_free(Budget *budget)
{
	if (!budget)
		return;
	budget_release(budget, budget->used);
	ticket_unref(budget->ticket);
	g_free(budget);
}

struct error *budget_check(Budget *budget)
{
	return budget->ticket ? ticket_check(budget->ticket) : NULL;
}

/* Returns what all the budgets of its ticket hold. */
static int64_t count(Budget *budget, int64_t bytes)
{
	int64_t own = atomic_fetch_add(&budget->used, bytes) + bytes;

	if (budget->ticket)
		return ticket_count(budget->ticket, bytes);
	budget->pool->used += bytes;
	return own;
}

void budget_release(Budget *budget, int64_t bytes)
{
	count(budget, -bytes);
}

struct error *budget_charge(Budget *budget, int64_t bytes)
{
	int64_t together = bytes ? count(budget, bytes) : 0;
	int64_t limit = memory_pool_query_limit(budget->pool);

	if (bytes <= 0)
		return budget_check(budget);
	if (together > limit || budget->used > budget->limit)
		return error_new(
			ERROR_LIMIT,
			"the query needs more than its memory budget of %" PRId64
			" KiB: select fewer hosts or less time, use fewer keys, or raise the collector's --memory",
			limit >> 10);
	return budget->ticket ? ticket_make_room(budget->ticket) : NULL;
}

int64_t budget_left(const Budget *budget)
{
	int64_t together = budget->ticket ? ticket_count(budget->ticket, 0) : budget->used;

	return MIN(budget->limit - budget->used, memory_pool_query_limit(budget->pool) - together);
}

struct error *budget_track(Budget *budget, size_t *held, size_t size)
{
	int64_t growth = (int64_t)size - (int64_t)*held;

	*held = size;
	return budget_charge(budget, growth);
}
