#pragma once

#include "collector/http/request.h"

/* GET /metrics */
route_handler route_metrics;
