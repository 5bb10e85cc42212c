/* Chooses the hours that a plan takes from rollup files. Runs must answer for all other times. */
#include "collector/catalog/rollups.h"
#include "collector/query/contested_times.h"
#include "collector/query/planner_private.h"
#include "shared/lower_bound.h"

static bool day_is_before(const void *day, const void *number)
{
	return ((const struct plan_day *)day)->day < *(const int64_t *)number;
}

struct plan_day *plan_find_day(const struct query_plan *plan, int64_t day)
{
	unsigned at = lower_bound(plan->days, sizeof(struct plan_day), &day, day_is_before);

	return at < plan->days->len && plan_day_at(plan, at)->day == day ? plan_day_at(plan, at)
									 : NULL;
}

HourSet plan_usable_hours(const struct query_plan *plan, const struct plan_needs *needs,
			  struct plan_day day)
{
	for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
		int64_t start_ns = hour_start_ns(day.day, hour);

		if (!selection_covers(plan->selection, start_ns, start_ns + NS_PER_HOUR - 1) ||
		    !is_within_one_step(needs->steps, start_ns, NS_PER_HOUR))
			day.hours &= ~(1U << hour);
	}
	if (needs->single_samples || needs->runs ||
	    (needs->whole_days && !plan_day_is_whole(day, needs->steps)))
		return 0;
	return day.hours;
}

static struct error *take_slice(void *context, const struct slice_address *row)
{
	Planner *work = context;
	struct query_plan *plan = work->plan;
	struct slice_address slice = *row;
	struct plan_day day = { row->day, ALL_HOURS & ~row->stale_hours };

	day.hours = plan_usable_hours(plan, &plan->needs, day);
	if (!day.hours)
		return NULL;
	if (!plan_find_day(plan, day.day))
		g_array_append_val(plan->days, day);
	slice.object = g_string_chunk_insert_const(plan->texts, row->object);
	g_array_append_val(work->slices, slice);
	return plan_charge(plan, 2 * sizeof(slice));
}

static struct error *take_unrolled_run(void *context, const struct run_address *row)
{
	Planner *work = context;
	struct run_address run = *row;

	run.object = g_string_chunk_insert_const(work->plan->texts, row->object);
	g_array_append_val(work->unrolled_runs, run);
	return plan_charge(work->plan, sizeof(run));
}

/* Only the days that the plan takes from rollup files matter. */
static struct error *list_runs_of_unrolled_days(Planner *work)
{
	const struct query_plan *plan = work->plan;
	GArray *days = work->unrolled_days;
	unsigned kept = 0;

	TRY(catalog_list_unrolled_days(work->transaction, plan_day_at(plan, 0)->day,
				       plan_day_at(plan, plan->days->len - 1)->day, days));

	struct segment_day *all = (struct segment_day *)(void *)days->data;
	for (unsigned i = 0; i < days->len; i++) {
		if (plan_find_day(plan, all[i].day))
			all[kept++] = all[i];
	}
	g_array_set_size(days, kept);
	for (unsigned first = 0, past = 0; first < kept; first = past) {
		while (past < kept && all[past].object == all[first].object)
			past++;
		TRY(catalog_list_runs_in_segment(
			work->transaction, all[first].object,
			MAX(plan->selection->from_ns, hour_start_ns(all[first].day, 0)),
			MIN(plan->selection->to_ns, hour_start_ns(all[past - 1].day + 1, 0)),
			take_unrolled_run, work));
	}
	return NULL;
}

static void leave_out_hours(struct query_plan *plan, const GArray *rolled_up)
{
	for (unsigned i = 0; i < rolled_up->len; i++) {
		const struct day_hours *found = &g_array_index(rolled_up, struct day_hours, i);
		struct plan_day *day = plan_find_day(plan, found->day);

		if (day) {
			day->hours &= ~found->hours;
			day->hours = plan_usable_hours(plan, &plan->needs, *day);
		}
	}
}

/* A late chunk may overlap a run that is rolled up, until the rollup job sets that run apart. */
static struct error *leave_out_contested_hours(Planner *work)
{
	const struct selection *selection = work->plan->selection;
	g_autoptr(GArray) spans = g_array_copy(work->tombstone_spans);
	g_autoptr(GArray) contested = g_array_new(false, false, sizeof(struct stream_span));
	g_autoptr(GArray) rolled_up = g_array_new(false, false, sizeof(struct day_hours));

	for (unsigned i = 0; i < work->unrolled_runs->len; i++) {
		const struct run_address *run =
			&g_array_index(work->unrolled_runs, struct run_address, i);
		struct stream_span span = { run->stream, run->host, run->start_ns, run->end_ns };

		g_array_append_val(spans, span);
	}
	TRY(contested_times_find(work->transaction, spans, contested));
	for (unsigned i = 0; i < contested->len; i++) {
		const struct stream_span *span = &g_array_index(contested, struct stream_span, i);

		if (selection_touches(selection, span->start_ns, span->end_ns))
			TRY(catalog_list_rolled_up_hours(work->transaction, span->stream,
							 span->start_ns, span->end_ns + 1,
							 rolled_up));
	}
	leave_out_hours(work->plan, rolled_up);
	return NULL;
}

struct error *planner_choose_hours(Planner *work)
{
	struct query_plan *plan = work->plan;
	int64_t from_ns = plan->selection->from_ns;
	int64_t to_ns = plan->selection->to_ns;

	TRY(catalog_list_slices(work->transaction, day_of(from_ns), day_of(to_ns), take_slice,
				work));
	TRY(catalog_list_tombstone_spans(work->transaction, from_ns, to_ns, work->tombstone_spans));
	TRY(catalog_list_apart_runs(work->transaction, from_ns, to_ns, take_unrolled_run, work));
	if (plan->days->len == 0)
		return NULL;
	TRY(catalog_list_runs_in_packs(
		work->transaction, MAX(from_ns, hour_start_ns(plan_day_at(plan, 0)->day, 0)),
		MIN(to_ns, hour_start_ns(plan_day_at(plan, plan->days->len - 1)->day + 1, 0)),
		take_unrolled_run, work));
	TRY(list_runs_of_unrolled_days(work));
	return leave_out_contested_hours(work);
}
