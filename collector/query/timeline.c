/* GET timeline: samples and periods for each step of time. */
#include <inttypes.h>

#include "collector/query/caveats.h"
#include "collector/query/json_list.h"
#include "collector/query/routes.h"
#include "shared/units.h"

enum {
	POINTS_MAX = 200000
};

typedef struct timeline {
	struct query *query;
	struct steps steps;
	size_t first, count; /* of the points that are shown */
} Timeline;

static void timeline_free(void *data)
{
	struct timeline *timeline = data;

	query_free(timeline->query);
	g_free(timeline);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Timeline, timeline_free)

static struct error *read_step(const Request *request, int64_t *step_ns)
{
	const char *text = request_argument(request, "step");

	TRY(error_wrap(parse_duration(text && *text ? text : "1s", step_ns), "step"));
	return *step_ns < NS_PER_MS ? error_new(ERROR_USAGE, "step: the smallest step is 1ms")
				    : NULL;
}

static bool is_bounded(const struct selection *selection)
{
	return selection->from_ns != INT64_MIN && selection->to_ns != INT64_MAX;
}

/* Steps count from the selection's start, or else from 1970. */
static struct error *lay_steps(const struct query_plan *plan, struct steps *steps)
{
	const struct selection *selection = plan->selection;
	int64_t first = INT64_MAX;
	int64_t last = INT64_MIN;

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);
		first = MIN(first, stream->start_ns);
		last = MAX(last, stream->end_ns);
	}

	__int128 from = is_bounded(selection) ? selection->from_ns : MAX(first, selection->from_ns);
	__int128 to = is_bounded(selection) ? selection->to_ns
					    : MIN((__int128)last + 1, selection->to_ns);
	if (from >= to)
		return NULL;

	__int128 into_step = (from - (selection->from_ns == INT64_MIN ? 0 : selection->from_ns)) %
			     steps->step_ns;
	from = MAX(from - (into_step < 0 ? into_step + steps->step_ns : into_step), INT64_MIN);

	__int128 count = (to - from + steps->step_ns - 1) / steps->step_ns;
	if (count > POINTS_MAX)
		return error_new(
			ERROR_LIMIT,
			"the timeline would have %" PRIu64
			" points, and the limit is %d: use a larger step, or select less time with from and to",
			(uint64_t)count, POINTS_MAX);
	steps->start_ns = (int64_t)from;
	steps->count = (size_t)count;
	return NULL;
}

/* Without both bounds, the points run from the first sample to the last. */
static void choose_points(struct timeline *timeline)
{
	const struct sum *points = timeline->query->tally->points;
	size_t past = timeline->steps.count;

	if (!is_bounded(timeline->query->selection)) {
		while (past > 0 && points[past - 1].samples == 0)
			past--;
		while (timeline->first < past && points[timeline->first].samples == 0)
			timeline->first++;
	}
	timeline->count = past - timeline->first;
}

static json_t *point_json(void *context, size_t shown)
{
	const struct timeline *timeline = context;
	size_t index = timeline->first + shown;
	const struct sum *point = &timeline->query->tally->points[index];
	g_autofree char *time = format_time((int64_t)((uint64_t)timeline->steps.start_ns +
						      index * (uint64_t)timeline->steps.step_ns));

	return json_pack("{ss so so}", "time", time, "samples", json_count(point->samples),
			 "period", json_count(point->period));
}

struct error *route_timeline(struct service *service, Request *request)
{
	g_autoptr(Timeline) timeline = g_new0(struct timeline, 1);

	TRY(read_step(request, &timeline->steps.step_ns));
	TRY(query_from_request(service, request, &timeline->query));
	TRY(lay_steps(timeline->query->plan, &timeline->steps));
	TRY(query_sum(timeline->query, &(struct query_options){ .steps = &timeline->steps }));
	choose_points(timeline);

	const char *event = query_event_name(timeline->query);
	struct json_list points = {
		.head = json_pack("{so sI}", "event", event ? json_text(event) : json_null(),
				  "step_ns", (json_int_t)timeline->steps.step_ns),
		.key = "points",
		.count = timeline->count,
		.item = point_json,
		.release = timeline_free,
	};
	caveats_add_to_json(timeline->query, points.head);
	points.context = g_steal_pointer(&timeline);
	json_list_reply(request, &points);
	return NULL;
}
