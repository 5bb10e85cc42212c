/* Handles the queries over time: GET timeline, timeline/hosts and span. */
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/query/results/host_timelines.h"
#include "shared/units.h"

typedef struct timeline {
	struct query *query;
	struct buckets buckets;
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
		timeline->count = timeline->buckets.count;
	else
		totals_find_span(timeline->query->totals, &timeline->first, &timeline->count);
}

static void add_idle_fields(struct sum idle, json_t *object)
{
	json_object_set_new(object, "idle_samples", json_count(idle.samples));
	json_object_set_new(object, "idle_period", json_count(idle.period));
}

static void write_point(JsonWriter *writer, const void *context, size_t shown)
{
	const struct timeline *timeline = context;
	size_t index = timeline->first + shown;
	const struct sum *point = &timeline->query->totals->points[index];
	g_autofree char *time = format_time((int64_t)((uint64_t)timeline->buckets.start_ns +
						      index * (uint64_t)timeline->buckets.step_ns));

	json_t *object = json_pack("{ss so so}", "time", time, "samples",
				   json_count(point->samples), "period", json_count(point->period));

	if (timeline->query->totals->idle_points)
		add_idle_fields(timeline->query->totals->idle_points[index], object);
	json_writer_value(writer, NULL, object);
}

/* Takes timeline. */
static void reply_timeline(Request *request, struct timeline *timeline)
{
	const char *event = query_event_name(timeline->query);
	const struct totals *totals = timeline->query->totals;
	json_t *head = json_pack("{so sI}", "event", event ? json_text(event) : json_null(),
				 "step_ns", (json_int_t)timeline->buckets.step_ns);

	add_idle_fields(totals_idling(totals, 0, totals->point_count), head);
	reply_warnings_add_json(timeline->query, head);

	JsonWriter *writer = json_writer_new(timeline, timeline_free);
	json_writer_begin_object(writer, NULL, head);
	json_writer_lazy_array(writer, "points", timeline->count, write_point, timeline);
	json_writer_end_object(writer);
	request_reply_json_stream(request, writer);
}

struct error *route_timeline(struct service *service, Request *request)
{
	g_autoptr(Timeline) timeline = g_new0(struct timeline, 1);

	TRY(parameters_read_step(request, &timeline->buckets.step_ns));
	TRY(parameters_open_query(service, request, &timeline->query));
	TRY(query_lay_out(timeline->query, NULL, &timeline->buckets));
	TRY(query_sum(timeline->query, &(struct query_options){ .buckets = &timeline->buckets }));
	choose_points(timeline);
	reply_timeline(request, g_steal_pointer(&timeline));
	return NULL;
}

static json_t *host_loss_json(const HostTimelines *timelines, size_t row)
{
	struct loss loss = host_timelines_loss(timelines, row);
	json_t *object = reply_warnings_loss_json(&loss);

	json_object_del(object, "lost_records");
	json_object_del(object, "lost_sideband");
	return object;
}

static void add_columns(json_t *object, const char *samples_key, const char *period_key,
			const struct sum *points, size_t count)
{
	json_t *samples = json_array();
	json_t *periods = json_array();

	for (size_t bucket = 0; bucket < count; bucket++) {
		json_array_append_new(samples, json_count(points[bucket].samples));
		json_array_append_new(periods, json_count(points[bucket].period));
	}
	json_object_set_new(object, samples_key, samples);
	json_object_set_new(object, period_key, periods);
}

static void write_host(JsonWriter *writer, const void *context, size_t row)
{
	const struct host_timelines *timelines = context;
	const struct host_row *host = &g_array_index(timelines->hosts, struct host_row, row);
	const struct totals *totals = timelines->query->totals;
	const struct event_totals *sums = &totals->rows[row];
	size_t count = timelines->buckets.count;
	struct sum idling = totals_idling(totals, row * count, count);
	json_t *points = json_object();

	add_columns(points, "samples", "period", &totals->points[row * count], count);
	if (idling.samples)
		add_columns(points, "idle_samples", "idle_period",
			    &totals->idle_points[row * count], count);

	json_t *object =
		json_pack("{so so so so so so so so}", "name", json_text(host->name), "samples",
			  json_count(sums->taken.samples), "period", json_count(sums->taken.period),
			  "cut_stacks", json_count(sums->cut_stacks), "loss",
			  host_loss_json(timelines, row), "points", points, "idle_samples",
			  json_count(idling.samples), "idle_period", json_count(idling.period));
	json_writer_value(writer, NULL, object);
}

/* Takes timelines. */
static void reply_host_timelines(Request *request, struct host_timelines *timelines)
{
	const struct buckets *buckets = &timelines->buckets;
	const char *event = query_event_name(timelines->query);
	g_autofree char *start = buckets->count ? format_time(buckets->start_ns) : NULL;
	json_t *head = json_pack("{so ss? sI}", "event", event ? json_text(event) : json_null(),
				 "start", start, "step_ns", (json_int_t)buckets->step_ns);

	reply_warnings_add_json(timelines->query, head);

	JsonWriter *writer = json_writer_new(timelines, (GDestroyNotify)host_timelines_free);
	json_writer_begin_object(writer, NULL, head);
	json_writer_lazy_array(writer, "hosts", timelines->hosts->len, write_host, timelines);
	json_writer_end_object(writer);
	request_reply_json_stream(request, writer);
}

struct error *route_host_timelines(struct service *service, Request *request)
{
	struct query *query = NULL;
	HostTimelines *timelines = NULL;
	int64_t step_ns = 0;

	TRY(parameters_read_step(request, &step_ns));
	TRY(parameters_open_query(service, request, &query));
	TRY(host_timelines_make(query, step_ns, &timelines));
	reply_host_timelines(request, timelines);
	return NULL;
}

/* Answers with the time now and the span of the selection's data, from the catalog alone. */
struct error *route_span(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;
	int64_t first = 0;
	int64_t last = 0;

	TRY(parameters_open_query(service, request, &query));
	plan_span(query->plan, &first, &last);

	const struct selection *selection = query->selection;
	bool empty = first > last;
	g_autofree char *now = format_time(request_received_ns(request));
	g_autofree char *from = empty ? NULL : format_time(MAX(first, selection->from_ns));
	g_autofree char *to = empty ? NULL : format_time(MIN(last, selection->to_ns - 1) + 1);

	json_t *answer = json_pack("{ss ss? ss?}", "now", now, "from", from, "to", to);

	reply_warnings_add_expiry_json(query->plan->expiry, answer);
	reply_warnings_add_headers(request, query_warnings(query));
	request_reply_json(request, 200, answer);
	return NULL;
}
