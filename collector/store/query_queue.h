/*
 * Decides when each query runs, and shares the memory pool among those that do. Thread-safe.
 *
 * Nobody knows beforehand what a query will cost. So each starts in the first of three lanes, and
 * moves to the next when it has outgrown its own. Each lane has threads and memory of its own. A
 * query never waits while it holds anything: if there is no room for it, its next charge or check
 * fails, and it is started again later. docs/internals/queries.md has the rules.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "collector/store/decode_cache.h"

struct memory_pool {
	int64_t size;
	atomic_int_least64_t used;
	DecodeCache *cache; /* it lives in what is not used; or NULL */
};

/* The most that one query may hold. The rest of the pool is kept for cheaper ones. */
static inline int64_t memory_pool_query_limit(const struct memory_pool *pool)
{
	return pool->size / 4 * 3;
}

enum lane {
	LANE_SHORT,
	LANE_MEDIUM,
	LANE_LONG,
	LANE_COUNT,
};

enum {
	QUERY_THREADS_MAX = 16,
	LANE_WAITING_MAX = 256,
};

typedef struct query_queue QueryQueue;

QueryQueue *query_queue_new(struct memory_pool *pool);

/* Every ticket must be gone. */
void query_queue_free(QueryQueue *queue);

/* Cancels the tickets that wait, and those that come to wait later. */
void query_queue_stop(QueryQueue *queue);

struct query_queue_stats {
	unsigned running[LANE_COUNT], waiting[LANE_COUNT];
	uint64_t restarts, cancellations, waited_us;
};

struct query_queue_stats query_queue_stats(QueryQueue *queue);

/* One request's place in the queue, from its arrival until its last budget is freed. */
typedef struct ticket Ticket;

/* The ticket's turn has come, or it was cancelled. This may neither block nor call the queue. */
typedef void ticket_starter(void *context);

Ticket *ticket_new(QueryQueue *queue, ticket_starter *start, void *context);

Ticket *ticket_ref(Ticket *ticket);
void ticket_unref(Ticket *ticket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ticket, ticket_unref)

struct memory_pool *ticket_pool(const Ticket *ticket);

/*
 * Has start called once, now or later. The ticket is new, or was interrupted and holds no memory.
 * False if its lane has too many waiting.
 */
bool ticket_enqueue(Ticket *ticket);

/*
 * Ends the query's turn. What it holds then, and reply_bytes more, stay charged until its budgets
 * and the ticket are freed, and it is never interrupted again. False if it has been interrupted, or
 * there is no room to keep its answer: the caller drops the answer, and enqueues the ticket again.
 */
bool ticket_finish(Ticket *ticket, int64_t reply_bytes);

/* Nobody wants the answer any more. */
void ticket_cancel(Ticket *ticket);
bool ticket_is_cancelled(const Ticket *ticket);

/* Whether ticket_check() has failed in this turn. The work is then of no use, however it ended. */
bool ticket_is_interrupted(const Ticket *ticket);

/* The rest is for budget.c. The errors are ERROR_UNAVAILABLE. */
struct error *ticket_check(Ticket *ticket);

/* Counts bytes, which may be negative, and returns what the ticket then holds. */
int64_t ticket_count(Ticket *ticket, int64_t bytes);

/* Finds room for what has been counted. */
struct error *ticket_make_room(Ticket *ticket);
