#pragma once

#include "collector/http/request.h"

/* POST /querier.v1.QuerierService/METHOD: unary calls of the Connect protocol. */
route_handler route_querier;
