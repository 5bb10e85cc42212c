/* The routes that sum samples. */
#pragma once

#include "collector/http/request.h"

route_handler route_stats;
route_handler route_report;
route_handler route_diff;
route_handler route_timeline;
route_handler route_host_timelines;
route_handler route_span;
route_handler route_tree;
route_handler route_folded;
