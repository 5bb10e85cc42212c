/* Handles Series and GetProfileStats, with which Profiles Drilldown finds out what there is. */
#include "collector/api/grafana/profile_type.h"
#include "collector/api/grafana/querier.h"
#include "collector/api/reply_warnings.h"
#include "shared/units.h"

enum {
	LABEL_MEMORY = 32
};

struct search {
	const struct call *call;
	struct call_selection fields;
	const char *keys[GROUP_KEYS_MAX + 1];
	bool with_type;
	GHashTable *answered; /* the values of each set so far */
	Budget *budget;
};

/* Pyroscope would give all labels if none are named. With pid and tid, those would be too many. */
static struct error *read_keys(const Querier__LabelSetsRequest *input, struct search *search)
{
	static char *const usual[] = { TYPE_LABEL, "host", SERVICE_NAME_KEY };
	char *const *names = input->n_label_names ? input->label_names : usual;
	unsigned count = 0;

	if (input->n_label_names > GROUP_KEYS_MAX)
		return error_new(ERROR_LIMIT, "over the limit of %d label names", GROUP_KEYS_MAX);
	for (size_t i = 0; i < (input->n_label_names ?: G_N_ELEMENTS(usual)); i++) {
		if (g_str_equal(names[i], TYPE_LABEL)) {
			search->with_type = true;
			continue;
		}
		TRY(call_check_label_name(names[i]));
		search->keys[count++] = names[i];
	}
	return NULL;
}

static struct error *answer_set(const struct search *search, const char *type, const Groups *groups,
				uint32_t group)
{
	g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GString) id = g_string_new("");
	Querier__Label labels[GROUP_KEYS_MAX + 1];
	Querier__Label *pointers[GROUP_KEYS_MAX + 1];
	Querier__LabelSet set = QUERIER__LABEL_SET__INIT;
	Querier__LabelSets sets = QUERIER__LABEL_SETS__INIT;

	for (unsigned i = !search->with_type; i == 0 || search->keys[i - 1]; i++) {
		const char *value = i ? group_value(groups, group, i - 1) : type;

		g_string_append_printf(id, "%zu:%s", strlen(value), value);
		if (!*value)
			continue;
		querier__label__init(pointers[set.n_labels++] = &labels[i]);
		labels[i].name = (char *)(i ? search->keys[i - 1] : TYPE_LABEL);
		g_ptr_array_add(texts, labels[i].value = g_utf8_make_valid(value, -1));
	}
	if (!g_hash_table_add(search->answered, g_strdup(id->str)))
		return NULL;
	set.labels = pointers;
	sets.n_labels_set = 1;
	sets.labels_set = &(Querier__LabelSet *){ &set };
	call_answer(search->call, &sets.base);
	return budget_charge(search->budget,
			     (int64_t)(2 * id->len + (set.n_labels + 1) * LABEL_MEMORY));
}

static int compare_groups(const void *first, const void *second, void *groups)
{
	return groups_compare(groups, load_u32(first), load_u32(second));
}

static struct error *answer_event(const struct search *search, const char *event)
{
	g_autofree char *type = profile_type_of_event(event);
	g_autoptr(GArray) groups = g_array_new(false, false, sizeof(uint32_t));
	g_autoptr(Query) query = NULL;
	struct call_selection fields = search->fields;

	fields.type = type;
	TRY(call_open_query(search->call, &fields, &query));
	TRY(query_sum(query, &(struct query_options){ .keys = search->keys }));
	for (uint32_t group = 0; group < query->totals->groups->len; group++) {
		if (totals_group(query->totals, group)->samples)
			g_array_append_val(groups, group);
	}
	g_array_sort_with_data(groups, compare_groups, query->groups);
	for (unsigned i = 0; i < groups->len; i++)
		TRY(answer_set(search, type, query->groups, g_array_index(groups, uint32_t, i)));
	return NULL;
}

static void add_event(GPtrArray *events, const char *name)
{
	if (!g_ptr_array_find_with_equal_func(events, name, g_str_equal, NULL))
		g_ptr_array_add(events, g_strdup(name));
}

/* As ProfileTypes has them. */
static struct error *list_events(const struct search *search, GPtrArray *events)
{
	g_autoptr(Query) query = NULL;

	TRY(call_open_query(search->call, &search->fields, &query));
	reply_warnings_add_headers(search->call->request, query_warnings(query));
	if (query->selection->event)
		add_event(events, query->selection->event);
	for (unsigned i = 0; !query->selection->event && i < query->plan->events->len; i++) {
		const struct plan_event *event = plan_event_at(query->plan, i);
		if (event->internal)
			continue;

		g_autofree char *name = event_canonical_name(event->unique_name);
		add_event(events, name);
		if (event_has_waits(name))
			add_event(events, WALL_TIME_EVENT_NAME);
	}
	return NULL;
}

struct error *call_label_sets(const struct call *call)
{
	const Querier__LabelSetsRequest *input = call->message;
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GHashTable) answered =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(Budget) budget =
		query_context_new_budget(service_query_context(call->service, call->request));
	struct search search = { call,
				 { input->start, input->end, input->selectors, input->n_selectors },
				 .answered = answered,
				 .budget = budget };

	TRY(read_keys(input, &search));
	TRY(list_events(&search, events));
	for (unsigned i = 0; i < events->len; i++)
		TRY(answer_event(&search, events->pdata[i]));
	return NULL;
}

struct error *call_stats(const struct call *call)
{
	Querier__Stats stats = QUERIER__STATS__INIT;
	g_autoptr(Query) query = NULL;
	int64_t first_ns = 0;
	int64_t last_ns = 0;

	TRY(call_open_query(call, &(struct call_selection){ 0 }, &query));
	plan_span(query->plan, &first_ns, &last_ns);
	if (first_ns > last_ns)
		return NULL;
	stats.data_ingested = true;
	stats.oldest_profile_time = first_ns / NS_PER_MS;
	stats.newest_profile_time = last_ns / NS_PER_MS;
	call_answer(call, &stats.base);
	return NULL;
}
