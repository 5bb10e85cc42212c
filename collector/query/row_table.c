#include "collector/query/row_table.h"

#define ALL_GROUPS UINT32_MAX

enum {
	ROW_MEMORY = 52, /* with its key and its share of the slots */
	/* The last pass puts nothing off, and so meets the budget's limit. */
	PASSES_MAX = 32,
	PREFETCH_DISTANCE = 8,
};

struct row_key {
	uint32_t group, place;
};

struct row_table {
	GMutex mutex;
	struct interner keys;
	GArray *rows;
	Budget *budget;
	size_t charged;

	unsigned pass;
	/* The groups of this pass. past_group only falls, so a group is summed whole or not at all.
	 */
	uint32_t first_group;
	atomic_uint past_group;
	bool has_two_groups;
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

RowTable *row_table_new(Budget *budget)
{
	RowTable *table = g_new0(RowTable, 1);

	g_mutex_init(&table->mutex);
	table->keys = interner_new(sizeof(struct row_key));
	table->rows = g_array_new(false, false, sizeof(struct report_row));
	table->budget = budget;
	table->past_group = ALL_GROUPS;
	return table;
}

void row_table_free(RowTable *table)
{
	if (!table)
		return;
	budget_release(table->budget, (int64_t)table->charged);
	g_mutex_clear(&table->mutex);
	interner_clear(&table->keys);
	g_array_unref(table->rows);
	g_free(table);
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

static struct report_row *row_at(const RowTable *table, uint32_t index)
{
	return &g_array_index(table->rows, struct report_row, index);
}

static void add_sums(RowTable *table, uint32_t group, const struct interner *places,
		     const GArray *sums)
{
	for (uint32_t i = 0; i < sums->len; i++) {
		uint32_t ahead = MIN(i + PREFETCH_DISTANCE, sums->len - 1);
		const struct place_sum *sum = &g_array_index(sums, struct place_sum, i);
		struct row_key key = { group, *interner_at(places, uint32_t, ahead) };

		interner_prefetch(&table->keys, &key, sizeof(key));
		key.place = *interner_at(places, uint32_t, i);

		uint32_t index = interner_add(&table->keys, &key);
		if (index == table->rows->len)
			g_array_append_vals(table->rows,
					    &(struct report_row){ key.group, key.place }, 1);

		struct report_row *row = row_at(table, index);
		sum_add(&row->self, sum->self.samples, sum->self.period);
		row->total += sum->total;
	}
	table->has_two_groups |= table->rows->len && row_at(table, 0)->group != group;
}

/* The rest of the query needs room too, as for the next segment's dictionary. */
static bool is_crowded(const RowTable *table)
{
	int64_t size = (int64_t)table->rows->len * ROW_MEMORY;
	int64_t others = table->budget->used - (int64_t)table->charged;
	int64_t limit = table->budget->limit;

	return size > CLAMP(limit / 4 * 3 - others, limit / 8, limit / 2);
}

/* The group from which on an eighth of the rows, or more, lie. Never the lowest. */
static uint32_t find_first_to_put_off(const RowTable *table)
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

static void put_off_groups(RowTable *table)
{
	uint32_t past = find_first_to_put_off(table);
	uint32_t kept = 0;

	table->past_group = past;
	table->has_two_groups = false;
	interner_reset(&table->keys);
	for (uint32_t i = 0; i < table->rows->len; i++) {
		struct report_row row = *row_at(table, i);
		struct row_key key = { row.group, row.place };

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
	const RowTable *table = context;

	return group >= table->first_group && group < table->past_group;
}

static struct error *take_tree(void *context, uint32_t group, const struct visit *visits,
			       size_t count)
{
	RowTable *table = context;
	g_auto(Interner) places = interner_new(sizeof(uint32_t));
	g_autoptr(GArray) sums = g_array_new(false, true, sizeof(struct place_sum));

	sum_by_place(visits, count, &places, sums);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	if (!wants_group(table, group))
		return NULL;
	add_sums(table, group, &places, sums);
	if (table->has_two_groups && table->pass + 1 < PASSES_MAX && is_crowded(table))
		put_off_groups(table);
	return budget_track(table->budget, &table->charged, (size_t)table->rows->len * ROW_MEMORY);
}

struct tree_consumer row_table_consumer(RowTable *table)
{
	return (struct tree_consumer){ take_tree, table, wants_group };
}

GArray *row_table_end_pass(RowTable *table)
{
	GArray *rows = table->rows;

	table->rows = g_array_new(false, false, sizeof(struct report_row));
	interner_clear(&table->keys);
	table->keys = interner_new(sizeof(struct row_key));
	budget_release(table->budget, (int64_t)table->charged);
	table->charged = 0;
	table->has_two_groups = false;
	table->pass++;
	table->first_group = table->past_group;
	table->past_group = ALL_GROUPS;
	return rows;
}

bool row_table_needs_pass(const RowTable *table)
{
	return table->first_group != ALL_GROUPS;
}
