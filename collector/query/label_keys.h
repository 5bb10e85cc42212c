/*
 * Settles what wait, waker, field_NAME and the keys from pods mean where hosts have a label of such
 * a name. Only an event that may have the key itself makes it more than that label.
 */
#pragma once

#include "collector/query/plan.h"

/* Turns each such matcher into one of a label. Call it before the selection is used. */
struct error *label_keys_settle(struct catalog *catalog, struct selection *selection);

/* The same for a list of whole streams, to which a key from pods can mean only such a label. */
struct error *label_keys_settle_for_streams(struct catalog *catalog, struct selection *selection);

/* Whether the key is a label on all of the plan's streams, and so needs nothing of samples. */
bool label_keys_include(const struct query_plan *plan, const char *key);

/* A table of the label names of all streams that the selection sees. It reads every stream. */
struct error *label_names_list(struct catalog *catalog, const struct selection *selection,
			       GHashTable **names);
