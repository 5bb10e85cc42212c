/*
 * Uploads the symbol files that the collector wants: at once if it is in reach, else through the
 * spool. A file that another agent is sending is deferred until that agent has succeeded or lost
 * its lease.
 */
#pragma once

#include "agent/delivery/spool.h"
#include "agent/delivery/worker.h"

typedef struct symbol_sender SymbolSender;

SymbolSender *symbol_sender_new(Spool *spool);
void symbol_sender_free(SymbolSender *sender);

/* Thread-safe. Takes the offer. */
void symbol_sender_offer(SymbolSender *sender, const struct symbol_offer *offer);

/* Thread-safe. The number of offers that are neither sent nor in the spool. */
unsigned symbol_sender_pending(SymbolSender *sender);

/*
 * Thread-safe. The agent is ending: a file whose upload failed is tried again without a pause, and
 * one that another agent is sending waits in the spool, and not for long.
 */
void symbol_sender_hurry(SymbolSender *sender);

/* Safe in a signal handler. Files that other agents are sending stay in the spool. */
void symbol_sender_stop_waiting(SymbolSender *sender);

/* Their context is the sender. */
worker_step symbol_sender_step;
worker_timer symbol_sender_timer;
