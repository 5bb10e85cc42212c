#include "collector/query/results/diff.h"

#include <math.h>

#include "collector/query/results/row_table.h"

enum {
	ROW_MEMORY = 192,
	NAME_MEMORY = 96,
	/* So many samples show how periods vary. More would cost more than the report itself. */
	SQUARED_SAMPLES_MAX = 1000000,
};

/*
 * Gives one query's rows, group by group. All queries of a diff share their group ids, but each
 * numbers its own locations. So their rows are by name: a number for the values of the frame keys.
 */
struct source {
	struct report *report;
	RowTable *table;
	GArray *name_of_location; /* the name + 1, or 0 until it is known */
	GArray *location_of_name; /* one of them, where the source has any */
	LocationSums rows;        /* of the current group */
};

struct diff_side {
	const struct selection *selection;
	struct source sums;
	struct source squares; /* has no report if all periods are equal */
	double square_unit;
	struct moments whole;
};

/* The rows of a large fleet do not fit in memory, so each step goes through the groups. */
struct comparison {
	struct query_context context;
	const char *by;
	size_t limit;
	struct diff_side sides[SIDE_COUNT];
	struct diff *diff;
	GHashTable *names; /* name + 1 by its values, as GBytes */
	GString *values;
	size_t charged; /* for the diff's rows */
};

static void diff_row_free(void *data)
{
	struct diff_row *row = data;

	g_free(row->values);
	g_free(row);
}

void diff_free(struct diff *diff)
{
	if (!diff)
		return;
	for (enum side side = 0; side < SIDE_COUNT; side++)
		report_free(diff->reports[side]);
	groups_free(diff->groups);
	g_ptr_array_unref(diff->rows);
	g_free(diff);
}

const char *diff_value(const struct diff_row *row, unsigned key)
{
	const char *value = row->values;

	for (; key > 0; key--)
		value += strlen(value) + 1;
	return value;
}

static Budget *budget_of(const struct source *source)
{
	return source->report->query->plan->budget;
}

/* Sets work->values to the row's values, each with its NUL. */
static void list_values(struct comparison *work, const struct report *report,
			const struct report_row *row, bool of_frames_only)
{
	g_string_truncate(work->values, 0);
	for (unsigned key = 0; key < report->key_count; key++) {
		if (!of_frames_only || report->key_details[key])
			g_string_append_c(
				g_string_append(work->values, report_value(report, row, key)), 0);
	}
}

static struct error *find_name(struct comparison *work, struct source *source, uint32_t location,
			       uint32_t *name)
{
	list_values(work, source->report, &(struct report_row){ .location = location }, true);

	g_autoptr(GBytes) values = g_bytes_new(work->values->str, work->values->len);
	*name = GPOINTER_TO_UINT(g_hash_table_lookup(work->names, values));
	if (*name)
		return NULL;
	*name = g_hash_table_size(work->names) + 1;
	g_hash_table_insert(work->names, g_steal_pointer(&values), GUINT_TO_POINTER(*name));
	return budget_charge(budget_of(source), NAME_MEMORY + (int64_t)work->values->len);
}

static uint32_t *number_at(GArray *numbers, uint32_t index)
{
	if (index >= numbers->len)
		g_array_set_size(numbers, index + 1);
	return &g_array_index(numbers, uint32_t, index);
}

/* Fills source->rows. */
static struct error *source_read(struct comparison *work, struct source *source, uint32_t group)
{
	const LocationSums *sums = NULL;

	location_sums_reset(&source->rows);
	if (!source->table)
		return NULL;
	TRY(row_table_read(source->table, group, &sums));
	for (uint32_t i = 0; i < sums->count; i++) {
		const struct location_sum *from = &sums->rows[i];
		uint32_t *name = number_at(source->name_of_location, from->location);

		if (!*name) {
			TRY(find_name(work, source, from->location, name));
			*number_at(source->location_of_name, *name - 1) = from->location;
		}

		struct location_sum *row = location_sums_at(&source->rows, *name - 1);
		sum_add(&row->self, from->self.samples, from->self.period);
		row->total += from->total;
	}
	return NULL;
}

