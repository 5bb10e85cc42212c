#include "collector/query/results/report.h"

#include "collector/catalog/streams.h"
#include "collector/query/key_values.h"
#include "shared/options.h"

#define ALL_GROUPS UINT32_MAX

enum {
	ROW_MEMORY = 52, /* with its key and its share of the slots */
	/* The last pass defers nothing, and so runs into the budget's limit. */
	PASSES_MAX = 32,
	PREFETCH_DISTANCE = 8,
};

struct row_key {
	uint32_t group, location;
};

/*
 * Sums call trees into a report's rows, one for each group and location. Many hosts times many
 * functions may be more rows than a query's memory holds. The table then defers some groups to a
 * later pass over the samples, so that a report need keep only the top rows of each pass.
 */
struct row_table {
	GMutex mutex;
	struct interner keys;
	GArray *rows;
	Budget *budget;
	size_t charged;

	unsigned pass;
	/* This pass's groups. past_group only falls, so a group is summed whole or not at all. */
	uint32_t first_group;
	atomic_uint past_group;
	bool has_two_groups;
};

/* A location's share of one tree. */
struct location_sum {
	struct sum self;
	uint64_t total;
	uint32_t open; /* how often it is on the path to the current node */
};

struct path_entry {
	uint32_t location;      /* its index among the tree's */
	uint64_t period_before; /* of all nodes before this one */
};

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

static struct error *add_label_names(void *names, const char *json)
{
	g_autoptr(json_t) labels = json_loads(json, 0, NULL);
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

