#include "collector/api/grafana/bars.h"

#include "collector/api/reply_warnings.h"

enum {
	DEFAULT_BARS = 16384,
	FORMAT_FLAME_GRAPH = 1,
};

Bars bars_new(void)
{
	return (Bars){ g_array_new(false, false, sizeof(struct level)) };
}

void bars_clear(Bars *bars)
{
	for (unsigned i = 0; i < bars->levels->len; i++)
		g_array_unref(bars_of_level(bars, i));
	g_array_unref(bars->levels);
}

static void close_down_to(Bars *bars, unsigned depth)
{
	while (bars->open_levels > depth) {
		struct level *level =
			&g_array_index(bars->levels, struct level, --bars->open_levels);

		g_array_index(level->bars, struct bar, level->bars->len - 1).total =
			bars->position - level->start;
		level->end = bars->position;
	}
}

void bars_add(Bars *bars, unsigned depth, uint64_t self, uint32_t name)
{
	close_down_to(bars, depth);
	if (depth == bars->levels->len)
		g_array_append_vals(
			bars->levels,
			&(struct level){ g_array_new(false, false, sizeof(struct bar)) }, 1);

	struct level *level = &g_array_index(bars->levels, struct level, bars->open_levels++);
	struct bar bar = { bars->position - level->end, 0, self, name };

	g_array_append_val(level->bars, bar);
	level->start = bars->position;
	bars->position += self;
	bars->max_self = MAX(bars->max_self, self);
}

void bars_finish(Bars *bars)
{
	close_down_to(bars, 0);
}

GPtrArray *bars_new_names(void)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);

	g_ptr_array_add(names, g_strdup("total"));
	g_ptr_array_add(names, g_strdup("other"));
	return names;
}

uint32_t bars_limit(const Querier__StacksRequest *input)
{
	return input->max_nodes < 0 ? BARS_MAX : MIN(input->max_nodes ?: DEFAULT_BARS, BARS_MAX);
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

struct error *bars_query(const struct call *call, const Querier__StacksRequest *input,
			 uint32_t max_nodes, TreeView **view)
{
	struct call_selection fields = { input->start, input->end, &input->selector, 1,
					 input->type };
	struct tree_view_options options = { .key = "comm",
					     .location_detail = LOCATION_SYMBOL,
					     .max_nodes = max_nodes,
					     .max_depth = BARS_MAX };
	struct query *query = NULL;

	TRY(check_request(input));
	TRY(call_open_query(call, &fields, &query));
	TRY(tree_view_make(query, &options, view));
	reply_warnings_add_headers(call->request, query_warnings(query));
	return NULL;
}
