/*
 * Sends the state of each order to a collector, on a thread of its own, and repeats it until one
 * has taken it. It keeps a connection only while it sends.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "shared/bursts/orders.h"

typedef struct reporter Reporter;

/* delivery has a collector, and outlives the reporter. */
Reporter *reporter_new(Delivery *delivery, const char *host, const char *agent);
void reporter_free(Reporter *reporter);

/* The chunks that a report has to wait for. */
struct awaited_chunks {
	GPtrArray *stream_ids; /* the report holds a reference */
	uint64_t lost_before;  /* delivery_count_lost_chunks() when the first stream began */
};

/* Copies report, which replaces any that is unsent for the same order. awaited may be NULL. */
void reporter_add(Reporter *reporter, const struct order_report *report,
		  const struct awaited_chunks *awaited);

/* For an agent that ends, after its last delivery. Gives the reports that are due one short try. */
void reporter_finish(Reporter *reporter);
