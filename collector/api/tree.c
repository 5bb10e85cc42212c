/* Handles GET tree, which answers with a pruned call tree and its functions as compact JSON. */
#include "collector/api/frame_json.h"
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/query/results/tree_view.h"

enum {
	DEFAULT_NODES = 10000,
	NODES_MAX = 1000000
};

static struct error *read_options(const Request *request, struct tree_view_options *options)
{
	static const char *const directions[] = { "callees", "callers", NULL };
	struct sample_key_list keys = sample_key_list_for_tree();
	const char *by = request_parameter(request, "by") ?: "";
	unsigned key = 0;
	unsigned direction = 0;
	uint64_t max_nodes = DEFAULT_NODES;
	uint64_t max_depth = NODES_MAX;

	g_autoptr(Error) no_key = parameters_read_choice(request, "by", keys.names, &key);
	if (no_key && !key_field_name(by) && !key_pod_label_name(by))
		return error_new(ERROR_USAGE, "%s, field_NAME, pod_label_NAME", no_key->message);
	TRY(parameters_read_choice(request, "direction", directions, &direction));
	by = no_key ? by : keys.names[key];
	*options = (struct tree_view_options){
		.key = g_str_equal(by, "none") ? NULL : by,
		.root = request_parameter(request, "root"),
		.root_dso = request_parameter(request, "root_dso"),
		.location_detail = LOCATION_DSO | LOCATION_SYMBOL,
		.inverted = direction == 1,
	};
	if (options->root_dso && !options->root)
		return error_new(ERROR_USAGE, "root_dso: it needs root, the function's name");
	TRY(parameters_read_count(request, "limit", 1, NODES_MAX, &max_nodes));
	TRY(parameters_read_count(request, "depth", 1, NODES_MAX, &max_depth));
	options->max_nodes = (uint32_t)max_nodes;
	options->max_depth = (uint32_t)max_depth;
	return NULL;
}

static json_t *frame_json(const struct tree_view *view, uint32_t index, const char *key,
			  GString *scratch)
{
	const struct tree_frame *frame = tree_view_frame(view, index);
	json_t *object =
		json_pack("{so}", "name", json_text(tree_view_frame_name(view, index, scratch)));

	if (frame->is_group) {
		json_object_set_new(object, "key", json_text(key));
	} else {
		frame_json_describe(object, location_at(view->query->symbolizer, frame->location));
	}
	json_object_set_new(object, "samples", json_count(frame->self.samples));
	json_object_set_new(object, "self", json_count(frame->self.period));
	json_object_set_new(object, "total", json_count(frame->total.period));
	return object;
}

/* Sets numbers to the position that each written frame has in the answer. */
static struct error *write_frames(JsonWriter *out, const struct tree_view *view,
				  const struct tree_view_options *options, uint32_t *numbers)
{
	g_autofree bool *chosen = tree_view_choose_frames(view, options->max_nodes);
	g_autoptr(GString) scratch = g_string_new(NULL);
	size_t charged = 0;

	json_writer_begin_array(out, "frames");
	for (uint32_t i = 0, next = 0; i < view->frames->len; i++) {
		if (!chosen[i])
			continue;
		json_writer_value(out, NULL, frame_json(view, i, options->key, scratch));
		numbers[i] = next++;
		TRY(budget_track(view->query->plan->budget, &charged, json_writer_memory(out)));
	}
	json_writer_end_array(out);
	return NULL;
}

static void write_nodes(JsonWriter *out, const struct tree_view *view, const uint32_t *numbers)
{
	json_writer_begin_array(out, "nodes");
	for (uint32_t i = 0; i < view->nodes->len; i++) {
		const struct tree_node *node = &g_array_index(view->nodes, struct tree_node, i);

		json_writer_begin_array(out, NULL);
		json_writer_unsigned(out, NULL, node->depth);
		if (node->location == FRAME_PRUNED)
			json_writer_literal(out, NULL, "-1");
		else
			json_writer_unsigned(out, NULL, numbers[node->location]);
		json_writer_unsigned(out, NULL, node->self.samples);
		json_writer_unsigned(out, NULL, node->self.period);
		json_writer_end_array(out);
	}
	json_writer_end_array(out);
}

static json_t *head_json(const struct tree_view *view)
{
	const char *event = query_event_name(view->query);
	struct event_totals total = query_total(view->query);
	json_t *head = json_pack(
		"{so so so so s{so so} so}", "event", event ? json_text(event) : json_null(),
		"samples", json_count(total.taken.samples), "period",
		json_count(total.taken.period), "cut_stacks", json_count(total.cut_stacks),
		"pruned", "samples", json_count(view->pruned.samples), "period",
		json_count(view->pruned.period), "frame_count", json_count(view->frames->len));
	reply_warnings_add_json(view->query, head);
	return head;
}

struct error *route_tree(struct service *service, Request *request)
{
	struct tree_view_options options;
	struct query *query = NULL;
	g_autoptr(TreeView) view = NULL;

	TRY(read_options(request, &options));
	TRY(parameters_open_query(service, request, &query));
	TRY(tree_view_make(query, &options, &view));

	g_autoptr(JsonWriter) out = json_writer_new(NULL, NULL);
	g_autofree uint32_t *numbers = g_new(uint32_t, view->frames->len + 1);
	json_writer_begin_object(out, NULL, head_json(view));
	TRY(write_frames(out, view, &options, numbers));
	write_nodes(out, view, numbers);
	json_writer_end_object(out);
	request_reply(request, 200, "application/json",
		      json_writer_free_to_bytes(g_steal_pointer(&out)));
	return NULL;
}
