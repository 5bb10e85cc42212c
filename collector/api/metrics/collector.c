#include "collector/api/metrics/collector.h"

#include "collector/api/metrics/exposition.h"
#include "collector/catalog/bursts.h"
#include "collector/catalog/rollups.h"
#include "collector/http/request_stats.h"
#include "collector/store/store.h"
#include "shared/own_usage.h"
#include "shared/units.h"

#define PREFIX "perfleet_collector_"
#define DURATION PREFIX "request_duration_seconds"

static void put_process(GString *out, const struct server_stats *server)
{
	metric_begin(out, PREFIX "info", "The collector's version.");
	metric_put(out, PREFIX "info", "version=\"" PERFLEET_VERSION "\"", 1);
	metric_put_single(out, "process_start_time_seconds", "When the collector started.",
			  (double)server->started_us / G_USEC_PER_SEC);
	metric_put_single(out, "process_cpu_seconds_total", "User and system CPU time.",
			  own_cpu_seconds());
	metric_put_single(out, "process_resident_memory_bytes", "Resident memory.",
			  (double)own_resident_bytes());
}

static void put_queue(GString *out, QueryQueue *queue)
{
	static const char *const lanes[LANE_COUNT] = {
		[LANE_SHORT] = "lane=\"short\"",
		[LANE_MEDIUM] = "lane=\"medium\"",
		[LANE_LONG] = "lane=\"long\"",
	};
	struct query_queue_stats stats = query_queue_stats(queue);
	unsigned waiting = 0;

	metric_begin(out, PREFIX "lane_running_queries", "Queries that run, by lane.");
	for (enum lane lane = 0; lane < LANE_COUNT; lane++)
		metric_put(out, PREFIX "lane_running_queries", lanes[lane], stats.running[lane]);
	metric_begin(out, PREFIX "lane_waiting_queries", "Queries that wait, by lane.");
	for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
		metric_put(out, PREFIX "lane_waiting_queries", lanes[lane], stats.waiting[lane]);
		waiting += stats.waiting[lane];
	}
	metric_put_single(out, PREFIX "waiting_queries", "Queries that wait for their turn.",
			  waiting);
	metric_put_single(out, PREFIX "query_wait_seconds_total",
			  "The time that queries have waited for their turn.",
			  (double)stats.waited_us / G_USEC_PER_SEC);
	metric_put_single(out, PREFIX "query_restarts_total",
			  "Times that a query made way for others, to start again later.",
			  (double)stats.restarts);
	metric_put_single(out, PREFIX "abandoned_queries_total",
			  "Queries whose client hung up before the answer began.",
			  (double)stats.cancellations);
}

static void put_decode_cache(GString *out, DecodeCache *cache)
{
	struct decode_cache_stats stats = decode_cache_stats(cache);

	metric_put_single(out, PREFIX "decode_cache_bytes",
			  "Decoded chunks and dictionaries that are kept for later queries.",
			  (double)stats.bytes);
	metric_put_single(out, PREFIX "decode_cache_hits_total",
			  "Chunks and dictionaries that a query found decoded.",
			  (double)stats.hits);
	metric_put_single(out, PREFIX "decode_cache_misses_total",
			  "Chunks and dictionaries that a query had to decode.",
			  (double)stats.misses);
}

static void put_load(GString *out, const struct server_stats *server, Store *store)
{
	const struct memory_pool *pool = store_query_memory(store);

	metric_put_single(out, PREFIX "connections", "Open connections.", server->connections);
	metric_put_single(out, PREFIX "connections_limit", "The most connections that are served.",
			  server->max_connections);
	metric_put_single(out, PREFIX "waiting_agents", "Agents that wait here for orders.",
			  server->long_polls);
	metric_put_single(out, PREFIX "query_memory_bytes", "Memory that queries hold.",
			  (double)pool->used);
	metric_put_single(out, PREFIX "query_memory_limit_bytes", "The most that queries may hold.",
			  (double)pool->size);
	metric_put_single(out, PREFIX "disk_spare_bytes",
			  "What the file system has free beyond the collector's reserve.",
			  (double)store_disk_spare_bytes(store));
}

/* Labels come from the route table alone, so no client can add a series. */
static char *route_labels(const struct route *route)
{
	return g_strdup_printf("method=\"%s\",route=\"%s\"", route ? route->method : "other",
			       route ? route->path : "other");
}

