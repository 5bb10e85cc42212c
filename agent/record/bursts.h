/*
 * Carries out a session's orders: prepares each, starts and ends it at its instant, merges it with
 * the host's own settings, and reports on it. docs/internals/bursts.md describes the whole.
 */
#pragma once

#include "agent/record/session.h"

typedef struct bursts Bursts;

/* Listens for orders, if there is a collector and the policy lets it. session outlives the result.
 */
Bursts *bursts_new(Session *session, const struct record_settings *settings);
void bursts_free(Bursts *bursts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bursts, bursts_free)

/* bursts_advance() has work when this descriptor (or -1) is readable, and at this time. */
int bursts_fd(const Bursts *bursts);
uint64_t bursts_next_advance(const Bursts *bursts);
struct error *bursts_advance(Bursts *bursts);

/* Switches to new settings as reconfigure_switch() does, and keeps the orders that they allow. */
struct error *bursts_reload(Bursts *bursts, const struct record_settings *settings,
			    struct error **refusal);

/* Ends all orders. Call it after session_stop(), and bursts_finish() after the last delivery. */
void bursts_stop(Bursts *bursts);
void bursts_finish(Bursts *bursts);
