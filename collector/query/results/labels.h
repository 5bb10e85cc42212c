/* Lists the names that a selector can match, and the values that they have in a selection. */
#pragma once

#include "collector/query/exec/query.h"

/* The selected streams' labels and fields, and every key that match knows: sorted, in a new array.
 */
struct error *labels_list_names(struct query *query, GPtrArray **names);

/*
 * The values of one of them, without "": sorted strings, in a new array. A name that nobody has
 * has none. This may call query_sum().
 */
struct error *labels_list_values(struct query *query, const char *name, GPtrArray **values);
