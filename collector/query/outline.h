/* A call tree with what it takes to walk it up and down, and the sums of each of its frames. */
#pragma once

#include "collector/query/call_tree.h"

#define OUTLINE_NONE UINT32_MAX

struct outline_frame {
	bool is_group;
	uint32_t place; /* or the group */
	struct sum self;
	struct sum total; /* under recursion, a sample counts once */
};

struct outline_node {
	uint32_t frame;
	uint32_t parent; /* OUTLINE_NONE for a root */
	uint32_t end;    /* all up to here are below it */
	struct sum self, total;
};

typedef struct outline {
	GArray *frames; /* struct outline_frame: the groups, then the places, each by name */
	GArray *nodes;  /* struct outline_node, parents first */
} Outline;

/* Without groups, the stacks' own roots are the roots. */
struct error *outline_make(const struct call_tree *tree, bool with_groups,
			   struct outline **outline);
void outline_free(struct outline *outline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outline, outline_free)

static inline struct outline_frame *outline_frame(const struct outline *outline, uint32_t number)
{
	return &g_array_index(outline->frames, struct outline_frame, number);
}

static inline struct outline_node *outline_node(const struct outline *outline, uint32_t number)
{
	return &g_array_index(outline->nodes, struct outline_node, number);
}
