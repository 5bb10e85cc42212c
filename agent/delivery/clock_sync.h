/*
 * Measures the host's clock against the collector's, and reports those exchanges with each upload.
 * One thread makes its calls.
 */
#pragma once

#include "agent/delivery/client.h"
#include "agent/delivery/spool.h"

typedef struct clock_sync ClockSync;

struct error *clock_sync_new(Spool *spool, ClockSync **sync);
void clock_sync_free(ClockSync *sync);

/* Takes a few exchanges, unless recent ones are at hand. */
struct error *clock_sync_probe(ClockSync *sync, Client *client);

/* Keeps the exchange of any reply that has one. */
void clock_sync_add_reply(ClockSync *sync, const struct reply *reply);

/* The header for a chunk or tombstone, or NULL if nothing is known of its boot. */
char *clock_sync_statement(ClockSync *sync, const struct envelope *envelope);

/*
 * Call this after a failure. The next upload is preceded by a probe, and the exchanges go into the
 * spool, for a run that sends its chunks after a restart or a reboot.
 */
void clock_sync_lose_contact(ClockSync *sync);

/* Removes the exchanges from the spool, once no chunk is left that could need them. */
void clock_sync_forget_saved(ClockSync *sync);
