#include "collector/query/results/row_table.h"

#include "collector/segment/column.h"

#define ALL_GROUPS UINT32_MAX

enum {
	/* The last pass defers nothing, and so runs into the budget's limit. */
	PASSES_MAX = 32,
	ROW_SIZE_MAX = 4 * VARINT_SIZE_MAX,
	ALLOCATION_OVERHEAD = 16,
	/* Rows are worth sorting if at least one location in so many has one. */
	DENSE_SHARE = 16,
};

/*
 * One group's rows, as one or more lists that add up. A list is varints: its number of rows, a unit
 * that divides all its periods, and the rows. A row has the step from the location before it with a
 * bit that tells whether it has samples, then any samples and their period, and then its total.
 */
struct group_rows {
	uint8_t *lists;
	uint32_t size;
	uint32_t count, longest; /* rows in all lists, and in the longest */
};

struct row_table {
	struct query *query;
	struct row_table_options options;
	LocationSums read;

	GMutex mutex;
	GArray *groups; /* struct group_rows, from first_group on */
	size_t bytes, charged;

	unsigned pass;
	/* This pass's groups. past_group only falls, so a group is summed whole or not at all. */
	uint32_t first_group;
	atomic_uint past_group;
};

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	while (a) {
		uint64_t rest = b % a;

		b = a;
		a = rest;
	}
	return b;
}

/* A clock's samples all have one period, in whose unit most sums take a byte. */
static uint64_t find_unit(const LocationSums *sums)
{
	uint64_t unit = 0;

	for (uint32_t i = 0; i < sums->count && unit != 1; i++) {
		const struct location_sum *row = &sums->rows[i];

		unit = common_divisor(unit, row->total);
		if (row->self.period != row->self.samples * unit)
			unit = common_divisor(unit, row->self.period);
	}
	return unit ?: 1;
}

static uint8_t *encode_row(uint8_t *at, const struct location_sum *row, uint32_t previous,
			   uint64_t unit)
{
	bool is_leaf = row->self.samples > 0;

	at += store_varint(at, zigzag((uint64_t)row->location - previous) << 1 | is_leaf);
	if (is_leaf) {
		at += store_varint(at, row->self.samples);
		at += store_varint(at, row->self.period / unit);
	}
	return at + store_varint(at, row->total / unit);
}

static struct group_rows encode_list(const LocationSums *sums, bool leaves_only)
{
	struct group_rows list = { g_malloc_n(sums->count + 1, ROW_SIZE_MAX) };
	bool by_location = sums->count >= sums->location_count / DENSE_SHARE;
	uint64_t unit = find_unit(sums);
	uint32_t previous = 0;
	uint8_t *at = list.lists;

	for (uint32_t i = 0; i < sums->count; i++)
		list.count += !leaves_only || sums->rows[i].self.samples;
	at += store_varint(at, list.count);
	at += store_varint(at, unit);
	for (uint32_t i = 0; i < (by_location ? sums->location_count : sums->count); i++) {
		const struct location_sum *row =
			by_location ? location_sums_find(sums, i) : &sums->rows[i];

		if (!row || (leaves_only && !row->self.samples))
			continue;
		at = encode_row(at, row, previous, unit);
		previous = row->location;
	}
	list.size = at - list.lists;
	return list;
}

static void decode_lists(const struct group_rows *rows, LocationSums *sums)
{
	struct cursor input = cursor_over((struct span){ rows->lists, rows->size });

	while (cursor_left(&input)) {
		uint64_t count = cursor_varint(&input);
		uint64_t unit = cursor_varint(&input);

		for (uint32_t location = 0; count > 0; count--) {
			uint64_t step = cursor_varint(&input);
			struct location_sum *row =
				location_sums_at(sums, location += unzigzag(step >> 1));

			if (step & 1) {
				row->self.samples += cursor_varint(&input);
				row->self.period += cursor_varint(&input) * unit;
			}
			row->total += cursor_varint(&input) * unit;
		}
	}
}

static bool wants_group(void *context, uint32_t group)
{
	const RowTable *table = context;

	return group >= table->first_group && group < table->past_group;
}

static struct group_rows *rows_of(RowTable *table, uint32_t group)
{
	uint32_t at = group - table->first_group;

	if (at >= table->groups->len)
		g_array_set_size(table->groups, at + 1);
	return &g_array_index(table->groups, struct group_rows, at);
}

/* The caller frees the lists. */
static struct group_rows remove_rows(RowTable *table, uint32_t group)
{
	struct group_rows rows = *rows_of(table, group);

	*rows_of(table, group) = (struct group_rows){ 0 };
	table->bytes -= rows.size;
	return rows;
}

/* Drops the groups from this one on. */
static void drop_groups(RowTable *table, uint32_t group)
{
	for (uint32_t i = group; i < table->first_group + table->groups->len; i++)
		g_free(remove_rows(table, i).lists);
	g_array_set_size(table->groups, group - table->first_group);
}

