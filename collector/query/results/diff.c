#include "collector/query/results/diff.h"

#include <math.h>

enum {
	ROW_MEMORY = 192,
	/* So many samples show how periods vary. More would cost more than the report itself. */
	SQUARED_SAMPLES_MAX = 1000000,
};

struct comparison {
	struct query_context context;
	const struct selection *selections[SIDE_COUNT];
	const char *by;
	struct diff *diff;
	GHashTable *rows; /* by their values, as GString */
	GString *values;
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

/* Also sets work->values to the row's values, for add_row(). */
static struct diff_row *find_row(struct comparison *work, const struct report *report,
				 const struct report_row *row)
{
	g_string_truncate(work->values, 0);
	for (unsigned key = 0; key < report->key_count; key++)
		g_string_append_c(g_string_append(work->values, report_value(report, row, key)), 0);
	return g_hash_table_lookup(work->rows, work->values);
}

static struct diff_row *add_row(struct comparison *work)
{
	struct diff_row *row = g_new0(struct diff_row, 1);
	GString values = { g_memdup2(work->values->str, work->values->len), work->values->len };

	row->values = values.str;
	g_ptr_array_add(work->diff->rows, row);
	g_hash_table_insert(work->rows, g_memdup2(&values, sizeof(values)), row);
	return row;
}

static struct error *take_rows(struct comparison *work, enum side side, struct report *report)
{
	for (size_t i = 0; i < report->rows->len; i++) {
		const struct report_row *from = report_row_at(report, i);
		struct diff_row *row = find_row(work, report, from) ?: add_row(work);
		struct diff_cell *cell = &row->sides[side];
		double period = (double)from->self.period;

		sum_add(&cell->self, from->self.samples, from->self.period);
		cell->total += from->total;
		/* This is the lower bound of the sum of squares, which equal periods reach. */
		cell->squares +=
			from->self.samples ? period * period / (double)from->self.samples : 0;
		TRY(budget_charge(report->query->plan->budget,
				  ROW_MEMORY + (int64_t)work->values->len));
	}
	return NULL;
}

/* Whether all samples have one period. One row's mean may match by chance, so two must. */
static bool has_one_period(const struct report *report, struct sum total)
{
	unsigned agreeing = 0;

	for (size_t i = 0; i < report->rows->len; i++) {
		struct sum self = report_row_at(report, i)->self;

		if (self.samples && self.period != self.samples * (total.period / total.samples))
			return false;
		agreeing += self.samples > 0;
	}
	return agreeing != 1;
}

static struct selection *select_side(const struct comparison *work, enum side side,
				     const char *event)
{
	struct selection *selection = selection_copy(work->selections[side]);

	if (!selection->event)
		selection->event = g_strdup(event);
	return selection;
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

/* Rollups hold no squares, so this reads the samples themselves. */
static struct error *measure_squares(struct comparison *work, enum side side)
{
	const struct query *summed = work->diff->reports[side]->query;
	struct sum total = work->diff->totals[side];
	double unit = ldexp((double)total.period, -31); /* no sum of squares can then overflow */
	struct selection *selection = select_side(work, side, query_event_name(summed));
	struct query *query = NULL;
	g_autoptr(Report) squares = NULL;

	if (total.samples > SQUARED_SAMPLES_MAX)
		keep_latest(selection, summed->plan, SQUARED_SAMPLES_MAX / (double)total.samples);
	TRY(query_open(work->context, selection, &query));
	query->square_unit = unit;
	TRY(report_make(query, work->by, 0, &squares));

	for (size_t i = 0; i < squares->rows->len; i++) {
		struct sum found = report_row_at(squares, i)->self;
		struct diff_row *row = find_row(work, squares, report_row_at(squares, i));

		if (!row || !found.samples)
			continue;

		struct diff_cell *cell = &row->sides[side];
		double mean = (double)found.period * unit * unit / (double)found.samples;
		double period = (double)cell->self.period;
		cell->squares =
			CLAMP(mean * (double)cell->self.samples, cell->squares, period * period);
	}
	return NULL;
}

static struct error *sum_side(struct comparison *work, enum side side, const char *event)
{
	struct diff *diff = work->diff;
	struct query *query = NULL;

	TRY(query_open(work->context, select_side(work, side, event), &query));
	TRY(report_make(query, work->by, 0, &diff->reports[side]));
	diff->totals[side] = query_total(query).taken;
	TRY(take_rows(work, side, diff->reports[side]));

	bool known = !diff->totals[side].period ||
		     has_one_period(diff->reports[side], diff->totals[side]);
	g_array_set_size(diff->reports[side]->rows, 0);
	return known ? NULL : measure_squares(work, side);
}

static void test_rows(struct diff *diff)
{
	struct share shares[SIDE_COUNT];

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		shares[side].whole = (struct moments){ (double)diff->totals[side].samples,
						       (double)diff->totals[side].period };
		for (unsigned i = 0; i < diff->rows->len; i++)
			shares[side].whole.squares +=
				((struct diff_row *)diff->rows->pdata[i])->sides[side].squares;
	}
	for (unsigned i = 0; i < diff->rows->len; i++) {
		struct diff_row *row = g_ptr_array_index(diff->rows, i);

		for (enum side side = 0; side < SIDE_COUNT; side++) {
			const struct diff_cell *cell = &row->sides[side];
			shares[side].part =
				(struct moments){ (double)cell->self.samples,
						  (double)cell->self.period, cell->squares };
		}
		row->change = diff_share(diff, SIDE_CURRENT, row->sides[SIDE_CURRENT].self.period) -
			      diff_share(diff, SIDE_BASE, row->sides[SIDE_BASE].self.period);
		row->significance = significance_test(&shares[SIDE_CURRENT], &shares[SIDE_BASE]);
		diff->significant_count += row->significance.significant;
	}
}

/* One rise makes the other shares fall. Falls count half, so that the rise sorts first. */
static double prominence(const struct diff_row *row)
{
	return row->change < 0 ? -row->change / 2 : row->change;
}

static int compare_rows(const void *first, const void *second, void *context)
{
	const struct diff *diff = context;
	const struct diff_row *a = *(struct diff_row *const *)first;
	const struct diff_row *b = *(struct diff_row *const *)second;
	int order = 0;

	if (a->significance.significant != b->significance.significant)
		return a->significance.significant ? -1 : 1;
	if (prominence(a) != prominence(b))
		return prominence(a) > prominence(b) ? -1 : 1;
	if (a->sides[SIDE_CURRENT].total != b->sides[SIDE_CURRENT].total)
		return a->sides[SIDE_CURRENT].total > b->sides[SIDE_CURRENT].total ? -1 : 1;
	for (unsigned key = 0; order == 0 && key < diff->reports[SIDE_CURRENT]->key_count; key++)
		order = strcmp(diff_value(a, key), diff_value(b, key));
	return order;
}

static struct error *sum_sides(struct comparison *work)
{
	const struct diff *diff = work->diff;

	TRY(sum_side(work, SIDE_CURRENT, NULL));
	return sum_side(work, SIDE_BASE,
			diff->totals[SIDE_CURRENT].samples
				? query_event_name(diff->reports[SIDE_CURRENT]->query)
				: NULL);
}

struct error *diff_make(struct query_context context, const struct selection *current,
			const struct selection *base, const char *by, size_t limit,
			struct diff **out)
{
	g_autoptr(Diff) diff = g_new0(struct diff, 1);
	g_autoptr(GString) values = g_string_new(NULL);
	g_autoptr(GHashTable) rows = g_hash_table_new_full(
		(GHashFunc)g_string_hash, (GEqualFunc)g_string_equal, g_free, NULL);
	struct comparison work = { context, { current, base }, by, diff, rows, values };

	diff->rows = g_ptr_array_new_with_free_func(diff_row_free);
	TRY(sum_sides(&work));
	test_rows(diff);
	g_ptr_array_sort_with_data(diff->rows, compare_rows, diff);
	diff->row_count = diff->rows->len;
	g_ptr_array_set_size(diff->rows, (int)MIN(limit ?: SIZE_MAX, diff->row_count));
	*out = g_steal_pointer(&diff);
	return NULL;
}
