/* A chunk or tombstone that has passed the checks that need no catalog. */
#pragma once

#include "collector/clock/clock.h"

typedef struct arrival {
	Request *request;
	struct span file; /* the request's */
	uint64_t digest;
	struct envelope *envelope;
	ClockReport *clock;
	char *labels, *events; /* in the form that the catalog holds */
	char *counts;          /* likewise, for a tombstone */

	int64_t queued_us; /* on the monotonic clock */
	uint64_t position; /* in its pack */
	bool duplicate;
	struct error *refusal;
} Arrival;

struct error *arrival_read(Request *request, struct arrival **arrival);
void arrival_free(struct arrival *arrival);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Arrival, arrival_free)

static inline bool arrival_is_new(const struct arrival *arrival)
{
	return !arrival->duplicate && !arrival->refusal;
}

uint64_t arrival_samples(const struct arrival *arrival);

/* Acknowledges it, or gives up its refusal. */
struct error *arrival_reply(struct arrival *arrival, Catalog *catalog);
