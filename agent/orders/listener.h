/*
 * Holds the long poll for orders, on a thread and a connection of its own. With each new list of
 * orders it measures the host's clock against fleet time.
 */
#pragma once

#include "agent/delivery/collectors.h"
#include "shared/bursts/orders.h"

typedef struct listener Listener;

/* collectors outlives it. poll is copied. */
struct error *listener_start(Collectors *collectors, const OrdersPoll *poll, Listener **listener);

/* Cuts its request short, and returns at once. */
void listener_stop(Listener *listener);
void listener_free(Listener *listener);

/* Readable when a new list has come. */
int listener_fd(const Listener *listener);

/* The latest list, once; else NULL. *offset_ns is fleet time minus host_clock_boot(). */
OrderList *listener_take(Listener *listener, int64_t *offset_ns);
