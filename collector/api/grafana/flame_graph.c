/*
 * Handles SelectMergeStacktraces: a flame graph as rows of bars, with the commands under "total".
 */
#include "collector/api/grafana/querier.h"
#include "collector/api/reply_warnings.h"
#include "collector/query/results/tree_view.h"

enum {
	DEFAULT_NODES = 16384,
	NODES_MAX = 1000000,
	BAR_MEMORY = 128,
	FORMAT_FLAME_GRAPH = 1,
};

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

typedef struct graph {
	GArray *levels;
	unsigned open_levels; /* whose last bars may get more children */
	uint64_t position;    /* the sum of every self so far, which is where the next bar starts */
	uint64_t max_self;
	GPtrArray *names;
} Graph;

static void graph_clear(Graph *graph)
{
	for (unsigned i = 0; i < graph->levels->len; i++)
		g_array_unref(g_array_index(graph->levels, struct level, i).bars);
	g_array_unref(graph->levels);
	g_ptr_array_unref(graph->names);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Graph, graph_clear)

static void close_down_to(Graph *graph, unsigned depth)
{
	while (graph->open_levels > depth) {
		struct level *level =
			&g_array_index(graph->levels, struct level, --graph->open_levels);

		g_array_index(level->bars, struct bar, level->bars->len - 1).total =
			graph->position - level->start;
		level->end = graph->position;
	}
}

/* Bars must be added in preorder. */
static void add_bar(Graph *graph, unsigned depth, uint64_t self, uint32_t name)
{
	close_down_to(graph, depth);
	if (depth == graph->levels->len)
		g_array_append_vals(
			graph->levels,
			&(struct level){ g_array_new(false, false, sizeof(struct bar)) }, 1);

	struct level *level = &g_array_index(graph->levels, struct level, graph->open_levels++);
	struct bar bar = { graph->position - level->end, 0, self, name };

	g_array_append_val(level->bars, bar);
	level->start = graph->position;
	graph->position += self;
	graph->max_self = MAX(graph->max_self, self);
}

static struct error *add_name(Graph *graph, const struct tree_view *view, uint32_t frame,
			      uint32_t *number)
{
	g_autoptr(GString) scratch = g_string_new(NULL);
	const char *name = tree_view_frame_name(view, frame, scratch);

	*number = graph->names->len;
	g_ptr_array_add(graph->names, g_utf8_make_valid(name, -1));
	return budget_charge(view->query->plan->budget, 2 * (int64_t)strlen(name));
}

static struct error *add_bars(Graph *graph, const struct tree_view *view)
{
	g_autofree uint32_t *names = g_new0(uint32_t, view->frames->len);
	const GArray *nodes = view->nodes;

	TRY(budget_charge(view->query->plan->budget, (int64_t)nodes->len * BAR_MEMORY));
	g_ptr_array_add(graph->names, g_strdup("total"));
	g_ptr_array_add(graph->names, g_strdup("other"));
	add_bar(graph, 0, 0, NAME_TOTAL);
	for (unsigned i = 0; i < nodes->len; i++) {
		const struct tree_node *node = &g_array_index(nodes, struct tree_node, i);
		bool pruned = node->location == FRAME_PRUNED;

		if (!pruned && !names[node->location])
			TRY(add_name(graph, view, node->location, &names[node->location]));
		add_bar(graph, node->depth + 1, node->self.period,
			pruned ? NAME_OTHER : names[node->location]);
	}
	close_down_to(graph, 0);
	return NULL;
}

static void answer_graph(const struct call *call, const Graph *graph)
{
	g_autofree Querier__Level *levels = g_new(Querier__Level, graph->levels->len);
	g_autofree Querier__Level **pointers = g_new(Querier__Level *, graph->levels->len);
	Querier__FlameGraph message = QUERIER__FLAME_GRAPH__INIT;
	Querier__Stacks stacks = QUERIER__STACKS__INIT;

	for (unsigned i = 0; i < graph->levels->len; i++) {
		GArray *bars = g_array_index(graph->levels, struct level, i).bars;

		querier__level__init(pointers[i] = &levels[i]);
		levels[i].n_numbers = bars->len * sizeof(struct bar) / sizeof(uint64_t);
		levels[i].numbers = (uint64_t *)(void *)bars->data;
	}
	message.n_names = graph->names->len;
	message.names = (char **)graph->names->pdata;
	message.n_levels = graph->levels->len;
	message.levels = pointers;
	message.total = graph->position;
	message.max_self = graph->max_self;
	stacks.graph = &message;
	call_answer(call, &stacks.base);
}

static uint32_t node_limit(int64_t input)
{
	return input < 0 ? NODES_MAX : MIN(input ?: DEFAULT_NODES, NODES_MAX);
}

static struct error *check_request(const Querier__StacksRequest *input)
{
	const char *filter = input->n_trace_ids          ? "trace id"
			     : input->n_span_ids         ? "span id"
			     : input->n_profile_ids      ? "profile id"
			     : input->stack_selector.len ? "stack trace"
							 : NULL;

	if (filter)
		return error_new(
			ERROR_USAGE,
			"perfleet does not select by %s: remove it, and select by labels and time",
			filter);
	if (input->format < 0 || input->format > FORMAT_FLAME_GRAPH)
		return error_new(ERROR_USAGE, "perfleet gives only flame graphs");
	return NULL;
}

struct error *call_select_stacks(const struct call *call)
{
	const Querier__StacksRequest *input = call->message;
	struct call_selection fields = { input->start, input->end, &input->selector, 1,
					 input->type };
	struct tree_view_options options = { .key = "comm",
					     .location_detail = LOCATION_SYMBOL,
					     .max_nodes = node_limit(input->max_nodes),
					     .max_depth = NODES_MAX };
	struct query *query = NULL;
	g_autoptr(TreeView) view = NULL;

	TRY(check_request(input));
	TRY(call_open_query(call, &fields, &query));
	TRY(tree_view_make(query, &options, &view));
	reply_warnings_add_headers(call->request, query_warnings(query));
	if (view->nodes->len == 0)
		return NULL;

	g_auto(Graph) graph = { .levels = g_array_new(false, false, sizeof(struct level)),
				.names = g_ptr_array_new_with_free_func(g_free) };
	TRY(add_bars(&graph, view));
	answer_graph(call, &graph);
	return NULL;
}
