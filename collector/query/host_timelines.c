/* GET timeline/hosts: each host's sums and loss, and its timeline, all on the same steps. */
#include "collector/query/caveats.h"
#include "collector/query/json_list.h"
#include "collector/query/routes.h"
#include "collector/query/steps.h"
#include "shared/chunk/envelope.h"
#include "shared/units.h"

enum {
	POINTS_MAX = 1000000
};

struct host_row {
	const char *name;
	struct event_counts dropped; /* from tombstones */
	uint64_t missing_chunks;
};

typedef struct host_timelines {
	struct query *query;
	struct steps steps;
	GArray *hosts; /* struct host_row */
} HostTimelines;

static void host_timelines_free(void *data)
{
	struct host_timelines *timelines = data;

	g_hash_table_unref(timelines->steps.rows);
	g_array_unref(timelines->hosts);
	query_free(timelines->query);
	g_free(timelines);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostTimelines, host_timelines_free)

static struct error *list_hosts(struct host_timelines *timelines)
{
	const struct query_plan *plan = timelines->query->plan;

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);

		/* A plan also has the streams whose gaps or tombstones lie at another time. */
		if (!stream->event_count ||
		    g_hash_table_contains(timelines->steps.rows, stream->host))
			continue;
		g_hash_table_insert(timelines->steps.rows, stream->host,
				    GSIZE_TO_POINTER(timelines->hosts->len));
		g_array_append_vals(timelines->hosts, &(struct host_row){ stream->host }, 1);
	}

	size_t points = timelines->hosts->len * timelines->steps.count;
	if (points > POINTS_MAX)
		return error_new(
			ERROR_LIMIT,
			"the timelines of %u hosts would have %zu points, and the limit is %d: use a larger step, fewer hosts or less time",
			timelines->hosts->len, points, POINTS_MAX);
	return budget_charge(plan->budget, (int64_t)(points * sizeof(struct sum)));
}

static void add_absences(const struct query *query, const struct plan_stream *stream,
			 struct host_row *host)
{
	const GArray *dropped = stream->dropped;

	host->missing_chunks += stream->missing_chunks;
	for (uint32_t i = 0; i < MIN(dropped->len, stream->event_count); i++) {
		const struct event_counts *counts = &g_array_index(dropped, struct event_counts, i);

		if (!query_has_event(query, stream->events[i]))
			continue;
		host->dropped.samples += counts->samples;
		host->dropped.lost_events += counts->lost_events;
		host->dropped.lost_samples += counts->lost_samples;
		host->dropped.unsampled_ns += counts->unsampled_ns;
	}
}

static void count_absences(struct host_timelines *timelines)
{
	const struct query *query = timelines->query;

	for (unsigned i = 0; i < query->plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(query->plan->streams, i);
		void *row = NULL;

		if (g_hash_table_lookup_extended(timelines->steps.rows, stream->host, NULL, &row))
			add_absences(query, stream,
				     &g_array_index(timelines->hosts, struct host_row,
						    GPOINTER_TO_SIZE(row)));
	}
}

static json_t *host_loss_json(const struct host_row *host, const struct event_tally *tally)
{
	struct loss loss = {
		.lost_events = tally->lost_events + host->dropped.lost_events,
		.lost_samples = tally->lost_samples + host->dropped.lost_samples,
		.dropped_samples = host->dropped.samples,
		.unsampled_ns = tally->unsampled_ns + host->dropped.unsampled_ns,
		.throttles = tally->throttles,
		.missing_chunks = host->missing_chunks,
	};

	loss_set_share(&loss, tally->considered);

	json_t *object = loss_json(&loss);
	json_object_del(object, "lost_records");
	json_object_del(object, "lost_sideband");
	return object;
}

static void add_columns(json_t *object, const char *samples_key, const char *period_key,
			const struct sum *points, size_t count)
{
	json_t *samples = json_array();
	json_t *periods = json_array();

	for (size_t step = 0; step < count; step++) {
		json_array_append_new(samples, json_count(points[step].samples));
		json_array_append_new(periods, json_count(points[step].period));
	}
	json_object_set_new(object, samples_key, samples);
	json_object_set_new(object, period_key, periods);
}

static json_t *host_json(void *context, size_t row)
{
	const struct host_timelines *timelines = context;
	const struct host_row *host = &g_array_index(timelines->hosts, struct host_row, row);
	const struct tally *tally = timelines->query->tally;
	const struct event_tally *sums = &tally->rows[row];
	size_t count = timelines->steps.count;
	struct sum idling = tally_idling(tally, row * count, count);
	json_t *points = json_object();

	add_columns(points, "samples", "period", &tally->points[row * count], count);
	if (idling.samples)
		add_columns(points, "idle_samples", "idle_period", &tally->idle_points[row * count],
			    count);

	json_t *object =
		json_pack("{so so so so so so}", "name", json_text(host->name), "samples",
			  json_count(sums->taken.samples), "period", json_count(sums->taken.period),
			  "cut_stacks", json_count(sums->cut_stacks), "loss",
			  host_loss_json(host, sums), "points", points);
	idling_add_to_json(idling, object);
	return object;
}

struct error *route_host_timelines(struct service *service, Request *request)
{
	g_autoptr(HostTimelines) timelines = g_new0(struct host_timelines, 1);
	struct steps *steps = &timelines->steps;

	timelines->hosts = g_array_new(false, false, sizeof(struct host_row));
	steps->rows = g_hash_table_new(g_str_hash, g_str_equal);
	TRY(steps_read(request, steps));
	TRY(query_from_request(service, request, &timelines->query));
	TRY(steps_lay(timelines->query->plan, steps));
	TRY(list_hosts(timelines));
	TRY(query_sum(timelines->query, &(struct query_options){ .steps = steps }));
	count_absences(timelines);

	const char *event = query_event_name(timelines->query);
	g_autofree char *start = steps->count ? format_time(steps->start_ns) : NULL;
	struct json_list hosts = {
		.head = json_pack("{so ss? sI}", "event", event ? json_text(event) : json_null(),
				  "start", start, "step_ns", (json_int_t)steps->step_ns),
		.key = "hosts",
		.count = timelines->hosts->len,
		.item = host_json,
		.release = host_timelines_free,
	};
	caveats_add_to_json(timelines->query, hosts.head);
	hosts.context = g_steal_pointer(&timelines);
	json_list_reply(request, &hosts);
	return NULL;
}
