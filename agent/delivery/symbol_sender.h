/* Gets symbol files to the collector: at once if it wants them, else by way of the spool. */
#pragma once

#include "agent/delivery/spool.h"
#include "agent/delivery/worker.h"

typedef struct symbol_sender SymbolSender;

SymbolSender *symbol_sender_new(Spool *spool);
void symbol_sender_free(SymbolSender *sender);

/* Thread-safe. Takes the offer. */
void symbol_sender_offer(SymbolSender *sender, const struct symbol_offer *offer);

/* Thread-safe. The number of offers that are neither sent nor in the spool. */
unsigned symbol_sender_unsettled(SymbolSender *sender);

/* Its context is the sender. */
worker_step symbol_sender_step;
