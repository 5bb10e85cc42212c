#include "collector/query/report.h"

#include "collector/query/dso_name.h"
#include "shared/options.h"

static const char *const known_keys[] = { "dso",       "symbol", "srcline", "srcfile",     "host",
					  "comm",      "pid",    "tid",     "cpu",         "cgroup",
					  "container", "unit",   "pod",     STREAM_ID_KEY, NULL };

void report_free(struct report *report)
{
	if (!report)
		return;
	query_free(report->query);
	g_strfreev(report->keys);
	g_array_unref(report->rows);
	g_string_free(report->scratch, true);
	g_free(report);
}

static unsigned detail_of_key(const char *key)
{
	if (g_str_equal(key, "dso"))
		return PLACE_DSO;
	if (g_str_equal(key, "srcline"))
		return PLACE_LINE;
	if (g_str_equal(key, "srcfile"))
		return PLACE_FILE;
	return g_str_equal(key, "symbol") ? PLACE_SYMBOL : 0;
}

static struct error *add_label_names(void *names, const struct sql_value *row)
{
	g_autoptr(json_t) labels = json_loads(row[0].text, 0, NULL);
	const char *name;
	json_t *value;

	json_object_foreach(labels, name, value)
		g_hash_table_add(names, g_strdup(name));
	return NULL;
}

/*
 * A label of any host is a key, so a report does not fail for selecting hosts that lack it.
 * Otherwise *key may be perf's name for one of ours, which takes its place.
 */
static struct error *check_label(const struct query *query, char **key)
{
	g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(query->service->catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_run(transaction, "SELECT DISTINCT labels FROM streams", SQL_NO_ARGS,
			    add_label_names, names));
	if (g_hash_table_contains(names, *key))
		return NULL;
	if (g_ascii_strcasecmp(*key, "sym") == 0) {
		g_free(*key);
		*key = g_strdup("symbol");
		return NULL;
	}
	for (const char *const *known = known_keys; *known; known++)
		g_hash_table_add(names, g_strdup(*known));

	g_autofree void **candidates = g_hash_table_get_keys_as_array(names, NULL);
	const char *nearest = nearest_name(*key, (const char *const *)candidates);
	g_autofree char *all = g_strjoinv(", ", (char **)known_keys);
	if (nearest)
		return error_new(ERROR_USAGE, "by: '%s' is no key and no label: did you mean '%s'?",
				 *key, nearest);
	return error_new(ERROR_USAGE, "by: '%s' is no label of any host, and none of %s", *key,
			 all);
}

static struct error *read_keys(struct report *report, const char *by)
{
	unsigned group_keys = 0;

	report->keys = g_strsplit(by, ",", GROUP_KEYS_MAX + 1);
	report->key_count = g_strv_length(report->keys);
	if (report->key_count > GROUP_KEYS_MAX)
		return error_new(ERROR_LIMIT, "by: more than %d keys", GROUP_KEYS_MAX);
	for (unsigned i = 0; i < report->key_count; i++) {
		char *key = g_strstrip(report->keys[i]);
		g_autofree char *lower = g_ascii_strdown(key, -1);

		if (g_strv_contains(known_keys, lower))
			memcpy(key, lower, strlen(key));
		else
			TRY(check_label(report->query, &report->keys[i]));
		key = report->keys[i];
		for (unsigned before = 0; before < i; before++) {
			if (g_str_equal(report->keys[before], key))
				return error_new(ERROR_USAGE, "by: '%s' is given twice", key);
		}
		report->place_detail |= detail_of_key(key);
		if (!detail_of_key(key))
			report->group_keys[group_keys++] = key;
	}
	return NULL;
}

struct error *report_read_group_keys(struct query *query, const char *by, char ***keys)
{
	struct report report = { .query = query };
	struct error *err = read_keys(&report, by);

	*keys = report.keys;
	if (!err && report.place_detail)
		return error_new(ERROR_USAGE, "by: this route takes only names that match knows");
	return err;
}

const char *report_value(const struct report *report, const struct report_row *row, unsigned key)
{
	for (unsigned i = 0; report->group_keys[i]; i++) {
		if (report->group_keys[i] == report->keys[key])
			return group_value(report->query->groups, row->group, i);
	}

	const struct place *place = place_at(report->query->places, row->place);
	switch (detail_of_key(report->keys[key])) {
	case PLACE_DSO:
		return place->dso;
	case PLACE_FILE:
		return *place->file ? place->file : UNKNOWN_NAME;
	case PLACE_LINE:
		return place_source_line(place, report->scratch);
	default:
		return place_symbol(place, report->scratch);
	}
}

