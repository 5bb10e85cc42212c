/* A selection's stacks as one tree of named frames for each group: what flame graphs draw. */
#pragma once

#include "collector/query/query.h"

/* Depth 0 is a group, whose number is then in place. Below it come its stacks' roots. */
typedef struct call_tree {
	struct query *query;
	GArray *nodes; /* struct visit; siblings are in order of their names */
} CallTree;

/* keys are as for groups_new(). Takes query, also on failure. */
struct error *call_tree_make(struct query *query, const char *const *keys, unsigned place_detail,
			     struct call_tree **tree);
void call_tree_free(struct call_tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CallTree, call_tree_free)
