/* What a selection names in vain, and the recordings that its event leaves out. */
#pragma once

#include "collector/query/plan.h"

/* Adds a sentence for each. event is the answer's: the plan's, ALL_EVENTS or NO_EVENT. */
void omissions_describe(const struct query_plan *plan, int event, GPtrArray *warnings);
