/* The downloads. docs/downloads.md and docs/exports.md say what they hold. */
#pragma once

#include "collector/http/request.h"

route_handler route_perf_data;
route_handler route_symbols_tar;
route_handler route_pprof;
route_handler route_flame_graph;
route_handler route_firefox;