static struct error *source_sum(struct comparison *work, struct source *source, bool leaves_only)
{
	struct report *report = source->report;
	struct row_table_options options = { report->group_keys, report->location_detail,
					     .leaves_only = leaves_only, .shares_memory = true };

	report->query->shared_groups = work->diff->groups;
	source->name_of_location = g_array_new(false, true, sizeof(uint32_t));
	source->location_of_name = g_array_new(false, true, sizeof(uint32_t));
	return row_table_make(report->query, &options, &source->table);
}

static void source_clear(struct source *source)
{
	row_table_free(source->table);
	g_clear_pointer(&source->name_of_location, g_array_unref);
	g_clear_pointer(&source->location_of_name, g_array_unref);
	location_sums_clear(&source->rows);
}

static struct error *open_report(struct comparison *work, struct selection *selection,
				 struct report **report)
{
	struct query *query = NULL;

	TRY(query_open(work->context, selection, &query));
	return report_new(query, work->by, report);
}

static struct selection *select_side(const struct diff_side *side, const char *event)
{
	struct selection *selection = selection_copy(side->selection);

	if (!selection->event)
		selection->event = g_strdup(event);
	return selection;
}

/* Whether all samples have one period. One row's mean may match by chance, so two must. */
static struct error *has_one_period(struct comparison *work, struct source *source,
				    struct sum total, bool *has_one)
{
	uint64_t period = total.period / total.samples;
	uint64_t agreeing = 0;

	*has_one = false;
	for (uint32_t group = 0; group < groups_count(work->diff->groups); group++) {
		const LocationSums *sums = NULL;

		TRY(row_table_read(source->table, group, &sums));
		for (uint32_t i = 0; i < sums->count; i++) {
			struct sum self = sums->rows[i].self;

			if (self.period != self.samples * period)
				return NULL;
			agreeing += self.samples > 0;
		}
	}
	*has_one = agreeing != 1;
	return NULL;
}

/* Narrows the selection to the latest fraction of the time in which the plan has data. */
static void keep_latest(struct selection *selection, const struct query_plan *plan, double fraction)
{
	int64_t start_ns;
	int64_t end_ns;

	plan_span(plan, &start_ns, &end_ns);
	start_ns = MAX(start_ns, selection->from_ns);
	end_ns = MIN(end_ns, selection->to_ns);
	selection->from_ns =
		(int64_t)((long double)end_ns - ((long double)end_ns - start_ns) * fraction);
}

/* Rollups hold no squares, so this reads the samples themselves, where they are still stored. */
static struct error *measure_squares(struct comparison *work, struct diff_side *side,
				     struct sum total)
{
	const struct report *summed = side->sums.report;
	struct selection *selection = select_side(side, query_event_name(summed->query));

	if (total.samples > SQUARED_SAMPLES_MAX)
		keep_latest(selection, summed->query->plan,
			    SQUARED_SAMPLES_MAX / (double)total.samples);
	TRY(open_report(work, selection, &side->squares.report));
	report_set_key_details(side->squares.report, summed->key_details);
	/* No sum of squares can overflow in this unit. */
	side->square_unit = side->squares.report->query->square_unit =
		ldexp((double)total.period, -31);
	return source_sum(work, &side->squares, true);
}

static struct error *side_read(struct comparison *work, struct diff_side *side, uint32_t group)
{
	TRY(source_read(work, &side->sums, group));
	return source_read(work, &side->squares, group);
}

/* Of a name in the group that was read last. */
static struct diff_cell side_cell(const struct diff_side *side, uint32_t name)
{
	const struct location_sum *row = location_sums_find(&side->sums.rows, name);

	if (!row || !row->self.samples)
		return (struct diff_cell){ .total = row ? row->total : 0 };

	const struct location_sum *found = location_sums_find(&side->squares.rows, name);
	double samples = (double)row->self.samples;
	double period = (double)row->self.period;
	/* This is the lower bound of the sum of squares, which equal periods reach. */
	double squares = period * period / samples;

	if (found) {
		double mean = (double)found->self.period * side->square_unit * side->square_unit /
			      (double)found->self.samples;

		squares = CLAMP(mean * samples, squares, period * period);
	}
	return (struct diff_cell){ row->self, row->total, squares };
}