	TRY(transaction_begin(query->plan->context.catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_label_sets(transaction, add_label_names, names));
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

		if (sample_key_find(lower, KEY_OF_ANY) != SAMPLE_KEY_NONE)
			memcpy(key, lower, strlen(key));
		else
			TRY(check_label(report->query, &report->keys[i]));
		key = report->keys[i];
		for (unsigned before = 0; before < i; before++) {
			if (g_str_equal(report->keys[before], key))
				return error_new(ERROR_USAGE, "by: '%s' is given twice", key);
		}
		report->key_details[i] = detail_of_key(report->query->plan, key);
		report->location_detail |= report->key_details[i];
		if (!report->key_details[i])
			report->group_keys[group_keys++] = key;
	}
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

/* Pops the path down to depth. Only a location's outermost call adds to its total. */
static void pop_path(GArray *path, unsigned depth, GArray *sums, uint64_t period)
{
	for (unsigned at = path->len; at > depth; at--) {
		const struct path_entry *entry = &g_array_index(path, struct path_entry, at - 1);
		struct location_sum *sum =
			&g_array_index(sums, struct location_sum, entry->location);

		if (--sum->open == 0)
			sum->total += period - entry->period_before;
	}
}

static void sum_by_location(const struct tree_node *nodes, size_t count, struct interner *locations,
			    GArray *sums)
{
	g_autoptr(GArray) path = g_array_new(false, false, sizeof(struct path_entry));
	uint64_t period = 0;

	for (const struct tree_node *node = nodes; node < nodes + count; node++) {
		uint32_t location = interner_add(locations, &node->location);

		pop_path(path, node->depth, sums, period);
		g_array_index(g_array_set_size(path, node->depth + 1), struct path_entry,
			      node->depth) = (struct path_entry){ location, period };
		if (location == sums->len)
			g_array_set_size(sums, location + 1);

		struct location_sum *sum = &g_array_index(sums, struct location_sum, location);
		sum->open++;
		sum_add(&sum->self, node->self.samples, node->self.period);
		period += node->self.period;
	}
	pop_path(path, 0, sums, period);
}

static struct report_row *row_at(const struct row_table *table, uint32_t index)
{
	return &g_array_index(table->rows, struct report_row, index);
}

static void add_sums(struct row_table *table, uint32_t group, const struct interner *locations,
		     const GArray *sums)
{
	for (uint32_t i = 0; i < sums->len; i++) {
		uint32_t ahead = MIN(i + PREFETCH_DISTANCE, sums->len - 1);
		const struct location_sum *sum = &g_array_index(sums, struct location_sum, i);
		struct row_key key = { group, *interner_at(locations, uint32_t, ahead) };

		interner_prefetch(&table->keys, &key, sizeof(key));
		key.location = *interner_at(locations, uint32_t, i);

		uint32_t index = interner_add(&table->keys, &key);
		if (index == table->rows->len)
			g_array_append_vals(table->rows,
					    &(struct report_row){ key.group, key.location }, 1);

		struct report_row *row = row_at(table, index);
		sum_add(&row->self, sum->self.samples, sum->self.period);
		row->total += sum->total;
	}
	table->has_two_groups |= table->rows->len && row_at(table, 0)->group != group;
}

/* The rest of the query needs room too, as for the next segment's dictionary. */
static bool is_too_large(const struct row_table *table)
{
	int64_t size = (int64_t)table->rows->len * ROW_MEMORY;
	int64_t others = table->budget->used - (int64_t)table->charged;
	int64_t limit = table->budget->limit;

	return size > CLAMP(limit / 4 * 3 - others, limit / 8, limit / 2);
}

/* Chooses the groups that hold the last eighth of the rows or more, but never the lowest group. */
static uint32_t first_group_to_defer(const struct row_table *table)
{
	g_autoptr(GArray) counts = g_array_new(false, true, sizeof(uint32_t));
	uint32_t below = 0;

	for (uint32_t i = 0; i < table->rows->len; i++) {
		uint32_t at = row_at(table, i)->group - table->first_group;

		if (at >= counts->len)
			g_array_set_size(counts, at + 1);
		g_array_index(counts, uint32_t, at)++;
	}
	for (uint32_t at = 0;; at++) {
		uint32_t count = g_array_index(counts, uint32_t, at);

		if (below && below + count > table->rows->len / 8 * 7)
			return table->first_group + at;
		below += count;
	}
}

static void defer_groups(struct row_table *table)
{
	uint32_t past = first_group_to_defer(table);
	uint32_t kept = 0;

	table->past_group = past;
	table->has_two_groups = false;
	interner_reset(&table->keys);
	for (uint32_t i = 0; i < table->rows->len; i++) {
		struct report_row row = *row_at(table, i);
		struct row_key key = { row.group, row.location };

		if (row.group >= past)
			continue;
		*row_at(table, kept++) = row;
		g_array_append_val(table->keys.items, key);
		table->has_two_groups |= row.group != row_at(table, 0)->group;
	}
	g_array_set_size(table->rows, kept);
}

static bool wants_group(void *context, uint32_t group)
{
	const struct row_table *table = context;

	return group >= table->first_group && group < table->past_group;
}

static struct error *take_tree(void *context, uint32_t group, const struct tree_node *nodes,
			       size_t count)
{
	struct row_table *table = context;
	g_auto(Interner) locations = interner_new(sizeof(uint32_t));
	g_autoptr(GArray) sums = g_array_new(false, true, sizeof(struct location_sum));

	sum_by_location(nodes, count, &locations, sums);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	if (!wants_group(table, group))
		return NULL;
	add_sums(table, group, &locations, sums);
	if (table->has_two_groups && table->pass + 1 < PASSES_MAX && is_too_large(table))
		defer_groups(table);
	return budget_track(table->budget, &table->charged, (size_t)table->rows->len * ROW_MEMORY);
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

/* Sorts the rows, and keeps the first limit. Most rows take one comparison, and no memory. */
static void keep_first(struct report *report, GArray *rows, size_t limit)
{
	struct report_row *all = (struct report_row *)(void *)rows->data;
	bool has_cutoff = false;
	size_t kept = 0;

	for (size_t i = 0; i < rows->len; i++) {
		if (has_cutoff && compare_rows(&all[i], &all[limit - 1], report) > 0)
			continue;
		all[kept++] = all[i];
		if (kept / 2 >= limit) {
			g_qsort_with_data(all, (int)kept, sizeof(*all), compare_rows, report);
			kept = limit;
			has_cutoff = true;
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

/* Adds the top rows of a pass to the report's. */
static struct error *keep_pass(struct report *report, GArray *rows, size_t limit)
{
	report->row_count += rows->len;
	if (rows->len > limit)
		keep_first(report, rows, limit);
	g_array_append_vals(report->rows, rows->data, rows->len);
	if (report->rows->len > limit)
		keep_first(report, report->rows, limit);
	return budget_track(report->query->plan->budget, &report->charged,
			    sizeof(struct report_row) * report->rows->len);
}

/* Groups and locations keep their ids from pass to pass, since the query stays the same. */
static struct error *run_pass(struct report *report, struct row_table *table, size_t limit)
{
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct report_row));
	struct query_options options = {
		.keys = report->group_keys,
		.location_detail = report->location_detail,
		.consumer = &(struct tree_consumer){ take_tree, table, wants_group },
	};

	table->keys = interner_new(sizeof(struct row_key));
	table->rows = rows;
	table->past_group = ALL_GROUPS;
	table->has_two_groups = false;

	struct error *err = table->pass == 0 ? query_sum(report->query, &options)
					     : query_scan_again(report->query, &options);
	interner_clear(&table->keys);
	budget_release(table->budget, (int64_t)table->charged);
	table->charged = 0;
	table->first_group = table->past_group;
	return err ?: keep_pass(report, rows, limit);
}

static struct error *sum_locations(struct report *report, size_t limit)
{
	struct row_table table = { .budget = report->query->plan->budget };
	struct error *err = NULL;

	g_mutex_init(&table.mutex);
	for (; !err && table.first_group != ALL_GROUPS; table.pass++)
		err = run_pass(report, &table, limit);
	g_mutex_clear(&table.mutex);
	return err ?: sort_rows(report, limit);
}

static struct error *sum_groups(struct report *report, size_t limit)
{
	TRY(query_sum(report->query, &(struct query_options){ .keys = report->group_keys }));

	const GArray *groups = report->query->totals->groups;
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
	TRY((report->location_detail ? sum_locations : sum_groups)(report, limit ?: SIZE_MAX));
	*out = g_steal_pointer(&report);
	return NULL;
}
