/* Uploads the spool's chunks and tombstones, and removes each once it is acknowledged. */
#pragma once

#include "agent/delivery/spool.h"
#include "agent/delivery/worker.h"

typedef struct chunk_sender ChunkSender;

/* symbols is the worker whose files go ahead of the chunks. */
struct error *chunk_sender_new(Spool *spool, Worker *symbols, bool oldest_first,
			       ChunkSender **sender);
void chunk_sender_free(ChunkSender *sender);

/* The worker's step. Its context is the sender. */
worker_step chunk_sender_step;
