/* Lays a call tree out as Pyroscope's flame graph: a row of bars for each depth. */
#pragma once

#include "collector/api/grafana/querier.h"
#include "collector/query/results/tree_view.h"

enum {
	BAR_MEMORY = 128,
	BARS_MAX = 1000000,
};

/* A flame graph's names start with these. */
enum {
	NAME_TOTAL,
	NAME_OTHER
};

struct bar {
	uint64_t gap, total, self, name;
};

struct level {
	GArray *bars;
	uint64_t end;   /* of its last bar, once that is closed */
	uint64_t start; /* of its last bar */
};

typedef struct bars {
	GArray *levels;
	unsigned open_levels; /* whose last bars may get more children */
	uint64_t position;    /* the sum of every self so far, which is where the next bar starts */
	uint64_t max_self;
} Bars;

Bars bars_new(void);
void bars_clear(Bars *bars);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Bars, bars_clear)

/* Add them in preorder, and then finish. */
void bars_add(Bars *bars, unsigned depth, uint64_t self, uint32_t name);
void bars_finish(Bars *bars);

static inline GArray *bars_of_level(const Bars *bars, unsigned depth)
{
	return g_array_index(bars->levels, struct level, depth).bars;
}

GPtrArray *bars_new_names(void);

/* How many bars the request wants at most. */
uint32_t bars_limit(const Querier__StacksRequest *input);

/* Checks the request, and gives the heaviest nodes of its call tree, with commands as the roots. */
struct error *bars_query(const struct call *call, const Querier__StacksRequest *input,
			 uint32_t max_nodes, TreeView **view);