static size_t table_memory(const RowTable *table)
{
	return table->bytes + location_sums_memory(&table->read) +
	       table->groups->len * (sizeof(struct group_rows) + ALLOCATION_OVERHEAD);
}

/* The rest of the query needs room too, as for the next segment's dictionary. */
static bool is_too_large(const RowTable *table)
{
	const Budget *budget = table->query->plan->budget;
	int64_t limit = budget->limit;
	int64_t others = limit - budget_left(budget) - (int64_t)table->charged;

	return (int64_t)table_memory(table) > CLAMP(limit / 4 * 3 - others, limit / 8,
						    limit / (table->options.shares_memory ? 4 : 2));
}

/* Leaves the last groups to a later pass, but never the only one that has rows. */
static void defer_groups(RowTable *table)
{
	while (table->pass + 1 < PASSES_MAX && is_too_large(table)) {
		uint32_t last = table->first_group + table->groups->len - 1;

		if (rows_of(table, last)->size == table->bytes)
			break;
		drop_groups(table, last);
		table->past_group = last;
	}
}

/* Takes a group's rows out for merging, if count more would make them half again too many. */
static struct group_rows remove_if_loose(RowTable *table, uint32_t group, uint32_t count)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	const struct group_rows *rows = wants_group(table, group) ? rows_of(table, group) : NULL;

	return rows && rows->count + count > rows->longest + rows->longest / 2
		       ? remove_rows(table, group)
		       : (struct group_rows){ 0 };
}

static struct error *add_list(RowTable *table, uint32_t group, const struct group_rows *list)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	if (!wants_group(table, group))
		return NULL;

	struct group_rows *rows = rows_of(table, group);
	rows->lists = g_realloc(rows->lists, (size_t)rows->size + list->size);
	memcpy(rows->lists + rows->size, list->lists, list->size);
	rows->size += list->size;
	rows->count += list->count;
	rows->longest = MAX(rows->longest, list->count);
	table->bytes += list->size;
	defer_groups(table);
	return budget_track(table->query->plan->budget, &table->charged, table_memory(table));
}

static struct error *take_sums(void *context, uint32_t group, LocationSums *sums)
{
	RowTable *table = context;
	struct group_rows earlier = remove_if_loose(table, group, sums->count);

	decode_lists(&earlier, sums);
	g_free(earlier.lists);

	struct group_rows list = encode_list(sums, table->options.leaves_only);
	struct error *err = add_list(table, group, &list);
	g_free(list.lists);
	return err;
}

/* Groups and locations keep their ids from pass to pass, since the query stays the same. */
static struct error *run_pass(RowTable *table, uint32_t first_group,
			      struct error *(*scan)(struct query *, const struct query_options *))
{
	struct tree_consumer consumer = { .context = table,
					  .wants = wants_group,
					  .take_sums = take_sums,
					  .total_kind = table->options.total_kind,
					  .trims_waits =
						  table->options.total_kind == TOTAL_PERIOD &&
						  !table->query->selection->self_at_leaf };

	drop_groups(table, table->first_group);
	table->pass = first_group > table->first_group ? table->pass + 1 : 0;
	table->first_group = first_group;
	table->past_group = ALL_GROUPS;
	TRY(budget_track(table->query->plan->budget, &table->charged, table_memory(table)));
	return scan(table->query,
		    &(struct query_options){ .all_events = table->options.all_events,
					     .keys = table->options.keys,
					     .location_detail = table->options.location_detail,
					     .consumer = table->options.location_detail ? &consumer
											: NULL });
}

struct error *row_table_make(struct query *query, const struct row_table_options *options,
			     RowTable **out)
{
	g_autoptr(RowTable) table = g_new0(RowTable, 1);

	table->query = query;
	table->options = *options;
	table->groups = g_array_new(false, true, sizeof(struct group_rows));
	g_mutex_init(&table->mutex);
	TRY(run_pass(table, 0, query_sum));
	*out = g_steal_pointer(&table);
	return NULL;
}

void row_table_free(RowTable *table)
{
	if (!table)
		return;
	budget_release(table->query->plan->budget, (int64_t)table->charged);
	drop_groups(table, table->first_group);
	g_array_unref(table->groups);
	location_sums_clear(&table->read);
	g_mutex_clear(&table->mutex);
	g_free(table);
}

struct error *row_table_read(RowTable *table, uint32_t group, const LocationSums **rows)
{
	struct sum sum = *totals_group(table->query->totals, group);

	*rows = &table->read;
	location_sums_reset(&table->read);
	if (!sum.samples)
		return NULL;
	if (!table->options.location_detail) {
		*location_sums_at(&table->read, 0) =
			(struct location_sum){ .self = sum, .total = sum.period };
		return NULL;
	}
	if (!wants_group(table, group))
		TRY(run_pass(table, group, query_scan_again));
	decode_lists(rows_of(table, group), &table->read);
	return budget_track(table->query->plan->budget, &table->charged, table_memory(table));
}
