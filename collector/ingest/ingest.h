/* Taking chunks in: check, make durable, acknowledge. */
#pragma once

#include "collector/http/request.h"

typedef struct ingest Ingest;

/* Starts the thread that writes packs. The service outlives it. */
Ingest *ingest_new(struct service *service);

/* Finishes the chunks that are waiting. */
void ingest_free(Ingest *ingest);

/* PUT streams/ID/chunks/SEQ */
route_handler route_put_chunk;

/* GET streams/ID: what an import needs, to go on where it stopped. */
route_handler route_stream;