static GArray *sum_by_route(const GArray *entries)
{
	GArray *routes = g_array_new(false, false, sizeof(struct request_counts));
	struct request_counts *sum = NULL;

	for (unsigned i = 0; i < entries->len; i++) {
		const struct request_counts *counts =
			&g_array_index(entries, struct request_counts, i);

		if (!sum || sum->route != counts->route) {
			g_array_append_vals(routes, &(struct request_counts){ counts->route }, 1);
			sum = &g_array_index(routes, struct request_counts, routes->len - 1);
		}
		sum->requests += counts->requests;
		sum->received_bytes += counts->received_bytes;
		sum->total_us += counts->total_us;
		for (unsigned bound = 0; bound < DURATION_BOUNDS; bound++)
			sum->within[bound] += counts->within[bound];
	}
	return routes;
}

static void put_durations(GString *out, const struct request_counts *counts)
{
	g_autofree char *route = route_labels(counts->route);
	g_autoptr(GString) labels = g_string_new(NULL);

	for (unsigned i = 0; i < DURATION_BOUNDS; i++) {
		g_string_printf(labels, "%s,le=\"%g\"", route,
				(double)duration_bounds_us[i] / G_USEC_PER_SEC);
		metric_put(out, DURATION "_bucket", labels->str, (double)counts->within[i]);
	}
	g_string_printf(labels, "%s,le=\"+Inf\"", route);
	metric_put(out, DURATION "_bucket", labels->str, (double)counts->requests);
	metric_put(out, DURATION "_sum", route, (double)counts->total_us / G_USEC_PER_SEC);
	metric_put(out, DURATION "_count", route, (double)counts->requests);
}

static void put_requests(GString *out, const GArray *entries)
{
	g_autoptr(GArray) routes = sum_by_route(entries);

	metric_begin(out, PREFIX "requests_total", "Requests, by the status of their answer.");
	for (unsigned i = 0; i < entries->len; i++) {
		const struct request_counts *counts =
			&g_array_index(entries, struct request_counts, i);
		g_autofree char *route = route_labels(counts->route);
		g_autofree char *labels = g_strdup_printf("%s,code=\"%u\"", route, counts->status);

		metric_put(out, PREFIX "requests_total", labels, (double)counts->requests);
	}
	metric_begin(out, PREFIX "received_bytes_total", "Bytes in the bodies of requests.");
	for (unsigned i = 0; i < routes->len; i++) {
		const struct request_counts *counts =
			&g_array_index(routes, struct request_counts, i);
		g_autofree char *route = route_labels(counts->route);

		if (counts->route && !g_str_equal(counts->route->method, "GET"))
			metric_put(out, PREFIX "received_bytes_total", route,
				   (double)counts->received_bytes);
	}
	metric_begin_histogram(out, DURATION,
			       "From the end of a request to the start of its answer.");
	for (unsigned i = 0; i < routes->len; i++) {
		const struct request_counts *counts =
			&g_array_index(routes, struct request_counts, i);

		/* A long poll is meant to take long. */
		if (!counts->route || !counts->route->long_poll)
			put_durations(out, counts);
	}
}

static void put_object_store(GString *out, const struct objects_stats *counts)
{
	static const char *const kinds[OBJECT_REQUEST_KINDS] = {
		[OBJECT_GET] = "kind=\"get\"",
		[OBJECT_PUT] = "kind=\"put\"",
		[OBJECT_DELETE] = "kind=\"delete\"",
		[OBJECT_LIST] = "kind=\"list\"",
	};

	metric_put_single(out, PREFIX "s3_up", "0 while the object store counts as down.",
			  !counts->down);
	metric_begin(out, PREFIX "s3_requests_total", "Requests to the object store, retries too.");
	for (unsigned kind = 0; kind < OBJECT_REQUEST_KINDS; kind++)
		metric_put(out, PREFIX "s3_requests_total", kinds[kind],
			   (double)counts->requests[kind]);
	metric_put_single(out, PREFIX "s3_failures_total", "Those of them that failed.",
			  (double)counts->failures);
	metric_put_single(out, PREFIX "s3_sent_bytes_total", "Bytes of objects written.",
			  (double)counts->sent_bytes);
	metric_put_single(out, PREFIX "s3_received_bytes_total", "Bytes of objects fetched.",
			  (double)counts->received_bytes);
	metric_put_single(out, PREFIX "s3_credentials_failures_total",
			  "Failed attempts to get or renew temporary keys.",
			  (double)counts->renewal_failures);
	if (counts->keys_expire)
		metric_put_single(out, PREFIX "s3_credentials_remaining_seconds",
				  "Time until the temporary keys expire.",
				  (double)counts->keys_left_us / G_USEC_PER_SEC);
	metric_put_single(out, PREFIX "cache_bytes", "Disk space that cached objects take.",
			  (double)counts->cache_bytes);
	metric_put_single(out, PREFIX "cache_hits_total", "Reads that the cache served.",
			  (double)counts->cache_hits);
	metric_put_single(out, PREFIX "cache_misses_total", "Reads that needed the object store.",
			  (double)counts->cache_misses);
}

