#include "collector/query/results/report.h"

#include "collector/query/exec/scope_scan.h"
#include "collector/query/key_values.h"
#include "collector/query/label_keys.h"
#include "collector/query/results/row_table.h"
#include "collector/query/scope.h"
#include "shared/options.h"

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

/* What the symbolizer must find out for a key of frames. It is 0 for other names. */
static unsigned detail_of_key(const struct query_plan *plan, const char *name)
{
	static const unsigned details[SAMPLE_KEY_NONE + 1] = {
		[SAMPLE_KEY_DSO] = LOCATION_DSO,           [SAMPLE_KEY_SYMBOL] = LOCATION_SYMBOL,
		[SAMPLE_KEY_SRCFILE] = LOCATION_FILE,      [SAMPLE_KEY_SRCLINE] = LOCATION_LINE,
		[SAMPLE_KEY_LANGUAGE] = LOCATION_LANGUAGE,
	};

	return details[plan_find_frame_key(plan, name)];
}

/* All keys for an error message, those of frames first. */
static struct sample_key_list list_keys(void)
{
	struct sample_key_list keys = { 0 };

	sample_key_list_add(&keys, SAMPLE_KEY_DSO);
	sample_key_list_add(&keys, SAMPLE_KEY_SYMBOL);
	sample_key_list_add(&keys, SAMPLE_KEY_SRCLINE);
	sample_key_list_add_scopes(&keys, KEY_OF_FRAME);
	sample_key_list_add_scopes(&keys, KEY_OF_ANY);
	return keys;
}

/*
 * A label of any host is a key, so a report does not fail for selecting hosts that lack it.
 * Otherwise *key may be perf's name for one of ours, which takes its place.
 */
static struct error *check_label(const struct query *query, char **key)
{
	g_autoptr(GHashTable) names = NULL;

	if (plan_has_label(query->plan, *key))
		return NULL;

	g_autoptr(Selection) scope = selection_of_scope(query->selection);
	TRY(scope_find_presence(query->plan->context, scope, (struct plan_needs){ 0 }, NULL));
	TRY(label_names_list(query->plan->context.catalog, scope, &names));
	if (g_hash_table_contains(names, *key))
		return NULL;
	if (g_ascii_strcasecmp(*key, "sym") == 0) {
		g_free(*key);
		*key = g_strdup(sample_keys[SAMPLE_KEY_SYMBOL].name);
		return NULL;
	}

	struct sample_key_list keys = list_keys();
	for (const char *const *known = keys.names; *known; known++)
		g_hash_table_add(names, g_strdup(*known));

	g_autofree void **candidates = g_hash_table_get_keys_as_array(names, NULL);
	const char *nearest = nearest_name(*key, (const char *const *)candidates);
	g_autofree char *all = sample_key_list_join(&keys, ", ");
	if (nearest)
		return error_new(ERROR_USAGE, "by: '%s' is no key and no label: did you mean '%s'?",
				 *key, nearest);
	return error_new(
		ERROR_USAGE,
		"by: '%s' is no label of any host, and none of %s, field_NAME, pod_label_NAME",
		*key, all);
}

void report_set_key_details(struct report *report, const unsigned details[GROUP_KEYS_MAX])
{
	unsigned group_keys = 0;

	report->location_detail = 0;
	for (unsigned i = 0; i < report->key_count; i++) {
		report->key_details[i] = details[i];
		report->location_detail |= details[i];
		if (!details[i])
			report->group_keys[group_keys++] = report->keys[i];
	}
}

static struct error *read_keys(struct report *report, const char *by)
{
	unsigned details[GROUP_KEYS_MAX];

	report->keys = g_strsplit(by, ",", GROUP_KEYS_MAX + 1);
	report->key_count = g_strv_length(report->keys);
	if (report->key_count > GROUP_KEYS_MAX)
		return error_new(ERROR_LIMIT, "by: more than %d keys", GROUP_KEYS_MAX);
	for (unsigned i = 0; i < report->key_count; i++) {
		char *key = g_strstrip(report->keys[i]);
		g_autofree char *lower = g_ascii_strdown(key, -1);

		if (sample_key_find(lower, KEY_OF_ANY) != SAMPLE_KEY_NONE)
			memcpy(key, lower, strlen(key));
		else if (!key_field_name(key) && !key_reads_pods(key))
			TRY(check_label(report->query, &report->keys[i]));
		key = report->keys[i];
		for (unsigned before = 0; before < i; before++) {
			if (g_str_equal(report->keys[before], key))
				return error_new(ERROR_USAGE, "by: '%s' is given twice", key);
		}
		details[i] = detail_of_key(report->query->plan, key);
	}
	report_set_key_details(report, details);
	return NULL;
}