/* Sums in fixed point, so that the result does not depend on the order of groups and rows. */
static struct error *sum_squares(struct comparison *work, struct diff_side *side)
{
	double scale = ldexp(1, 120 - 2 * ilogb(side->whole.period));
	unsigned __int128 sum = 0;

	for (uint32_t group = 0; group < groups_count(work->diff->groups); group++) {
		TRY(side_read(work, side, group));
		for (uint32_t i = 0; i < side->sums.rows.count; i++) {
			double squares = side_cell(side, side->sums.rows.rows[i].location).squares;

			if (squares > 0)
				sum += (unsigned __int128)(squares * scale);
		}
	}
	side->whole.squares = (double)sum / scale;
	return NULL;
}

static struct error *sum_side(struct comparison *work, enum side which)
{
	struct diff_side *side = &work->sides[which];
	bool has_one = false;

	side->sums.report = work->diff->reports[which];
	TRY(source_sum(work, &side->sums, false));

	struct sum total = work->diff->totals[which] = query_total(side->sums.report->query).taken;
	side->whole = (struct moments){ (double)total.samples, (double)total.period };
	if (!total.period)
		return NULL;
	/* Equal pieces may be of waits of any length. */
	if (!event_has_waits(query_event_name(side->sums.report->query)))
		TRY(has_one_period(work, &side->sums, total, &has_one));
	if (has_one) {
		side->whole.squares =
			side->whole.period * (side->whole.period / side->whole.samples);
		return NULL;
	}
	TRY(measure_squares(work, side, total));
	return sum_squares(work, side);
}

static struct diff_row test_row(const struct comparison *work, uint32_t name)
{
	struct diff_row row = { 0 };
	struct share shares[SIDE_COUNT];

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		struct diff_cell cell = row.sides[side] = side_cell(&work->sides[side], name);

		shares[side] = (struct share){ { (double)cell.self.samples,
						 (double)cell.self.period, cell.squares },
					       work->sides[side].whole };
	}
	row.change = diff_share(work->diff, SIDE_CURRENT, row.sides[SIDE_CURRENT].self.period) -
		     diff_share(work->diff, SIDE_BASE, row.sides[SIDE_BASE].self.period);
	row.significance = significance_test(&shares[SIDE_CURRENT], &shares[SIDE_BASE]);
	return row;
}

/* One rise makes the other shares fall. Falls count half, so that the rise sorts first. */
static double prominence(const struct diff_row *row)
{
	return row->change < 0 ? -row->change / 2 : row->change;
}

static int compare_figures(const struct diff_row *a, const struct diff_row *b)
{
	if (a->significance.significant != b->significance.significant)
		return a->significance.significant ? -1 : 1;
	if (prominence(a) != prominence(b))
		return prominence(a) > prominence(b) ? -1 : 1;
	if (a->sides[SIDE_CURRENT].total != b->sides[SIDE_CURRENT].total)
		return a->sides[SIDE_CURRENT].total > b->sides[SIDE_CURRENT].total ? -1 : 1;
	return 0;
}

static int compare_rows(const void *first, const void *second, void *context)
{
	const struct diff *diff = context;
	const struct diff_row *a = *(struct diff_row *const *)first;
	const struct diff_row *b = *(struct diff_row *const *)second;
	int order = compare_figures(a, b);

	for (unsigned key = 0; order == 0 && key < diff->reports[SIDE_CURRENT]->key_count; key++)
		order = strcmp(diff_value(a, key), diff_value(b, key));
	return order;
}

static struct error *keep_first(struct comparison *work)
{
	struct diff *diff = work->diff;
	unsigned key_count = diff->reports[SIDE_CURRENT]->key_count;
	size_t size = 0;

	g_ptr_array_sort_with_data(diff->rows, compare_rows, diff);
	g_ptr_array_set_size(diff->rows, (int)MIN(work->limit, diff->rows->len));
	for (unsigned i = 0; i < diff->rows->len; i++) {
		const struct diff_row *row = g_ptr_array_index(diff->rows, i);

		size += ROW_MEMORY + (diff_value(row, key_count) - row->values);
	}
	return budget_track(budget_of(&work->sides[SIDE_CURRENT].sums), &work->charged, size);
}

