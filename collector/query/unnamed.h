/* For each host, how many frames have no name, and in which files they lie. */
#pragma once

#include "collector/query/query.h"
#include "shared/json.h"

/* query_sum() of all events. Also gives the list that stats calls "hosts". */
struct error *unnamed_sum(struct query *query, json_t **hosts);
