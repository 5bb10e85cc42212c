/*
 * Finds the runs that end a wait after the selection's time, although it began within it. An
 * import, or a stream without within_span, stamps a wait of any length at its end.
 */
#include "collector/catalog/rollups.h"
#include "collector/query/planner_private.h"
#include "shared/perf/abi.h"

void plan_stream_find_waits(struct plan_stream *stream)
{
	size_t index;
	json_t *event;

	stream->waits_event = -1;
	json_array_foreach(stream->described_events, index, event) {
		if (g_strcmp0(json_string_value(json_object_get(event, "name")),
			      OFFCPU_EVENT_NAME) != 0)
			continue;
		stream->waits_event = (int)index;
		stream->waits_within_span = json_is_true(json_object_get(event, "within_span"));
		return;
	}
}

int plan_waits_event(const struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];

		if (stream->waits_event >= 0 && stream->event_count)
			return (int)stream->events[stream->waits_event];
	}
	return NO_EVENT;
}

static bool stamps_waits_at_end(const struct plan_stream *stream)
{
	return stream->waits_event >= 0 && !stream->waits_within_span;
}

static bool any_stamps_waits_at_end(const struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		if (stamps_waits_at_end(plan->streams->pdata[i]))
			return true;
	}
	return false;
}

/* A wait that min_period or max_period picks is known for such only that long after it began. */
static uint64_t reach_of(const struct selection *selection, const struct plan_stream *stream)
{
	if (stream->waits_event < 0)
		return 0;
	if (stamps_waits_at_end(stream))
		return UINT64_MAX;
	return selection->max_period == UINT64_MAX ? selection->min_period : selection->max_period;
}

int64_t plan_waits_start(const struct query_plan *plan, const struct plan_stream *stream,
			 int64_t start_ns)
{
	__int128 earliest_ns = (__int128)start_ns - reach_of(plan->selection, stream);

	return plan->needs.waits ? (int64_t)MIN(start_ns, MAX(earliest_ns, stream->first_ns))
				 : start_ns;
}

bool plan_misplaces_waits(const struct query_plan *plan, const struct plan_needs *needs)
{
	const struct selection *selection = plan->selection;
	bool cuts_time = selection->from_ns != INT64_MIN || selection->to_ns != INT64_MAX ||
			 needs->steps.length_ns;

	if (!needs->waits || !cuts_time)
		return false;
	if (plan->needs.waits)
		return plan->days->len && any_stamps_waits_at_end(plan);
	return selection_is_bounded(selection) || any_stamps_waits_at_end(plan);
}

struct error *planner_list_later_waits(Planner *work, run_address_handler *take)
{
	const struct query_plan *plan = work->plan;
	int64_t to_ns = plan->selection->to_ns;
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));
	uint64_t reach_ns = 0;

	for (unsigned i = 0; plan->needs.waits && to_ns != INT64_MAX && i < plan->streams->len;
	     i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];
		uint64_t own_ns = reach_of(plan->selection, stream);

		reach_ns = MAX(reach_ns, own_ns);
		if (own_ns)
			g_array_append_val(ids, stream->id);
	}
	if (ids->len == 0)
		return NULL;

	int64_t until_ns = (int64_t)MIN((__int128)to_ns + reach_ns, INT64_MAX);
	TRY(catalog_list_runs_of_streams(work->transaction, ids, to_ns, until_ns, take, work));
	return catalog_list_apart_runs(work->transaction, to_ns, until_ns, take, work);
}
