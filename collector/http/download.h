/* A streamed reply: a worker makes the next piece while the network thread sends the last. */
#pragma once

#include "collector/http/request.h"
#include "collector/http/workers.h"

/*
 * Takes over the request's stream. It makes the first piece at once, so that a stream that cannot
 * start gets an ordinary error answer.
 */
struct error *download_start(Workers *workers, Request *request, struct MHD_Response **response);
