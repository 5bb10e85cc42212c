#include "collector/query/report.h"

#include "collector/query/dso_name.h"
#include "collector/segment/sort.h"
#include "shared/options.h"

enum {
	ROW_MEMORY = 96
};

static const char *const known_keys[] = { "dso",       "symbol", "srcline", "srcfile", "host",
					  "comm",      "pid",    "tid",     "cpu",     "cgroup",
					  "container", "unit",   "pod",     NULL };

struct row_key {
	uint32_t group, place;
};

struct row_table {
	GMutex mutex;
	struct interner keys;
	GArray *rows;
	Budget *budget;
};

/* A place's share of one tree. */
struct place_sum {
	struct sum self;
	uint64_t total;
	uint32_t open; /* how often it is on the path to the current node */
};

struct step {
	uint32_t place;         /* its index among the tree's */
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

static struct error *find_label(void *key, const struct sql_value *row)
{
	g_autoptr(json_t) labels = json_loads(row[0].text, 0, NULL);

	if (json_object_get(labels, *(const char **)key))
		*(const char **)key = NULL;
	return NULL;
}

/* A label of any host is a key, so a report does not fail for selecting hosts that lack it. */
static struct error *check_label(const struct query *query, const char *key)
{
	g_autoptr(Transaction) transaction = NULL;
	const char *unknown = key;

	TRY(transaction_begin(query->service->catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_run(transaction, "SELECT DISTINCT labels FROM streams", SQL_NO_ARGS,
			    find_label, &unknown));
	if (!unknown)
		return NULL;

	const char *nearest = nearest_name(key, known_keys);
	g_autofree char *all = g_strjoinv(", ", (char **)known_keys);
	if (nearest)
		return error_new(ERROR_USAGE, "by: '%s' is no key and no label: did you mean '%s'?",
				 key, nearest);
	return error_new(ERROR_USAGE, "by: '%s' is no label of any host, and none of %s", key, all);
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
			TRY(check_label(report->query, key));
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

/* Leaves the path's nodes down to depth. The outermost of a place gives it its total. */
static void climb(GArray *path, unsigned depth, GArray *sums, uint64_t period)
{
	for (unsigned at = path->len; at > depth; at--) {
		const struct step *step = &g_array_index(path, struct step, at - 1);
		struct place_sum *sum = &g_array_index(sums, struct place_sum, step->place);

		if (--sum->open == 0)
			sum->total += period - step->period_before;
	}
}

static void sum_by_place(const struct visit *visits, size_t count, struct interner *places,
			 GArray *sums)
{
	g_autoptr(GArray) path = g_array_new(false, false, sizeof(struct step));
	uint64_t period = 0;

	for (const struct visit *visit = visits; visit < visits + count; visit++) {
		uint32_t place = interner_add(places, &visit->place);

		climb(path, visit->depth, sums, period);
		g_array_index(g_array_set_size(path, visit->depth + 1), struct step, visit->depth) =
			(struct step){ place, period };
		if (place == sums->len)
			g_array_set_size(sums, place + 1);

		struct place_sum *sum = &g_array_index(sums, struct place_sum, place);
		sum->open++;
		sum_add(&sum->self, visit->self.samples, visit->self.period);
		period += visit->self.period;
	}
	climb(path, 0, sums, period);
}

static struct error *take_tree(void *context, uint32_t group, const struct visit *visits,
			       size_t count)
{
	struct row_table *table = context;
	g_auto(Interner) places = interner_new(sizeof(uint32_t));
	g_autoptr(GArray) sums = g_array_new(false, true, sizeof(struct place_sum));

	sum_by_place(visits, count, &places, sums);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	uint32_t known = table->rows->len;
	for (uint32_t i = 0; i < sums->len; i++) {
		const struct place_sum *sum = &g_array_index(sums, struct place_sum, i);
		struct row_key key = { group, *interner_at(&places, uint32_t, i) };
		uint32_t index = interner_add(&table->keys, &key);

		if (index == table->rows->len)
			g_array_append_vals(table->rows,
					    &(struct report_row){ key.group, key.place }, 1);

		struct report_row *row = &g_array_index(table->rows, struct report_row, index);
		sum_add(&row->self, sum->self.samples, sum->self.period);
		row->total += sum->total;
	}
	return budget_charge(table->budget, (int64_t)(table->rows->len - known) * ROW_MEMORY);
}

static struct error *sum_places(struct report *report)
{
	struct row_table table = { .keys = interner_new(sizeof(struct row_key)),
				   .rows = report->rows,
				   .budget = report->query->plan->budget };
	struct tree_consumer consumer = { take_tree, &table };

	g_mutex_init(&table.mutex);

	struct error *err = query_sum(report->query,
				      &(struct query_options){ .keys = report->group_keys,
							       .place_detail = report->place_detail,
							       .consumer = &consumer });
	g_mutex_clear(&table.mutex);
	interner_clear(&table.keys);
	return err;
}

static struct error *sum_groups(struct report *report)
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
	return NULL;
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

/* Leaves out the rows whose self is too low for them to be among the first limit. */
static void drop_low_rows(GArray *rows, size_t limit)
{
	g_autofree struct keyed *order = g_new(struct keyed, rows->len);
	struct report_row *all = &g_array_index(rows, struct report_row, 0);
	uint32_t kept = 0;

	for (uint32_t i = 0; i < rows->len; i++)
		order[i] = (struct keyed){ all[i].self.period, i };
	sort_keyed(order, rows->len);
	for (uint32_t i = 0; i < rows->len; i++) {
		if (all[i].self.period >= order[rows->len - limit].key)
			all[kept++] = all[i];
	}
	g_array_set_size(rows, kept);
}

static void sort_rows(struct report *report, size_t limit)
{
	report->row_count = report->rows->len;
	limit = limit ? MIN(limit, report->row_count) : report->row_count;
	if (limit < report->row_count)
		drop_low_rows(report->rows, limit);
	g_array_sort_with_data(report->rows, compare_rows, report);
	g_array_set_size(report->rows, limit);
}

struct error *report_make(struct query *query, const char *by, size_t limit, struct report **out)
{
	g_autoptr(Report) report = g_new0(struct report, 1);

	report->query = query;
	report->rows = g_array_new(false, false, sizeof(struct report_row));
	report->scratch = g_string_new(NULL);
	TRY(read_keys(report, by));
	TRY(report->place_detail ? sum_places(report) : sum_groups(report));
	sort_rows(report, limit);
	*out = g_steal_pointer(&report);
	return NULL;
}
