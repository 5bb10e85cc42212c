/* Divides a selection's time into the steps of a timeline. */
#pragma once

#include "collector/query/plan.h"
#include "collector/query/tally.h"

bool selection_is_bounded(const struct selection *selection);

/* Where the plan's chunks start and end. If it has none, the first is after the last. */
void plan_span(const struct query_plan *plan, int64_t *first_ns, int64_t *last_ns);

/* Sets their length from the parameter step. */
struct error *steps_read(const Request *request, struct steps *steps);

/* Sets their start and count. They count from the selection's start, or else from 1970. */
struct error *steps_lay(const struct query_plan *plan, struct steps *steps);
