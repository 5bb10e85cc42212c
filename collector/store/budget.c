#include "collector/store/budget.h"

#include <inttypes.h>

Budget *budget_new(struct memory_pool *pool)
{
	Budget *budget = g_new0(Budget, 1);

	/* The largest query leaves room for others. */
	budget->pool = pool;
	budget->limit = pool->size / 4 * 3;
	return budget;
}

void budget_free(Budget *budget)
{
	if (budget)
		budget_release(budget, budget->used);
	g_free(budget);
}

void budget_release(Budget *budget, int64_t bytes)
{
	budget->used -= bytes;
	budget->pool->used -= bytes;
}

struct error *budget_charge(Budget *budget, int64_t bytes)
{
	int64_t own = atomic_fetch_add(&budget->used, bytes) + bytes;
	int64_t all = atomic_fetch_add(&budget->pool->used, bytes) + bytes;

	if (bytes <= 0)
		return NULL;
	if (own > budget->limit)
		return error_new(
			ERROR_LIMIT,
			"the query needs more than its memory budget of %" PRId64
			" KiB: select fewer hosts or less time, use fewer keys, or raise the collector's --memory",
			budget->limit >> 10);
	if (all > budget->pool->size)
		return error_new(
			ERROR_UNAVAILABLE,
			"other queries hold the collector's memory budget: try again, or raise --memory");
	return NULL;
}

struct error *budget_track(Budget *budget, size_t *held, size_t size)
{
	int64_t growth = (int64_t)size - (int64_t)*held;

	*held = size;
	return growth ? budget_charge(budget, growth) : NULL;
}
