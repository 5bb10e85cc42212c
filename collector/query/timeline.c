/* GET timeline: samples and periods for each step of time. */
#include "collector/query/caveats.h"
#include "collector/query/json_list.h"
#include "collector/query/routes.h"
#include "collector/query/steps.h"
#include "shared/units.h"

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

/* Without both bounds, the points run from the first sample to the last. */
static void choose_points(struct timeline *timeline)
{
	if (selection_is_bounded(timeline->query->selection))
		timeline->count = timeline->steps.count;
	else
		tally_find_span(timeline->query->tally, &timeline->first, &timeline->count);
}

static json_t *point_json(void *context, size_t shown)
{
	const struct timeline *timeline = context;
	size_t index = timeline->first + shown;
	const struct sum *point = &timeline->query->tally->points[index];
	g_autofree char *time = format_time((int64_t)((uint64_t)timeline->steps.start_ns +
						      index * (uint64_t)timeline->steps.step_ns));

	json_t *object = json_pack("{ss so so}", "time", time, "samples",
				   json_count(point->samples), "period", json_count(point->period));

	if (timeline->query->tally->idle_points)
		idling_add_to_json(timeline->query->tally->idle_points[index], object);
	return object;
}

struct error *route_timeline(struct service *service, Request *request)
{
	g_autoptr(Timeline) timeline = g_new0(struct timeline, 1);

	TRY(steps_read(request, &timeline->steps));
	TRY(query_from_request(service, request, &timeline->query));
	TRY(steps_lay(timeline->query->plan, &timeline->steps));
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
	const struct tally *tally = timeline->query->tally;
	idling_add_to_json(tally_idling(tally, 0, tally->point_count), points.head);
	caveats_add_to_json(timeline->query, points.head);
	points.context = g_steal_pointer(&timeline);
	json_list_reply(request, &points);
	return NULL;
}
