/*
 * A periodic thread calls one function again and again. Each call says how long to wait for the
 * next, and other threads can shorten that wait. Times are microseconds of the monotonic clock.
 */
#pragma once

#include <stdint.h>

#define PERIODIC_UNTIL_WOKEN INT64_MAX

/* Returns how long to wait before the next step. It runs with no lock held. */
typedef int64_t periodic_step(void *context);

struct periodic_options {
	const char *name; /* of the thread */
	periodic_step *step;
	void *context;
	int64_t first_wait_us;
};

typedef struct periodic Periodic;

/* Sets *periodic before the thread starts, so even the first step may use it. */
void periodic_start(const struct periodic_options *options, Periodic **periodic);

/* Makes a step begin within wait_us. If one is running, the next follows when it has returned. */
void periodic_wake_within(Periodic *periodic, int64_t wait_us);
void periodic_wake(Periodic *periodic);

/* Lets no further step begin, and returns at once: the caller can then interrupt a running step. */
void periodic_stop(Periodic *periodic);

/* Stops the thread, and waits for a running step to return. Accepts NULL. */
void periodic_free(Periodic *periodic);
