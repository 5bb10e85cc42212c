/* GET tree: a call tree and its functions, as compact JSON. */
#include <inttypes.h>

#include "collector/query/caveats.h"
#include "collector/query/choice.h"
#include "collector/query/routes.h"
#include "collector/query/tree_view.h"
#include "collector/segment/sort.h"
#include "shared/units.h"

enum {
	DEFAULT_NODES = 10000,
	NODES_MAX = 1000000
};

struct tree_request {
	const char *key; /* or NULL */
	const char *root, *root_dso;
	struct tree_view_options view;
};

struct answer {
	const struct query *query;
	const struct outline *outline;
	const GArray *nodes;
	const char *key;
	GString *text, *scratch;
};

static struct error *read_count(const Request *request, const char *name, uint32_t *count)
{
	const char *text = request_argument(request, name);
	uint64_t value = *count;

	if (text)
		TRY(error_wrap(parse_count(text, 1, NODES_MAX, &value), "%s", name));
	*count = (uint32_t)value;
	return NULL;
}

static struct error *read_request(const Request *request, struct tree_request *asked)
{
	static const char *const keys[] = { "comm",      "host", "pid", "tid",  "cpu", "cgroup",
					    "container", "unit", "pod", "none", NULL };
	static const char *const directions[] = { "callees", "callers", NULL };
	unsigned key = 0;
	unsigned direction = 0;

	TRY(request_choice(request, "by", keys, &key));
	TRY(request_choice(request, "direction", directions, &direction));
	*asked = (struct tree_request){
		.key = g_str_equal(keys[key], "none") ? NULL : keys[key],
		.root = request_argument(request, "root"),
		.root_dso = request_argument(request, "root_dso"),
		.view = { direction == 1, NULL, DEFAULT_NODES, NODES_MAX },
	};
	if (asked->root_dso && !asked->root)
		return error_new(ERROR_USAGE, "root_dso: it needs root, the function's name");
	TRY(read_count(request, "limit", &asked->view.max_nodes));
	return read_count(request, "depth", &asked->view.max_depth);
}

/* Clients know a name only as answers show it. */
static bool is_shown_as(const char *name, const char *shown)
{
	g_autofree char *valid = g_utf8_make_valid(name, -1);

	return g_str_equal(valid, shown);
}

static bool *find_starts(const struct query *query, const struct outline *outline,
			 const struct tree_request *asked)
{
	g_autoptr(GString) scratch = g_string_new(NULL);
	bool *starts = g_new0(bool, outline->frames->len + 1);

	for (uint32_t i = 0; i < outline->frames->len; i++) {
		if (outline_frame(outline, i)->is_group)
			continue;

		const struct place *place =
			place_at(query->places, outline_frame(outline, i)->place);
		starts[i] = is_shown_as(place_symbol(place, scratch), asked->root) &&
			    (!asked->root_dso || is_shown_as(place->dso, asked->root_dso));
	}
	return starts;
}

/* Marks the frames of the nodes, and the heaviest of all frames. */
static uint32_t *choose_frames(const struct answer *answer, uint32_t limit)
{
	uint32_t count = answer->outline->frames->len;
	uint32_t *chosen = g_new0(uint32_t, count + 1);
	g_autofree struct keyed *heaviest = g_new(struct keyed, count + 1);

	for (uint32_t i = 0; i < count; i++)
		heaviest[i] = (struct keyed){ ~outline_frame(answer->outline, i)->total.period, i };
	sort_keyed(heaviest, count);
	for (uint32_t i = 0; i < MIN(count, limit); i++)
		chosen[heaviest[i].item] = true;
	for (uint32_t i = 0; i < answer->nodes->len; i++) {
		uint32_t frame = g_array_index(answer->nodes, struct visit, i).place;
		if (frame != FRAME_PRUNED)
			chosen[frame] = true;
	}
	return chosen;
}

static int append(const char *text, size_t size, void *out)
{
	g_string_append_len(out, text, (gssize)size);
	return 0;
}

static json_t *frame_json(const struct answer *answer, const struct outline_frame *frame)
{
	json_t *object = NULL;

	if (frame->is_group) {
		object = json_pack("{so ss}", "name",
				   json_text(group_value(answer->query->groups, frame->place, 0)),
				   "key", answer->key);
	} else {
		const struct place *place = place_at(answer->query->places, frame->place);

		object = json_pack("{so so}", "name",
				   json_text(place_symbol(place, answer->scratch)), "dso",
				   json_text(place->dso));
		if (place->in_kernel)
			json_object_set_new(object, "kernel", json_true());
	}
	json_object_set_new(object, "samples", json_count(frame->self.samples));
	json_object_set_new(object, "self", json_count(frame->self.period));
	json_object_set_new(object, "total", json_count(frame->total.period));
	return object;
}

