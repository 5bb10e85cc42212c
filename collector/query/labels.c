#include "collector/query/labels.h"

#include "collector/query/caveats.h"
#include "shared/units.h"

enum {
	DEFAULT_LIMIT = 1000
};

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int compare_numbers(const void *a, const void *b)
{
	int64_t first = g_ascii_strtoll(*(const char *const *)a, NULL, 10);
	int64_t second = g_ascii_strtoll(*(const char *const *)b, NULL, 10);

	return (first > second) - (first < second);
}

static GPtrArray *sorted_copies(GHashTable *texts, GCompareFunc compare)
{
	GPtrArray *list = g_ptr_array_new_full(g_hash_table_size(texts), g_free);
	GHashTableIter all;
	void *text;

	g_hash_table_iter_init(&all, texts);
	while (g_hash_table_iter_next(&all, &text, NULL)) {
		if (*(const char *)text)
			g_ptr_array_add(list, g_strdup(text));
	}
	g_ptr_array_sort(list, compare);
	return list;
}

/* A plan also has streams whose data lies at other times, or that lack the event. */
static bool is_selected(const struct plan_stream *stream, int event)
{
	for (uint32_t i = 0; i < stream->event_count; i++) {
		if (event == ALL_EVENTS || (int)stream->events[i] == event)
			return true;
	}
	return false;
}

GPtrArray *labels_list_names(const struct query *query)
{
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
	int event = plan_selected_event(query->plan);

	g_hash_table_add(names, "host");
	g_hash_table_add(names, STREAM_ID_KEY);
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++)
		g_hash_table_add(names, (char *)sample_key_name(key));
	for (unsigned i = 0; i < query->plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(query->plan->streams, i);
		const char *name;
		json_t *value;

		if (!is_selected(stream, event))
			continue;
		json_object_foreach(stream->labels, name, value)
			g_hash_table_add(names, (char *)name);
	}
	return sorted_copies(names, compare_texts);
}

static void add_values_of_streams(const struct query_plan *plan, const char *name,
				  GHashTable *values)
{
	int event = plan_selected_event(plan);

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);

		if (is_selected(stream, event))
			g_hash_table_add(values, (char *)plan_stream_value(stream, name));
	}
}

static struct error *add_values_of_samples(struct query *query, const char *name,
					   GHashTable *values)
{
	const char *keys[] = { name, NULL };

	TRY(query_sum(query, &(struct query_options){ .all_events = true, .keys = keys }));
	for (uint32_t i = 0; i < query->tally->groups->len; i++) {
		if (tally_group(query->tally, i)->samples)
			g_hash_table_add(values, (char *)group_value(query->groups, i, 0));
	}
	return NULL;
}

static bool asks_about_samples(const struct selection *selection)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (selection_uses(selection, key))
			return true;
	}
	return selection->focus;
}

struct error *labels_list_values(struct query *query, const char *name, GPtrArray **out)
{
	g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal);
	enum sample_key key;

	if (sample_key_find(name, &key) || asks_about_samples(query->selection))
		TRY(add_values_of_samples(query, name, values));
	else
		add_values_of_streams(query->plan, name, values);
	*out = sorted_copies(values, key_is_number(name) ? compare_numbers : compare_texts);
	return NULL;
}

static json_t *list_json(GPtrArray *texts, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_text(g_ptr_array_index(texts, i)));
	return list;
}

struct error *route_label_names(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;

	TRY(query_from_request(service, request, &query));

	g_autoptr(GPtrArray) names = labels_list_names(query);
	caveats_of_plan_add_to_headers(query->plan, request);
	request_reply_json(request, 200, json_pack("{so}", "labels", list_json(names, names->len)));
	return NULL;
}

struct error *route_label_values(struct service *service, Request *request)
{
	const char *limit_text = request_argument(request, "limit");
	g_autoptr(Query) query = NULL;
	g_autoptr(GPtrArray) values = NULL;
	uint64_t limit = DEFAULT_LIMIT;

	if (limit_text)
		TRY(error_wrap(parse_count(limit_text, 0, INT64_MAX, &limit), "limit"));
	TRY(query_from_request(service, request, &query));
	TRY(labels_list_values(query, request_path_part(request, 0), &values));
	if (query->tally)
		caveats_add_to_headers(query, request);
	else
		caveats_of_plan_add_to_headers(query->plan, request);
	request_reply_json(request, 200,
			   json_pack("{so so}", "value_count", json_count(values->len), "values",
				     list_json(values, MIN(limit ?: UINT64_MAX, values->len))));
	return NULL;
}
