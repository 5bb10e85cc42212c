/*
 * Follows one order from waiting to its end, and tells the log and the collector of each change.
 * Times are those of host_clock_boot().
 */
#pragma once

#include "agent/orders/merge.h"
#include "agent/orders/reporter.h"

typedef struct order_status OrderStatus;

/* Copies order. offset_ns is fleet time minus the boot clock. The last two outlive the result. */
OrderStatus *order_status_new(const Order *order, int64_t offset_ns, Reporter *reporter,
			      Delivery *delivery);
void order_status_free(OrderStatus *status);

const Order *order_status_order(const OrderStatus *status);
bool order_status_has_run(const OrderStatus *status);

/* Reports only on an order that has had no other state yet. */
void order_status_wait(OrderStatus *status);

/* Takes grant. time is when it came into force. */
void order_status_run(OrderStatus *status, int64_t time, struct grant grant);

/* The order's counters have been closed, but its stream cannot end yet. */
void order_status_interrupt(OrderStatus *status, const char *why);

/* The order is done only when this stream's chunks have been delivered. */
void order_status_add_stream(OrderStatus *status, const char *stream_id);

/* why is NULL for an order that has run out or was cancelled. */
void order_status_end(OrderStatus *status, int64_t time, const char *why);
void order_status_refuse(OrderStatus *status, const char *why);