/* Turns the marks of choose_frames() into each frame's number in the answer. */
static struct error *put_frames(const struct answer *answer, uint32_t *numbers)
{
	size_t charged = 0;

	g_string_append(answer->text, ",\"frames\":[");
	for (uint32_t i = 0, next = 0; i < answer->outline->frames->len; i++) {
		if (!numbers[i])
			continue;

		g_autoptr(json_t) frame = frame_json(answer, outline_frame(answer->outline, i));
		g_string_append(answer->text, next ? "," : "");
		json_dump_callback(frame, append, answer->text, JSON_COMPACT);
		numbers[i] = next++;
		TRY(budget_track(answer->query->plan->budget, &charged,
				 answer->text->allocated_len));
	}
	g_string_append_c(answer->text, ']');
	return NULL;
}

static void put_nodes(const struct answer *answer, const uint32_t *numbers)
{
	g_string_append(answer->text, ",\"nodes\":[");
	for (uint32_t i = 0; i < answer->nodes->len; i++) {
		const struct visit *node = &g_array_index(answer->nodes, struct visit, i);

		g_string_append_printf(answer->text, "%s[%u,%" PRId64 ",%" PRIu64 ",%" PRIu64 "]",
				       i ? "," : "", node->depth,
				       node->place == FRAME_PRUNED ? -1
								   : (int64_t)numbers[node->place],
				       node->self.samples, node->self.period);
	}
	g_string_append_c(answer->text, ']');
}

static json_t *head_json(const struct answer *answer)
{
	const char *event = query_event_name(answer->query);
	struct event_tally total = query_total(answer->query);
	struct sum pruned = { 0 };

	for (uint32_t i = 0; i < answer->nodes->len; i++) {
		const struct visit *node = &g_array_index(answer->nodes, struct visit, i);
		if (node->place == FRAME_PRUNED)
			sum_add(&pruned, node->self.samples, node->self.period);
	}

	json_t *head = json_pack(
		"{so so so so s{so so} so}", "event", event ? json_text(event) : json_null(),
		"samples", json_count(total.taken.samples), "period",
		json_count(total.taken.period), "cut_stacks", json_count(total.cut_stacks),
		"pruned", "samples", json_count(pruned.samples), "period",
		json_count(pruned.period), "frame_count", json_count(answer->outline->frames->len));
	caveats_add_to_json(answer->query, head);
	return head;
}

static struct error *put_answer(const struct answer *answer, uint32_t limit)
{
	g_autoptr(json_t) head = head_json(answer);
	g_autofree uint32_t *numbers = choose_frames(answer, limit);

	g_string_append_c(answer->text, '{');
	json_dump_callback(head, append, answer->text, JSON_COMPACT | JSON_EMBED);
	TRY(put_frames(answer, numbers));
	put_nodes(answer, numbers);
	g_string_append(answer->text, "}\n");
	return NULL;
}

struct error *route_tree(struct service *service, Request *request)
{
	struct tree_request asked;
	struct query *query = NULL;
	g_autoptr(CallTree) tree = NULL;
	g_autoptr(Outline) outline = NULL;
	g_autoptr(GArray) nodes = NULL;

	TRY(read_request(request, &asked));
	TRY(query_from_request(service, request, &query));

	const char *const keys[] = { asked.key, NULL };
	TRY(call_tree_make(query, keys, PLACE_DSO | PLACE_SYMBOL, &tree));
	TRY(outline_make(tree, asked.key != NULL, &outline));

	g_autofree bool *starts = asked.root ? find_starts(query, outline, &asked) : NULL;
	asked.view.starts = starts;
	TRY(tree_view_make(outline, &asked.view, query->plan->budget, &nodes));

	g_autoptr(GString) text = g_string_new(NULL);
	g_autoptr(GString) scratch = g_string_new(NULL);
	TRY(put_answer(&(struct answer){ query, outline, nodes, asked.key, text, scratch },
		       asked.view.max_nodes));
	request_reply(request, 200, "application/json",
		      g_string_free_to_bytes(g_steal_pointer(&text)));
	return NULL;
}
