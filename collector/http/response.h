/* Turns a request's reply into libmicrohttpd's response: whole or streamed, plain or gzipped. */
#pragma once

#include "collector/http/request.h"
#include "collector/http/workers.h"

/* A deferred error of the request replaces the reply. May block, to make the first piece. */
void response_prepare(Workers *workers, Request *request);
