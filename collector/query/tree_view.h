/*
 * The heaviest part of a call tree, read from its roots, from its leaves or from one function. It
 * grows from the heaviest node on, so an inverted tree is never built whole.
 */
#pragma once

#include "collector/query/outline.h"

struct tree_view_options {
	bool inverted;      /* a node's children are its callers */
	const bool *starts; /* for each frame, whether the tree starts there; or NULL */
	uint32_t max_nodes, max_depth;
};

/* Stands for all of a node's children that are left out. */
#define FRAME_PRUNED UINT32_MAX

/* Gives struct visit, with the outline's frames as places. Siblings are in order of frames. */
struct error *tree_view_make(const struct outline *outline, const struct tree_view_options *options,
			     Budget *budget, GArray **nodes);