static int compare_rows(const void *first, const void *second, void *context)
{
	const struct report *report = context;
	const struct report_row *a = first;
	const struct report_row *b = second;

	if (a->self.period != b->self.period)
		return a->self.period > b->self.period ? -1 : 1;
	if (a->total != b->total)
		return a->total > b->total ? -1 : 1;
	for (unsigned key = 0; a->group != b->group && report->group_keys[key]; key++) {
		int order = strcmp(group_value(report->query->groups, a->group, key),
				   group_value(report->query->groups, b->group, key));
		if (order)
			return order;
	}
	return report->place_detail ? place_compare(place_at(report->query->places, a->place),
						    place_at(report->query->places, b->place))
				    : 0;
}

/* Sorts the rows, and keeps the first limit. Most rows take one comparison, and no memory. */
static void keep_first(struct report *report, GArray *rows, size_t limit)
{
	struct report_row *all = (struct report_row *)(void *)rows->data;
	bool has_bar = false;
	size_t kept = 0;

	for (size_t i = 0; i < rows->len; i++) {
		if (has_bar && compare_rows(&all[i], &all[limit - 1], report) > 0)
			continue;
		all[kept++] = all[i];
		if (kept / 2 >= limit) {
			g_qsort_with_data(all, (int)kept, sizeof(*all), compare_rows, report);
			kept = limit;
			has_bar = true;
		}
	}
	g_array_sort_with_data(g_array_set_size(rows, kept), compare_rows, report);
	g_array_set_size(rows, MIN(kept, limit));
}

/* Charges the report's rows, and the same again that sorting them takes. */
static struct error *sort_rows(struct report *report, size_t limit)
{
	Budget *budget = report->query->plan->budget;

	TRY(budget_track(budget, &report->charged,
			 2 * sizeof(struct report_row) * report->rows->len));
	keep_first(report, report->rows, limit);
	return budget_track(budget, &report->charged,
			    sizeof(struct report_row) * report->rows->len);
}

static struct error *take_pass(struct report *report, RowTable *table, size_t limit)
{
	g_autoptr(GArray) rows = row_table_end_pass(table);

	report->row_count += rows->len;
	if (rows->len > limit)
		keep_first(report, rows, limit);
	g_array_append_vals(report->rows, rows->data, rows->len);
	if (report->rows->len > limit)
		keep_first(report, report->rows, limit);
	return budget_track(report->query->plan->budget, &report->charged,
			    sizeof(struct report_row) * report->rows->len);
}

static struct error *sum_places(struct report *report, size_t limit)
{
	g_autoptr(RowTable) table = row_table_new(report->query->plan->budget);
	struct tree_consumer consumer = row_table_consumer(table);
	struct query_options options = { .keys = report->group_keys,
					 .place_detail = report->place_detail,
					 .consumer = &consumer };

	TRY(query_sum(report->query, &options));
	TRY(take_pass(report, table, limit));
	while (row_table_needs_pass(table)) {
		TRY(query_scan_again(report->query, &options));
		TRY(take_pass(report, table, limit));
	}
	return sort_rows(report, limit);
}

static struct error *sum_groups(struct report *report, size_t limit)
{
	TRY(query_sum(report->query, &(struct query_options){ .keys = report->group_keys }));

	const GArray *groups = report->query->tally->groups;
	for (uint32_t i = 0; i < groups->len; i++) {
		struct sum sum = g_array_index(groups, struct sum, i);
		if (sum.samples)
			g_array_append_vals(report->rows,
					    &(struct report_row){
						    .group = i, .self = sum, .total = sum.period },
					    1);
	}
	report->row_count = report->rows->len;
	keep_first(report, report->rows, limit);
	return NULL;
}

struct error *report_make(struct query *query, const char *by, size_t limit, struct report **out)
{
	g_autoptr(Report) report = g_new0(struct report, 1);

	report->query = query;
	report->rows = g_array_new(false, false, sizeof(struct report_row));
	report->scratch = g_string_new(NULL);
	TRY(read_keys(report, by));
	TRY((report->place_detail ? sum_places : sum_groups)(report, limit ?: SIZE_MAX));
	*out = g_steal_pointer(&report);
	return NULL;
}
