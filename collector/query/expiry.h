/*
 * Finds what retention has done to the data of a selection, and words it: where only sums are left,
 * and where nothing is.
 */
#pragma once

#include "collector/catalog/retention.h"
#include "collector/query/selection.h"

/* The expired ranges of one kind that a selection reaches into, taken together. */
struct expired_span {
	int64_t start_ns, end_ns; /* the end is included */
	unsigned host_count;
	GPtrArray *hosts;      /* the names of the first few */
	bool has_unknown_host; /* a range that may be of any host */
};

typedef struct expiry {
	struct expired_span spans[EXPIRED_KINDS];
	bool needs_samples; /* set by a reader that passes over sums segments */
} Expiry;

struct error *expiry_find(Transaction *transaction, const struct selection *selection,
			  Expiry **expiry);
void expiry_free(Expiry *expiry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Expiry, expiry_free)

static inline bool expired_span_is_empty(const struct expired_span *span)
{
	return !span->host_count && !span->has_unknown_host;
}

/* Puts its warnings, which the array must free, before the others: headers hold only a few. */
void expiry_warn(const Expiry *expiry, GPtrArray *warnings);
