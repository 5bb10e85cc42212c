/*
 * Prunes a selection's call tree to its heaviest nodes, as seen from its roots, from its leaves or
 * from one function. The view grows from the heaviest node on, so an inverted tree is never built
 * whole.
 */
#pragma once

#include "collector/query/exec/query.h"

struct tree_view_options {
	const char *key; /* its values become the outermost callers; or NULL */
	unsigned location_detail;
	bool inverted;               /* a node's children are its callers */
	const char *root, *root_dso; /* the function at which the tree starts; both are optional */
	uint32_t max_nodes, max_depth;
};

/* A function or a value of the key, with its sums over the whole call tree. */
struct tree_frame {
	bool is_group;
	uint32_t location; /* or the group's id */
	struct sum self;
	struct sum total; /* under recursion, a sample counts once */
};

/* In place of a frame, this stands for all of a node's children that are left out. */
#define FRAME_PRUNED UINT32_MAX

typedef struct tree_view {
	struct query *query;
	GArray *frames; /* struct tree_frame: the groups, then the functions, each sorted by name */
	/* struct tree_node, whose location is an index into frames. Siblings are sorted by it. */
	GArray *nodes;
	struct sum pruned; /* of all nodes that are FRAME_PRUNED */
} TreeView;

/* Takes query, also on failure. */
struct error *tree_view_make(struct query *query, const struct tree_view_options *options,
			     struct tree_view **view);
void tree_view_free(struct tree_view *view);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TreeView, tree_view_free)

static inline struct tree_frame *tree_view_frame(const struct tree_view *view, uint32_t index)
{
	return &g_array_index(view->frames, struct tree_frame, index);
}

/* The name may lie in scratch. */
const char *tree_view_frame_name(const struct tree_view *view, uint32_t index, GString *scratch);

/* Returns a flag for each frame: whether a node has it, or it is among the limit heaviest. */
bool *tree_view_choose_frames(const struct tree_view *view, uint32_t limit);
