/*
 * Writes a sums segment: from segments, whose samples it sums by hour, or from sums segments, which
 * it merges. It has the runs to which the catalog still points, and folded frames.
 */
#pragma once

#include "collector/store/sums_maker.h"
#include "collector/symbols/symbols.h"

struct sums_maker sums_maker_with(Symbols *symbols);
