#include "collector/http/request_stats.h"

#include "collector/http/request_private.h"
#include "collector/http/server_private.h"

const int64_t duration_bounds_us[DURATION_BOUNDS] = { 10000,   50000,   100000,  250000,
						      1000000, 5000000, 30000000 };

struct request_stats {
	GMutex lock;
	GArray *entries; /* struct request_counts */
	int64_t started_us;
};

RequestStats *request_stats_new(void)
{
	RequestStats *stats = g_new0(RequestStats, 1);
	g_mutex_init(&stats->lock);
	stats->entries = g_array_new(false, false, sizeof(struct request_counts));
	stats->started_us = g_get_real_time();
	return stats;
}

void request_stats_free(RequestStats *stats)
{
	g_array_unref(stats->entries);
	g_mutex_clear(&stats->lock);
	g_free(stats);
}

static struct request_counts *counts_for(GArray *entries, const Request *request)
{
	unsigned position = entries->len;
	for (unsigned i = 0; i < entries->len; i++) {
		struct request_counts *counts = &g_array_index(entries, struct request_counts, i);
		if (counts->route != request->route)
			continue;
		if (counts->status == request->status)
			return counts;
		position = i + 1;
	}
	g_array_insert_vals(entries, position,
			    &(struct request_counts){ request->route, request->status }, 1);
	return &g_array_index(entries, struct request_counts, position);
}

void request_stats_count(RequestStats *stats, const Request *request)
{
	int64_t took_us = request->complete_us ? g_get_monotonic_time() - request->complete_us : 0;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&stats->lock);
	struct request_counts *counts = counts_for(stats->entries, request);

	counts->requests++;
	counts->received_bytes += request->body_received;
	counts->total_us += took_us;
	for (unsigned i = 0; i < DURATION_BOUNDS; i++)
		counts->within[i] += took_us <= duration_bounds_us[i];
}

struct server_stats server_stats(const Request *request)
{
	HttpServer *server = request->server;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&server->stats->lock);

	return (struct server_stats){
		.entries = g_array_copy(server->stats->entries),
		.started_us = server->stats->started_us,
		.connections = server->connections.ordinary,
		.max_connections = server->connections.max,
		.long_polls = long_polls_count(server->long_polls),
	};
}
