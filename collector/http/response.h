/* Turns a request's reply into libmicrohttpd's response: whole or streamed, plain or gzipped. */
#pragma once

#include "collector/http/request.h"
#include "collector/http/workers.h"

/*
 * Makes the start of a streamed reply, so that a stream that cannot start gets an ordinary error
 * reply. One that ends there becomes a whole reply, and holds nothing while the client reads it.
 */
struct error *response_read_ahead(Request *request);

/* What the reply will hold until the client has read it; 0 if a socket's buffer takes it all. */
size_t response_memory(const Request *request);

/* A deferred error of the request replaces the reply. May block, to make the first piece. */
void response_prepare(Workers *workers, Request *request);
