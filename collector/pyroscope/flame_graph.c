/* SelectMergeStacktraces: a flame graph as rows of bars, with the commands under "total". */
#include "collector/pyroscope/scope.h"
#include "collector/query/caveats.h"
#include "collector/query/tree_view.h"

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

/* Bars come parents first. */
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

static struct error *add_name(Graph *graph, const struct query *query,
			      const struct outline_frame *frame, uint32_t *number)
{
	g_autoptr(GString) scratch = g_string_new(NULL);
	const char *name = frame->is_group
				   ? group_value(query->groups, frame->place, 0)
				   : place_symbol(place_at(query->places, frame->place), scratch);

	*number = graph->names->len;
	g_ptr_array_add(graph->names, g_utf8_make_valid(name, -1));
	return budget_charge(query->plan->budget, 2 * (int64_t)strlen(name));
}

static struct error *add_bars(Graph *graph, const struct query *query, const Outline *outline,
			      const GArray *nodes)
{
	g_autofree uint32_t *names = g_new0(uint32_t, outline->frames->len);

	TRY(budget_charge(query->plan->budget, (int64_t)nodes->len * BAR_MEMORY));
	g_ptr_array_add(graph->names, g_strdup("total"));
	g_ptr_array_add(graph->names, g_strdup("other"));
	add_bar(graph, 0, 0, NAME_TOTAL);
	for (unsigned i = 0; i < nodes->len; i++) {
		const struct visit *node = &g_array_index(nodes, struct visit, i);
		bool pruned = node->place == FRAME_PRUNED;

		if (!pruned && !names[node->place])
			TRY(add_name(graph, query, outline_frame(outline, node->place),
				     &names[node->place]));
		add_bar(graph, node->depth + 1, node->self.period,
			pruned ? NAME_OTHER : names[node->place]);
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

static uint32_t node_limit(int64_t asked)
{
	return asked < 0 ? NODES_MAX : MIN(asked ?: DEFAULT_NODES, NODES_MAX);
}

static struct error *check_request(const Querier__StacksRequest *asked)
{
	const char *filter = asked->n_trace_ids          ? "trace id"
			     : asked->n_span_ids         ? "span id"
			     : asked->n_profile_ids      ? "profile id"
			     : asked->stack_selector.len ? "stack trace"
							 : NULL;

	if (filter)
		return error_new(
			ERROR_USAGE,
			"perfleet does not select by %s: remove it, and select by labels and time",
			filter);
	if (asked->format < 0 || asked->format > FORMAT_FLAME_GRAPH)
		return error_new(ERROR_USAGE, "perfleet gives only flame graphs");
	return NULL;
}

struct error *call_select_stacks(const struct call *call)
{
	static const char *const keys[] = { "comm", NULL };
	const Querier__StacksRequest *asked = call->message;
	struct scope scope = { asked->start, asked->end, &asked->selector, 1, asked->type };
	struct tree_view_options view = { .max_nodes = node_limit(asked->max_nodes),
					  .max_depth = NODES_MAX };
	struct query *query = NULL;
	g_autoptr(CallTree) tree = NULL;
	g_autoptr(Outline) outline = NULL;
	g_autoptr(GArray) nodes = NULL;

	TRY(check_request(asked));
	TRY(scope_query(call, &scope, &query));
	TRY(call_tree_make(query, keys, PLACE_SYMBOL, &tree));
	TRY(outline_make(tree, true, &outline));
	TRY(tree_view_make(outline, &view, query->plan->budget, &nodes));
	caveats_add_to_headers(query, call->request);
	if (nodes->len == 0)
		return NULL;

	g_auto(Graph) graph = { .levels = g_array_new(false, false, sizeof(struct level)),
				.names = g_ptr_array_new_with_free_func(g_free) };
	TRY(add_bars(&graph, query, outline, nodes));
	answer_graph(call, &graph);
	return NULL;
}
