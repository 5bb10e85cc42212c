/* Limits the memory that one query holds, out of a pool that all queries share. Thread-safe. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "shared/error.h"

struct memory_pool {
	int64_t size;
	atomic_int_least64_t used;
};

typedef struct budget {
	struct memory_pool *pool;
	int64_t limit;
	atomic_int_least64_t used;
} Budget;

Budget *budget_new(struct memory_pool *pool);

/* Gives back all that is still charged. */
void budget_free(Budget *budget);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Budget, budget_free)

/*
 * ERROR_LIMIT if this query alone is too large, ERROR_UNAVAILABLE if others hold the rest. The
 * bytes count in either case.
 */
struct error *budget_charge(Budget *budget, int64_t bytes);
void budget_release(Budget *budget, int64_t bytes);

/* For something that grows and shrinks: *held is what has been charged for it so far. */
struct error *budget_track(Budget *budget, size_t *held, size_t size);