/* Tests a row of the current group, and keeps it if it may be among the first limit. */
static struct error *add_row(struct comparison *work, const struct source *source, uint32_t group,
			     uint32_t name)
{
	struct diff *diff = work->diff;
	struct diff_row row = test_row(work, name);
	bool has_cutoff = diff->row_count++ > diff->rows->len;

	diff->significant_count += row.significance.significant;
	if (has_cutoff && compare_figures(&row, g_ptr_array_index(diff->rows, work->limit - 1)) > 0)
		return NULL;
	list_values(work, source->report,
		    &(struct report_row){ group, *number_at(source->location_of_name, name) },
		    false);
	row.values = g_memdup2(work->values->str, work->values->len);
	g_ptr_array_add(diff->rows, g_memdup2(&row, sizeof(row)));
	if (diff->rows->len / 2 >= work->limit)
		return keep_first(work);
	return budget_track(budget_of(&work->sides[SIDE_CURRENT].sums), &work->charged,
			    work->charged + ROW_MEMORY + work->values->len);
}

static struct error *compare_group(struct comparison *work, uint32_t group)
{
	const struct source *current = &work->sides[SIDE_CURRENT].sums;
	const struct source *base = &work->sides[SIDE_BASE].sums;

	for (enum side side = 0; side < SIDE_COUNT; side++)
		TRY(side_read(work, &work->sides[side], group));
	for (uint32_t i = 0; i < current->rows.count; i++)
		TRY(add_row(work, current, group, current->rows.rows[i].location));
	for (uint32_t i = 0; i < base->rows.count; i++) {
		if (!location_sums_find(&current->rows, base->rows.rows[i].location))
			TRY(add_row(work, base, group, base->rows.rows[i].location));
	}
	return NULL;
}

/* If a stream of either side has a label called language, the key means that label on both. */
static struct error *agree_on_keys(struct comparison *work)
{
	struct report *current = work->diff->reports[SIDE_CURRENT];
	g_autoptr(Report) base = NULL;
	unsigned details[GROUP_KEYS_MAX] = { 0 };

	if (!(current->location_detail & LOCATION_LANGUAGE))
		return NULL;
	TRY(open_report(work, select_side(&work->sides[SIDE_BASE], NULL), &base));
	for (unsigned key = 0; key < current->key_count; key++)
		details[key] = current->key_details[key] & base->key_details[key];
	report_set_key_details(current, details);
	return NULL;
}

static struct error *compare_sides(struct comparison *work)
{
	struct diff *diff = work->diff;

	TRY(open_report(work, select_side(&work->sides[SIDE_CURRENT], NULL),
			&diff->reports[SIDE_CURRENT]));
	TRY(agree_on_keys(work));

	const struct report *current = diff->reports[SIDE_CURRENT];
	diff->groups = groups_new(current->group_keys, current->query->plan->budget);
	TRY(sum_side(work, SIDE_CURRENT));

	const char *event =
		diff->totals[SIDE_CURRENT].samples ? query_event_name(current->query) : NULL;
	TRY(open_report(work, select_side(&work->sides[SIDE_BASE], event),
			&diff->reports[SIDE_BASE]));
	report_set_key_details(diff->reports[SIDE_BASE], current->key_details);
	TRY(sum_side(work, SIDE_BASE));
	for (uint32_t group = 0; group < groups_count(diff->groups); group++)
		TRY(compare_group(work, group));
	return keep_first(work);
}

struct error *diff_make(struct query_context context, const struct selection *current,
			const struct selection *base, const char *by, size_t limit,
			struct diff **out)
{
	g_autoptr(Diff) diff = g_new0(struct diff, 1);
	g_autoptr(GString) values = g_string_new(NULL);
	g_autoptr(GHashTable) names = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
							    (GDestroyNotify)g_bytes_unref, NULL);
	struct comparison work = {
		context, by, limit ?: SIZE_MAX, { { current }, { base } }, diff, names, values
	};

	diff->rows = g_ptr_array_new_with_free_func(diff_row_free);

	struct error *err = compare_sides(&work);
	for (struct diff_side *side = work.sides; side < work.sides + SIDE_COUNT; side++) {
		source_clear(&side->sums);
		source_clear(&side->squares);
		report_free(side->squares.report);
	}
	TRY(err);
	*out = g_steal_pointer(&diff);
	return NULL;
}
