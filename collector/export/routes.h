/* The downloads for stock perf. docs/downloads.md says what they hold. */
#pragma once

#include "collector/http/request.h"

route_handler route_perf_data;
route_handler route_symbols_tar;