struct error *report_read_group_keys(struct query *query, const char *by, char ***keys)
{
	struct report report = { .query = query };
	struct error *err = read_keys(&report, by);

	*keys = report.keys;
	if (!err && report.location_detail)
		return error_new(
			ERROR_USAGE,
			"by: this route takes no key of frames, such as symbol or language");
	return err;
}

const char *report_value(const struct report *report, const struct report_row *row, unsigned key)
{
	for (unsigned i = 0; report->group_keys[i]; i++) {
		if (report->group_keys[i] == report->keys[key])
			return group_value(report->query->groups, row->group, i);
	}

	const struct location *location = location_at(report->query->symbolizer, row->location);
	switch (report->key_details[key]) {
	case LOCATION_DSO:
		return location->dso;
	case LOCATION_LANGUAGE:
		return language_name(location->language);
	case LOCATION_FILE:
		return *location->file ? location->file : UNKNOWN_NAME;
	case LOCATION_LINE:
		return location_source_line(location, report->scratch);
	default:
		return location_symbol(location, report->scratch);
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
	return report->location_detail
		       ? location_compare(location_at(report->query->symbolizer, a->location),
					  location_at(report->query->symbolizer, b->location))
		       : 0;
}

/* Sorting takes as much memory again as the rows. */
static struct error *keep_first(struct report *report, size_t limit)
{
	Budget *budget = report->query->plan->budget;
	GArray *rows = report->rows;

	TRY(budget_track(budget, &report->charged, 2 * sizeof(struct report_row) * rows->len));
	g_array_sort_with_data(rows, compare_rows, report);
	g_array_set_size(rows, MIN(rows->len, limit));
	return budget_track(budget, &report->charged, sizeof(struct report_row) * rows->len);
}

/* Keeps the rows that may be among the first limit. Most take one comparison, and no memory. */
static struct error *add_rows(struct report *report, uint32_t group, const LocationSums *sums,
			      size_t limit)
{
	for (const struct location_sum *sum = sums->rows; sum < sums->rows + sums->count; sum++) {
		struct report_row row = { group, sum->location, sum->self, sum->total };
		bool has_cutoff = report->row_count++ > report->rows->len;

		if (has_cutoff && compare_rows(&row, report_row_at(report, limit - 1), report) > 0)
			continue;
		if (g_array_append_val(report->rows, row)->len / 2 >= limit)
			TRY(keep_first(report, limit));
	}
	return budget_track(report->query->plan->budget, &report->charged,
			    sizeof(struct report_row) * report->rows->len);
}

static struct error *sum_rows(struct report *report, size_t limit)
{
	struct row_table_options options = { report->group_keys, report->location_detail };
	g_autoptr(RowTable) table = NULL;

	TRY(row_table_make(report->query, &options, &table));
	for (uint32_t group = 0; group < groups_count(report->query->groups); group++) {
		const LocationSums *sums = NULL;

		TRY(row_table_read(table, group, &sums));
		if (sums->count)
			TRY(add_rows(report, group, sums, limit));
	}
	return NULL;
}

struct error *report_new(struct query *query, const char *by, struct report **out)
{
	g_autoptr(Report) report = g_new0(struct report, 1);

	report->query = query;
	report->rows = g_array_new(false, false, sizeof(struct report_row));
	report->scratch = g_string_new(NULL);
	TRY(read_keys(report, by));
	*out = g_steal_pointer(&report);
	return NULL;
}

struct error *report_make(struct query *query, const char *by, size_t limit, struct report **out)
{
	g_autoptr(Report) report = NULL;

	TRY(report_new(query, by, &report));
	TRY(sum_rows(report, limit ?: SIZE_MAX));
	TRY(keep_first(report, limit ?: SIZE_MAX));
	*out = g_steal_pointer(&report);
	return NULL;
}
