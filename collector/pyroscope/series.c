/* SelectSeries: the sum of periods in each step, for each group. Idling is left out. */
#include <math.h>

#include "collector/pyroscope/scope.h"
#include "collector/query/caveats.h"
#include "collector/query/steps.h"
#include "shared/units.h"

enum {
	POINTS_MAX = 1000000,
	POINT_MEMORY = 48,
	LONGEST_STEP_SECONDS = 1000000000,
};

/* The chosen groups' sums, over the steps from the first sample to the last. */
struct table {
	const struct query *query;
	const struct steps *steps;
	GArray *groups; /* uint32_t, the heaviest first */
	size_t first_step, step_count;
};

static struct error *check_request(const Querier__SeriesRequest *asked)
{
	if (!(asked->step_seconds >= 0.001 && asked->step_seconds <= LONGEST_STEP_SECONDS))
		return error_new(ERROR_USAGE, "the step must be from 0.001 to %d seconds",
				 LONGEST_STEP_SECONDS);
	if (asked->n_group_by > GROUP_KEYS_MAX)
		return error_new(ERROR_LIMIT, "over the limit of %d labels to group by",
				 GROUP_KEYS_MAX);
	if (asked->aggregation || asked->stack_selector.len)
		return error_new(ERROR_USAGE,
				 "perfleet gives only sums, and does not select by stack trace");
	return NULL;
}

struct ranking {
	const Groups *groups;
	uint64_t *periods; /* for each group, of its cells */
};

static int compare_groups(const void *a, const void *b, void *context)
{
	const struct ranking *ranking = context;
	uint64_t first = ranking->periods[load_u32(a)];
	uint64_t second = ranking->periods[load_u32(b)];

	return first != second ? (first > second ? -1 : 1)
			       : groups_compare(ranking->groups, load_u32(a), load_u32(b));
}

static GArray *heaviest_groups(struct query *query, int64_t limit)
{
	GArray *groups = g_array_new(false, false, sizeof(uint32_t));
	const struct tally *tally = query->tally;
	g_autofree uint64_t *periods = g_new0(uint64_t, tally->groups->len);

	for (uint32_t i = 0; i < interner_count(&tally->cells); i++)
		periods[interner_at(&tally->cells, struct cell, i)->group] +=
			g_array_index(tally->cell_periods, uint64_t, i);
	for (uint32_t group = 0; group < query->tally->groups->len; group++) {
		if (tally_group(query->tally, group)->samples)
			g_array_append_val(groups, group);
	}
	g_array_sort_with_data(groups, compare_groups, &(struct ranking){ query->groups, periods });
	return limit > 0 && limit < groups->len ? g_array_set_size(groups, limit) : groups;
}

/* Row after row. Steps without samples are zeros, or Grafana would draw a line across them. */
static uint64_t *fill_rows(const struct table *table)
{
	const struct tally *tally = table->query->tally;
	g_autofree uint32_t *rows = g_new0(uint32_t, tally->groups->len); /* + 1 */
	uint64_t *periods = g_new0(uint64_t, table->groups->len * table->step_count);

	for (uint32_t row = 0; row < table->groups->len; row++)
		rows[g_array_index(table->groups, uint32_t, row)] = row + 1;
	for (uint32_t i = 0; i < interner_count(&tally->cells); i++) {
		const struct cell *cell = interner_at(&tally->cells, struct cell, i);

		if (rows[cell->group])
			periods[(rows[cell->group] - 1) * table->step_count + cell->step -
				table->first_step] =
				g_array_index(tally->cell_periods, uint64_t, i);
	}
	return periods;
}

static void answer_series(const struct call *call, const struct table *table, uint32_t group,
			  Querier__Point **points)
{
	const Querier__SeriesRequest *asked = call->message;
	g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
	Querier__Label labels[GROUP_KEYS_MAX];
	Querier__Label *pointers[GROUP_KEYS_MAX];
	Querier__Series series = QUERIER__SERIES__INIT;
	Querier__SeriesList list = QUERIER__SERIES_LIST__INIT;

	for (unsigned key = 0; key < asked->n_group_by; key++) {
		const char *value = group_value(table->query->groups, group, key);

		if (!*value)
			continue;
		querier__label__init(pointers[series.n_labels++] = &labels[key]);
		g_ptr_array_add(texts, labels[key].value = g_utf8_make_valid(value, -1));
		labels[key].name = asked->group_by[key];
	}
	series.labels = pointers;
	series.n_points = table->step_count;
	series.points = points;
	list.n_series = 1;
	list.series = &(Querier__Series *){ &series };
	call_answer(call, &list.base);
}

static void answer_table(const struct call *call, const struct table *table)
{
	g_autofree uint64_t *periods = fill_rows(table);
	g_autofree Querier__Point *points = g_new(Querier__Point, table->step_count);
	g_autofree Querier__Point **pointers = g_new(Querier__Point *, table->step_count);

	for (size_t i = 0; i < table->step_count; i++) {
		querier__point__init(pointers[i] = &points[i]);
		points[i].time =
			table->steps->start_ns / NS_PER_MS +
			(int64_t)(table->first_step + i) * (table->steps->step_ns / NS_PER_MS);
	}
	for (uint32_t row = 0; row < table->groups->len; row++) {
		for (size_t i = 0; i < table->step_count; i++)
			points[i].value = (double)periods[row * table->step_count + i];
		answer_series(call, table, g_array_index(table->groups, uint32_t, row), pointers);
	}
}

struct error *call_select_series(const struct call *call)
{
	const Querier__SeriesRequest *asked = call->message;
	struct scope scope = { asked->start, asked->end, &asked->selector, 1, asked->type };
	const char *keys[GROUP_KEYS_MAX + 1] = { 0 };
	g_autoptr(Query) query = NULL;

	TRY(check_request(asked));
	for (size_t i = 0; i < asked->n_group_by; i++)
		keys[i] = asked->group_by[i];

	struct steps steps = { .step_ns = llround(asked->step_seconds * 1000) * NS_PER_MS,
			       .by_group = true };
	TRY(scope_query(call, &scope, &query));
	TRY(steps_lay(query->plan, &steps));
	TRY(query_sum(query, &(struct query_options){ .keys = keys, .steps = &steps }));

	g_autoptr(GArray) groups = heaviest_groups(query, asked->limit);
	struct table table = { query, &steps, groups };
	tally_find_span(query->tally, &table.first_step, &table.step_count);

	size_t points = groups->len * table.step_count;
	if (points > POINTS_MAX)
		return error_new(ERROR_LIMIT,
				 "the %u series would have %zu points, and the limit is %d:"
				 " set a limit on series, or use a larger step",
				 groups->len, points, POINTS_MAX);
	TRY(budget_charge(query->plan->budget, (int64_t)points * POINT_MEMORY));
	answer_table(call, &table);
	caveats_add_to_headers(query, call->request);
	return NULL;
}
