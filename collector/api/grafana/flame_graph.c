/*
 * Handles SelectMergeStacktraces: a flame graph as rows of bars, with the commands under "total".
 */
#include "collector/api/grafana/bars.h"

static struct error *add_name(GPtrArray *names, const struct tree_view *view, uint32_t frame,
			      uint32_t *number)
{
	g_autoptr(GString) scratch = g_string_new(NULL);
	const char *name = tree_view_frame_name(view, frame, scratch);

	*number = names->len;
	g_ptr_array_add(names, g_utf8_make_valid(name, -1));
	return budget_charge(view->query->plan->budget, 2 * (int64_t)strlen(name));
}

static struct error *add_bars(Bars *bars, GPtrArray *names, const struct tree_view *view)
{
	g_autofree uint32_t *numbers = g_new0(uint32_t, view->frames->len);
	const GArray *nodes = view->nodes;

	TRY(budget_charge(view->query->plan->budget, (int64_t)nodes->len * BAR_MEMORY));
	bars_add(bars, 0, 0, NAME_TOTAL);
	for (unsigned i = 0; i < nodes->len; i++) {
		const struct tree_node *node = &g_array_index(nodes, struct tree_node, i);
		bool pruned = node->location == FRAME_PRUNED;

		if (!pruned && !numbers[node->location])
			TRY(add_name(names, view, node->location, &numbers[node->location]));
		bars_add(bars, node->depth + 1, node->self.period,
			 pruned ? NAME_OTHER : numbers[node->location]);
	}
	bars_finish(bars);
	return NULL;
}

static void answer_graph(const struct call *call, const Bars *graph, const GPtrArray *names)
{
	g_autofree Querier__Level *levels = g_new(Querier__Level, graph->levels->len);
	g_autofree Querier__Level **pointers = g_new(Querier__Level *, graph->levels->len);
	Querier__FlameGraph message = QUERIER__FLAME_GRAPH__INIT;
	Querier__Stacks stacks = QUERIER__STACKS__INIT;

	for (unsigned i = 0; i < graph->levels->len; i++) {
		GArray *bars = bars_of_level(graph, i);

		querier__level__init(pointers[i] = &levels[i]);
		levels[i].n_numbers = bars->len * sizeof(struct bar) / sizeof(uint64_t);
		levels[i].numbers = (uint64_t *)(void *)bars->data;
	}
	message.n_names = names->len;
	message.names = (char **)names->pdata;
	message.n_levels = graph->levels->len;
	message.levels = pointers;
	message.total = graph->position;
	message.max_self = graph->max_self;
	stacks.graph = &message;
	call_answer(call, &stacks.base);
}

struct error *call_select_stacks(const struct call *call)
{
	g_autoptr(TreeView) view = NULL;

	TRY(bars_query(call, call->message, bars_limit(call->message), &view));
	if (view->nodes->len == 0)
		return NULL;

	g_auto(Bars) bars = bars_new();
	g_autoptr(GPtrArray) names = bars_new_names();
	TRY(add_bars(&bars, names, view));
	answer_graph(call, &bars, names);
	return NULL;
}
