/* What an answer must say about the samples that it lacks. */
#pragma once

#include "collector/query/query.h"

struct loss {
	uint64_t lost_records, lost_events, lost_samples, throttles;
	uint64_t dropped_samples, missing_chunks;
	uint64_t lost_sideband; /* records about processes, which are no samples */
	uint64_t unsampled_ns;  /* of several events the most: each misses the same CPU time */
	double share;           /* of the samples of the selection's hosts and time */
};

void loss_set_share(struct loss *loss, uint64_t delivered);
struct loss query_loss(const struct query *query);
json_t *loss_json(const struct loss *loss);

/* Of its samples, from 0 to 1. */
double cut_stacks_share(const struct event_tally *tally);

/* Sentences about damage, many cut stacks and what the selection omits. The caller frees them. */
GPtrArray *query_warnings(const struct query *query);

/* Adds "loss", and "warnings" and "damaged" if there are any. */
void caveats_add_to_json(const struct query *query, json_t *answer);

/* For formats that have no place of their own for them: Perfleet-Warning headers. */
void caveats_add_to_headers(const struct query *query, Request *request);
void warnings_add_to_headers(const GPtrArray *warnings, Request *request);

/* The same for an answer that sums nothing. */
void caveats_of_plan_add_to_headers(const struct query_plan *plan, Request *request);

/* For an answer without a plan: only what retention has removed. */
struct error *expiry_add_to_headers(Transaction *transaction, const struct selection *selection,
				    Request *request);
