#pragma once

#include "collector/http/request.h"
#include "collector/http/workers.h"

/* Turns the request's reply, or its veto, into libmicrohttpd's form. May compress, or block. */
void response_prepare(Workers *workers, Request *request);
