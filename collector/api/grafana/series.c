/* Handles SelectSeries: each group's sum of periods in each time bucket, without idle samples. */
#include <math.h>

#include "collector/api/grafana/querier.h"
#include "collector/api/reply_warnings.h"
#include "collector/query/exec/buckets.h"
#include "collector/query/exec/query.h"
#include "shared/units.h"

enum {
	POINTS_MAX = 1000000,
	POINT_MEMORY = 48,
	LONGEST_STEP_SECONDS = 1000000000,
};

/* The chosen groups' sums, over the buckets from the first sample to the last. */
struct grid {
	const struct query *query;
	const struct buckets *buckets;
	GArray *groups; /* uint32_t, the heaviest first */
	size_t first_bucket, bucket_count;
};

static struct error *check_request(const Querier__SeriesRequest *input)
{
	if (!(input->step_seconds >= 0.001 && input->step_seconds <= LONGEST_STEP_SECONDS))
		return error_new(ERROR_USAGE, "the step must be from 0.001 to %d seconds",
				 LONGEST_STEP_SECONDS);
	if (input->n_group_by > GROUP_KEYS_MAX)
		return error_new(ERROR_LIMIT, "over the limit of %d labels to group by",
				 GROUP_KEYS_MAX);
	if (input->aggregation || input->stack_selector.len)
		return error_new(ERROR_USAGE,
				 "perfleet gives only sums, and does not select by stack trace");
	return NULL;
}

/* A sample has frames of several languages, so it belongs to no one series. */
static struct error *check_groups(const struct query_plan *plan, const char *const *keys)
{
	for (; *keys; keys++) {
		if (plan_find_frame_key(plan, *keys) == SAMPLE_KEY_LANGUAGE)
			return error_new(ERROR_USAGE,
					 "series cannot be grouped by language, which belongs to "
					 "frames: make a query for each, as {language=\"python\"}");
	}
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
	const struct totals *totals = query->totals;
	g_autofree uint64_t *periods = g_new0(uint64_t, totals->groups->len);

	for (uint32_t i = 0; i < interner_count(&totals->cells); i++)
		periods[interner_at(&totals->cells, struct cell, i)->group] +=
			g_array_index(totals->cell_periods, uint64_t, i);
	for (uint32_t group = 0; group < query->totals->groups->len; group++) {
		if (totals_group(query->totals, group)->samples)
			g_array_append_val(groups, group);
	}
	g_array_sort_with_data(groups, compare_groups, &(struct ranking){ query->groups, periods });
	return limit > 0 && limit < groups->len ? g_array_set_size(groups, limit) : groups;
}

/* Returns the periods by row. Empty buckets are zeros, or Grafana would interpolate them. */
static uint64_t *fill_rows(const struct grid *grid)
{
	const struct totals *totals = grid->query->totals;
	g_autofree uint32_t *rows = g_new0(uint32_t, totals->groups->len); /* + 1 */
	uint64_t *periods = g_new0(uint64_t, grid->groups->len * grid->bucket_count);

	for (uint32_t row = 0; row < grid->groups->len; row++)
		rows[g_array_index(grid->groups, uint32_t, row)] = row + 1;
	for (uint32_t i = 0; i < interner_count(&totals->cells); i++) {
		const struct cell *cell = interner_at(&totals->cells, struct cell, i);

		if (rows[cell->group])
			periods[(rows[cell->group] - 1) * grid->bucket_count + cell->bucket -
				grid->first_bucket] =
				g_array_index(totals->cell_periods, uint64_t, i);
	}
	return periods;
}

static void answer_series(const struct call *call, const struct grid *grid, uint32_t group,
			  Querier__Point **points)
{
	const Querier__SeriesRequest *input = call->message;
	g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
	Querier__Label labels[GROUP_KEYS_MAX];
	Querier__Label *pointers[GROUP_KEYS_MAX];
	Querier__Series series = QUERIER__SERIES__INIT;
	Querier__SeriesList list = QUERIER__SERIES_LIST__INIT;

	for (unsigned key = 0; key < input->n_group_by; key++) {
		const char *value = group_value(grid->query->groups, group, key);

		if (!*value)
			continue;
		querier__label__init(pointers[series.n_labels++] = &labels[key]);
		g_ptr_array_add(texts, labels[key].value = g_utf8_make_valid(value, -1));
		labels[key].name = input->group_by[key];
	}
	series.labels = pointers;
	series.n_points = grid->bucket_count;
	series.points = points;
	list.n_series = 1;
	list.series = &(Querier__Series *){ &series };
	call_answer(call, &list.base);
}

static void answer_grid(const struct call *call, const struct grid *grid)
{
	g_autofree uint64_t *periods = fill_rows(grid);
	g_autofree Querier__Point *points = g_new(Querier__Point, grid->bucket_count);
	g_autofree Querier__Point **pointers = g_new(Querier__Point *, grid->bucket_count);

	for (size_t i = 0; i < grid->bucket_count; i++) {
		querier__point__init(pointers[i] = &points[i]);
		points[i].time =
			grid->buckets->start_ns / NS_PER_MS +
			(int64_t)(grid->first_bucket + i) * (grid->buckets->step_ns / NS_PER_MS);
	}
	for (uint32_t row = 0; row < grid->groups->len; row++) {
		for (size_t i = 0; i < grid->bucket_count; i++)
			points[i].value = (double)periods[row * grid->bucket_count + i];
		answer_series(call, grid, g_array_index(grid->groups, uint32_t, row), pointers);
	}
}

struct error *call_select_series(const struct call *call)
{
	const Querier__SeriesRequest *input = call->message;
	struct call_selection fields = { input->start, input->end, &input->selector, 1,
					 input->type };
	const char *keys[GROUP_KEYS_MAX + 1] = { 0 };
	g_autoptr(Query) query = NULL;

	TRY(check_request(input));
	for (size_t i = 0; i < input->n_group_by; i++)
		keys[i] = input->group_by[i];

	struct buckets buckets = { .step_ns = llround(input->step_seconds * 1000) * NS_PER_MS,
				   .by_group = true };
	/*
	 * Grafana's ranges start at any time, and steps from there would cut every hour's rollup.
	 */
	buckets.from_whole_hour = buckets.step_ns % NS_PER_HOUR == 0;
	TRY(call_open_query(call, &fields, &query));
	TRY(check_groups(query->plan, keys));
	TRY(query_lay_out(query, keys, &buckets));
	TRY(query_sum(query, &(struct query_options){ .keys = keys, .buckets = &buckets }));

	g_autoptr(GArray) groups = heaviest_groups(query, input->limit);
	struct grid grid = { query, &buckets, groups };
	totals_find_span(query->totals, &grid.first_bucket, &grid.bucket_count);

	size_t points = groups->len * grid.bucket_count;
	if (points > POINTS_MAX)
		return error_new(ERROR_LIMIT,
				 "the %u series would have %zu points, and the limit is %d:"
				 " set a limit on series, or use a larger step",
				 groups->len, points, POINTS_MAX);
	TRY(budget_charge(query->plan->budget, (int64_t)points * POINT_MEMORY));
	answer_grid(call, &grid);
	reply_warnings_add_headers(call->request, query_warnings(query));
	return NULL;
}
