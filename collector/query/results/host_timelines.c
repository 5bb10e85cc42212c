#include "collector/query/results/host_timelines.h"

enum {
	POINTS_MAX = 1000000
};

void host_timelines_free(HostTimelines *timelines)
{
	g_hash_table_unref(timelines->buckets.rows);
	g_array_unref(timelines->hosts);
	query_free(timelines->query);
	g_free(timelines);
}

static struct error *list_hosts(struct host_timelines *timelines)
{
	const struct query_plan *plan = timelines->query->plan;

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);

		/* A plan also has the streams whose gaps or tombstones lie at another time. */
		if (!stream->event_count ||
		    g_hash_table_contains(timelines->buckets.rows, stream->host))
			continue;
		g_hash_table_insert(timelines->buckets.rows, stream->host,
				    GSIZE_TO_POINTER(timelines->hosts->len));
		g_array_append_vals(timelines->hosts, &(struct host_row){ stream->host }, 1);
	}

	size_t points = timelines->hosts->len * timelines->buckets.count;
	if (points > POINTS_MAX)
		return error_new(
			ERROR_LIMIT,
			"the timelines of %u hosts would have %zu points, and the limit is %d: use a larger step, fewer hosts or less time",
			timelines->hosts->len, points, POINTS_MAX);
	return budget_charge(plan->budget, (int64_t)(points * sizeof(struct sum)));
}

static void add_gaps(const struct query *query, const struct plan_stream *stream,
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

static void count_gaps(struct host_timelines *timelines)
{
	const struct query *query = timelines->query;

	for (unsigned i = 0; i < query->plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(query->plan->streams, i);
		void *row = NULL;

		if (g_hash_table_lookup_extended(timelines->buckets.rows, stream->host, NULL, &row))
			add_gaps(query, stream,
				 &g_array_index(timelines->hosts, struct host_row,
						GPOINTER_TO_SIZE(row)));
	}
}

struct error *host_timelines_make(struct query *query, int64_t step_ns, HostTimelines **timelines)
{
	g_autoptr(HostTimelines) made = g_new(HostTimelines, 1);

	*made = (HostTimelines){
		.query = query,
		.buckets = { .step_ns = step_ns,
			     .rows = g_hash_table_new(g_str_hash, g_str_equal) },
		.hosts = g_array_new(false, false, sizeof(struct host_row)),
	};
	TRY(query_lay_out(query, NULL, &made->buckets));
	TRY(list_hosts(made));
	TRY(query_sum(query, &(struct query_options){ .buckets = &made->buckets }));
	count_gaps(made);
	*timelines = g_steal_pointer(&made);
	return NULL;
}

struct loss host_timelines_loss(const HostTimelines *timelines, size_t row)
{
	const struct host_row *host = &g_array_index(timelines->hosts, struct host_row, row);
	const struct event_totals *totals = &timelines->query->totals->rows[row];
	struct loss loss = {
		.lost_events = totals->lost_events + host->dropped.lost_events,
		.lost_samples = totals->lost_samples + host->dropped.lost_samples,
		.dropped_samples = host->dropped.samples,
		.unsampled_ns = totals->unsampled_ns + host->dropped.unsampled_ns,
		.throttles = totals->throttles,
		.missing_chunks = host->missing_chunks,
	};

	loss_set_share(&loss, totals->considered);
	return loss;
}
