/*
 * A worker is an upload thread with a connection of its own. It repeats a step for as long as there
 * is work, and backs off after a failure.
 */
#pragma once

#include "agent/delivery/client.h"

/*
 * Does one piece of work and sets *more, unless there was none. client is NULL while no collector
 * is to be asked. After an error the step gets a client again only after a pause.
 */
typedef struct error *worker_step(void *context, Client *client, bool *more);

/* Asked after each step: the host_clock_now() at which work that it put off is due, or 0. */
typedef uint64_t worker_timer(void *context);

typedef struct worker Worker;

/* collectors and timer may be NULL. name says what it sends, in messages. */
Worker *worker_start(const char *name, Collectors *collectors, worker_step *step,
		     worker_timer *timer, void *context);

/* Cuts a request short, and waits for the step to return. */
void worker_free(Worker *worker);

/* Tells the worker that there is new work. */
void worker_wake(Worker *worker);

/* Ends the backoff, because a collector is known to be back. */
void worker_retry_now(Worker *worker);

/* Waits until no work is due, or it has failed and done what it can without a collector. */
void worker_wait_until_idle(Worker *worker);

/* Waits in the same way, but only until the worker has been busy for ns. */
void worker_give_head_start(Worker *worker, uint64_t ns);

/*
 * Hurried means that the agent waits for the worker. Its backoff is then short, and it gives up
 * after some seconds without progress.
 */
void worker_set_hurry(Worker *worker, bool hurried);

/*
 * For a worker in a hurry: waits until it has done all its work, even what it put off, or with
 * until_progress some of it. If it gives up instead, this returns its last error.
 */
struct error *worker_wait(Worker *worker, bool until_progress);

struct worker_health {
	bool failing;
	uint64_t failures; /* ever */
};

struct worker_health worker_health(Worker *worker);

double worker_cpu_seconds(Worker *worker);
