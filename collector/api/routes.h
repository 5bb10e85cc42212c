/* Exposes the collector's route table, in the form that the HTTP server takes. */
#pragma once

#include "collector/http/server.h"

extern const struct http_api collector_api;