static struct error *put_bursts(GString *out, Transaction *transaction, int64_t now_ns)
{
	g_autoptr(GPtrArray) bursts = stored_bursts_new();
	unsigned standing = 0;

	TRY(catalog_list_active_bursts(transaction, now_ns, bursts));
	for (unsigned i = 0; i < bursts->len; i++)
		standing += ((StoredBurst *)bursts->pdata[i])->end_ns == BURST_NO_END;
	metric_begin(out, "perfleet_running_bursts", "Bursts that have not come to their end.");
	metric_put(out, "perfleet_running_bursts", "kind=\"timed\"", bursts->len - standing);
	metric_put(out, "perfleet_running_bursts", "kind=\"standing\"", standing);
	return NULL;
}

static struct error *put_stored(GString *out, Catalog *catalog)
{
	int64_t now_ns = catalog_now(catalog, NULL);
	g_autoptr(Transaction) transaction = NULL;
	struct object_totals totals = { 0 };
	int64_t unrolled_bytes = 0;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_get_object_totals(transaction, &totals));
	TRY(catalog_sum_unrolled_segments(transaction, &unrolled_bytes));
	metric_begin(out, "perfleet_stored_bytes", "The objects that the catalog lists.");
	metric_put(out, "perfleet_stored_bytes", "kind=\"packs\"", (double)totals.pack_bytes);
	metric_put(out, "perfleet_stored_bytes", "kind=\"segments\"", (double)totals.segment_bytes);
	metric_put(out, "perfleet_stored_bytes", "kind=\"sums\"", (double)totals.sums_bytes);
	metric_put(out, "perfleet_stored_bytes", "kind=\"rollups\"", (double)totals.rollup_bytes);
	metric_put(out, "perfleet_stored_bytes", "kind=\"symbols\"", (double)totals.symbol_bytes);
	metric_put_single(out, "perfleet_stored_samples", "The samples in packs and segments.",
			  (double)totals.samples);
	metric_put_single(out, "perfleet_summed_samples",
			  "The samples of which only sums are left.",
			  (double)totals.summed_samples);
	metric_put_single(out, "perfleet_damaged_objects",
			  "Packs and segments that compaction has found damaged.",
			  (double)totals.damaged_objects);

	int64_t lag_ns = MAX(0, now_ns - (totals.oldest_pack_ns ?: now_ns));
	metric_put_single(out, "perfleet_compaction_lag_seconds",
			  "The age of the oldest pack that waits for compaction.",
			  (double)lag_ns / NS_PER_SECOND);
	metric_put_single(out, "perfleet_rollup_backlog_bytes",
			  "The segments that rollup files lack.", (double)unrolled_bytes);
	return put_bursts(out, transaction, now_ns);
}

bool collector_metrics_put(struct service *service, const Request *request, GString *out)
{
	struct server_stats server = server_stats(request);
	g_autoptr(GArray) entries = server.entries;
	struct objects_stats objects = { 0 };

	put_process(out, &server);
	put_load(out, &server, service->store);
	put_queue(out, store_query_queue(service->store));
	put_decode_cache(out, store_query_memory(service->store)->cache);
	put_requests(out, entries);
	if (objects_get_stats(service->objects, &objects))
		put_object_store(out, &objects);

	g_autoptr(Error) err = put_stored(out, service->catalog);
	metric_put_single(out, PREFIX "catalog_up", "0 if the catalog could not be read.", !err);
	return !err;
}
