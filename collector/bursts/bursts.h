/* Orders and cancels bursts, and holds the parts that serve them. Thread-safe. */
#pragma once

#include "collector/bursts/order_book.h"
#include "collector/bursts/reports.h"

typedef struct bursts {
	Catalog *catalog;
	OrderBook *book;
	ReportWriter *reports;
	struct upkeep *upkeep;
	struct pod_rules *pod_rules;
} Bursts;

/* on_change is as for order_book_new(). */
Bursts *bursts_new(Catalog *catalog, void (*on_change)(void *context), void *context);
void bursts_free(Bursts *bursts);

/* Who orders or cancels. Any field may be NULL. */
struct burst_caller {
	const char *token_name, *address;
	const char *scope; /* the selector that the token is tied to */
};

struct burst_outcome {
	char id[BURST_ID_SIZE + 1];
	bool is_repeat; /* the key was known, or the burst had ended: nothing has changed */
};

/*
 * Orders a burst, durably. key may be NULL. If a caller with the same scope has ordered a burst
 * with this key, through any collector, that burst is the outcome, even if it has ended. A burst
 * with an end that matches no live host is an ERROR_NOT_FOUND.
 */
struct error *bursts_order(Bursts *bursts, const BurstSpec *spec, const char *key,
			   const struct burst_caller *caller, struct burst_outcome *outcome);

/*
 * A caller with a scope may cancel what was ordered with the same scope, and bursts that name only
 * hosts which the scope takes by their names. Others are an ERROR_DENIED. An unknown id or key is
 * an ERROR_NOT_FOUND.
 */
struct error *bursts_cancel(Bursts *bursts, const char *id, const struct burst_caller *caller,
			    struct burst_outcome *outcome);
struct error *bursts_cancel_by_key(Bursts *bursts, const char *key,
				   const struct burst_caller *caller,
				   struct burst_outcome *outcome);
