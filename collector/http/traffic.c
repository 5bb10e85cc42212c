#include "collector/http/traffic.h"

#include "collector/http/request_state.h"
#include "collector/http/server_state.h"

const int64_t duration_bounds_us[DURATION_BOUNDS] = { 10000,   50000,   100000,  250000,
						      1000000, 5000000, 30000000 };

struct traffic {
	GMutex lock;
	GArray *answers; /* struct answer_counts */
	int64_t started_us;
};

Traffic *traffic_new(void)
{
	Traffic *traffic = g_new0(Traffic, 1);
	g_mutex_init(&traffic->lock);
	traffic->answers = g_array_new(false, false, sizeof(struct answer_counts));
	traffic->started_us = g_get_real_time();
	return traffic;
}

void traffic_free(Traffic *traffic)
{
	g_array_unref(traffic->answers);
	g_mutex_clear(&traffic->lock);
	g_free(traffic);
}

static struct answer_counts *counts_for(GArray *answers, const Request *request)
{
	unsigned place = answers->len;
	for (unsigned i = 0; i < answers->len; i++) {
		struct answer_counts *counts = &g_array_index(answers, struct answer_counts, i);
		if (counts->route != request->route)
			continue;
		if (counts->status == request->status)
			return counts;
		place = i + 1;
	}
	g_array_insert_vals(answers, place,
			    &(struct answer_counts){ request->route, request->status }, 1);
	return &g_array_index(answers, struct answer_counts, place);
}

void traffic_count(Traffic *traffic, const Request *request)
{
	int64_t took_us = request->complete_us ? g_get_monotonic_time() - request->complete_us : 0;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&traffic->lock);
	struct answer_counts *counts = counts_for(traffic->answers, request);

	counts->requests++;
	counts->received_bytes += request->body_received;
	counts->total_us += took_us;
	for (unsigned i = 0; i < DURATION_BOUNDS; i++)
		counts->within[i] += took_us <= duration_bounds_us[i];
}

struct server_figures server_figures(const Request *request)
{
	HttpServer *server = request->server;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&server->traffic->lock);

	return (struct server_figures){
		.answers = g_array_copy(server->traffic->answers),
		.started_us = server->traffic->started_us,
		.connections = server->admitted_clients,
		.max_connections = server->options.max_connections,
		.waiting_queries = workers_backlog(server->workers, LANE_QUERY),
	};
}
