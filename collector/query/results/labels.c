#include "collector/query/results/labels.h"

#include <math.h>

#include "collector/query/exec/event_fields.h"
#include "collector/query/label_keys.h"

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

/* Numbers in any base come first, by their values. */
static int compare_fields(const void *a, const void *b)
{
	char *first_end = NULL;
	char *second_end = NULL;
	double first = g_ascii_strtod(*(const char *const *)a, &first_end);
	double second = g_ascii_strtod(*(const char *const *)b, &second_end);

	first = *first_end || isnan(first) ? INFINITY : first;
	second = *second_end || isnan(second) ? INFINITY : second;
	return (first > second) - (first < second) ?: compare_texts(a, b);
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

static struct error *add_values_of_samples(struct query *query, const char *name,
					   GHashTable *values)
{
	const char *keys[] = { name, NULL };

	TRY(query_sum(query, &(struct query_options){ .all_events = true, .keys = keys }));
	for (uint32_t i = 0; i < query->totals->groups->len; i++) {
		if (totals_group(query->totals, i)->samples)
			g_hash_table_add(values, (char *)group_value(query->groups, i, 0));
	}
	return NULL;
}

/* A selection that takes only some samples of its hosts must not show the labels of other pods. */
static struct error *add_pod_label_keys(struct query *query, GHashTable *names)
{
	g_autoptr(GHashTable) lists = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) of_hosts =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	GHashTableIter all;
	void *list;

	if (!plan_filters_samples(query->plan) && !query->selection->is_scoped)
		return plan_list_pod_label_keys(query->plan, names);
	TRY(plan_list_pod_label_keys(query->plan, of_hosts));
	if (g_hash_table_size(of_hosts) == 0)
		return NULL;
	TRY(add_values_of_samples(query, POD_LABEL_NAMES_KEY, lists));
	g_hash_table_iter_init(&all, lists);
	while (g_hash_table_iter_next(&all, &list, NULL)) {
		g_auto(GStrv) labels = g_strsplit(list, ",", -1);

		for (char **label = labels; *label && **label; label++)
			g_hash_table_add(names, g_strconcat(POD_LABEL_KEY_PREFIX, *label, NULL));
	}
	return NULL;
}

struct error *labels_list_names(struct query *query, GPtrArray **out)
{
	g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	int event = query->plan->selected_event;

	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (selector_knows_key(key))
			g_hash_table_add(names, g_strdup(sample_keys[key].name));
	}
	for (unsigned i = 0; i < query->plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(query->plan->streams, i);
		const char *name;
		json_t *value;

		if (!is_selected(stream, event))
			continue;
		json_object_foreach(stream->labels, name, value)
			g_hash_table_add(names, g_strdup(name));
	}
	TRY(event_fields_list(query->plan, names));
	TRY(add_pod_label_keys(query, names));
	*out = sorted_copies(names, compare_texts);
	return NULL;
}

static struct error *add_values_of_streams(struct query *query, const char *name,
					   GHashTable *values)
{
	const struct query_plan *plan = query->plan;
	const char *keys[] = { name, NULL };

	if (sample_key_find(name, KEY_OF_STREAM) == SAMPLE_KEY_STREAM_ID)
		TRY(query_prepare(query, &(struct query_options){ .keys = keys }));
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);

		if (is_selected(stream, plan->selected_event))
			g_hash_table_add(values, (char *)plan_stream_value(stream, name));
	}
	return NULL;
}

/* Locations differ only by language here, so there are no more of them than languages. */
static struct error *note_locations(void *seen, uint32_t group, const struct tree_node *nodes,
				    size_t count)
{
	unsigned locations = 0;

	for (size_t i = 0; i < count; i++)
		locations |= 1U << nodes[i].location;
	*(atomic_uint *)seen |= locations;
	return NULL;
}

static struct error *add_languages(struct query *query, GHashTable *values)
{
	atomic_uint seen = 0;
	struct tree_consumer consumer = { note_locations, &seen };

	TRY(query_sum(query, &(struct query_options){ .all_events = true,
						      .location_detail = LOCATION_LANGUAGE,
						      .consumer = &consumer }));
	for (uint32_t i = 0; i < symbolizer_count(query->symbolizer); i++) {
		if (seen >> i & 1)
			g_hash_table_add(
				values,
				(char *)language_name(location_at(query->symbolizer, i)->language));
	}
	return NULL;
}

static bool is_of_samples(const struct query_plan *plan, const char *name)
{
	if (key_reads_pods(name))
		return !label_keys_include(plan, name);
	return sample_key_find(name, KEY_OF_TASK) != SAMPLE_KEY_NONE || key_field_name(name);
}

struct error *labels_list_values(struct query *query, const char *name, GPtrArray **out)
{
	g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal);

	if (plan_find_frame_key(query->plan, name) == SAMPLE_KEY_LANGUAGE)
		TRY(add_languages(query, values));
	else if (is_of_samples(query->plan, name) || plan_filters_samples(query->plan))
		TRY(add_values_of_samples(query, name, values));
	else
		TRY(add_values_of_streams(query, name, values));
	*out = sorted_copies(values, sample_key_has_flag(name, KEY_NUMBER) ? compare_numbers
				     : key_field_name(name)                ? compare_fields
									   : compare_texts);
	return NULL;
}
