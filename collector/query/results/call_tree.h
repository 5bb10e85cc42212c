/* Merges a selection's stacks into one call tree for each group, as flame graphs draw them. */
#pragma once

#include "collector/query/exec/query.h"

/* A node of depth 0 is a group, and its location is the group's id. Its stacks' roots follow. */
typedef struct call_tree {
	struct query *query;
	GArray *nodes; /* struct tree_node; siblings are in order of their names */
	/* For each node, the struct sum that waits add to its self time. NULL without waits. */
	GArray *moved;
} CallTree;

enum call_tree_stacks {
	STACKS_WHOLE,
	STACKS_TRIMMED, /* as struct tree_consumer trims waits, unless the selection says leaf=1
			 */
};

/* keys are as for groups_new(). Takes query, also on failure. */
struct error *call_tree_make(struct query *query, const char *const *keys, unsigned location_detail,
			     enum call_tree_stacks stacks, struct call_tree **tree);
void call_tree_free(struct call_tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CallTree, call_tree_free)
