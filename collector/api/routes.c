#include "collector/api/routes.h"

#include "collector/api/alertmanager/notification.h"
#include "collector/api/clock.h"
#include "collector/api/handlers.h"
#include "collector/symbols/symbols.h"
#include "shared/bursts/orders.h"
#include "shared/chunk/chunk.h"
#include "shared/protocol.h"

#define API API_PREFIX
#define SELECTION "host... match... event from to focus idle min_period max_period "
#define BASE "base_host... base_match... base_event base_from base_to "

/* clang-format off */
static const struct route routes[] = {
	{ "GET", "/", route_page, ROUTE_PUBLIC },
	{ "GET", "/page.js", route_page_script, ROUTE_PUBLIC },
	{ "GET", "/page.css", route_page_style, ROUTE_PUBLIC },
	{ "GET", "/icon.svg", route_page_icon, ROUTE_PUBLIC },
	{ "GET", "/healthz", route_healthz, ROUTE_INSTANT },
	{ "GET", "/readyz", route_readyz, ROUTE_PUBLIC },
	{ "GET", API "openapi.json", route_openapi, ROUTE_PUBLIC },
	{ "GET", "/metrics", route_metrics, ROUTE_SCRAPE, "part host... match...", SCOPE_APPLIED },

	{ "PUT", API "streams/*/chunks/*", route_put_chunk, ROUTE_INGEST, .max_body = CHUNK_MAX_SIZE },
	{ "GET", API "streams/*", route_stream, ROUTE_INGEST },
	{ "GET", API "clock", route_clock, ROUTE_INGEST },
	{ "POST", API "symbols/*/offer", route_symbols_offer, ROUTE_INGEST },
	{ "POST", API "symbols/*/leases/*", route_lease_take, ROUTE_INGEST, "dwarf" },
	{ "DELETE", API "symbols/*/leases/*", route_lease_release, ROUTE_INGEST },
	{ "PUT", API "symbols/*", route_symbols_put, ROUTE_UPLOAD, .max_body = SYMBOL_FILE_MAX, .quota = &symbol_file_quota },
	{ "POST", API ORDERS_POLL_PATH, route_poll_orders, ROUTE_INGEST, .max_body = ORDERS_REQUEST_MAX_SIZE, .long_poll = true },
	{ "POST", API ORDERS_REPORT_PATH, route_report_orders, ROUTE_INGEST, .max_body = ORDERS_REQUEST_MAX_SIZE },

	{ "POST", API "bursts", route_order_burst, ROUTE_CONTROL, NULL, SCOPE_APPLIED },
	{ "DELETE", API "bursts/*", route_cancel_burst, ROUTE_CONTROL, NULL, SCOPE_APPLIED },
	{ "POST", API "alertmanager", route_alertmanager, ROUTE_CONTROL, "event... frequency period offcpu seconds label...", SCOPE_APPLIED, .max_body = NOTIFICATION_MAX_SIZE },
	{ "GET", API "bursts", route_bursts, ROUTE_QUERY, "host... match... from to limit", SCOPE_APPLIED, .other_roles = ROLE_CONTROL },
	{ "GET", API "bursts/*", route_burst, ROUTE_QUERY, NULL, SCOPE_APPLIED, .other_roles = ROLE_CONTROL },

	{ "DELETE", API "streams/*", route_delete_stream, ROUTE_ADMIN },
	{ "DELETE", API "hosts/**", route_delete_host, ROUTE_ADMIN },

	{ "GET", API "streams", route_streams, ROUTE_QUERY, SELECTION "limit cursor", SCOPE_APPLIED },
	{ "POST", API "compact", route_compact, ROUTE_QUERY },
	{ "GET", API "hosts", route_hosts, ROUTE_QUERY, SELECTION, SCOPE_APPLIED },
	{ "GET", API "stats", route_stats, ROUTE_QUERY, SELECTION "names", SCOPE_APPLIED },
	{ "GET", API "report", route_report, ROUTE_QUERY, SELECTION "by limit format inline interpreter leaf weight", SCOPE_APPLIED },
	{ "GET", API "diff", route_diff, ROUTE_QUERY, SELECTION BASE "by limit format inline interpreter leaf weight", SCOPE_APPLIED },
	{ "GET", API "labels", route_label_names, ROUTE_QUERY, SELECTION, SCOPE_APPLIED },
	{ "GET", API "labels/*/values", route_label_values, ROUTE_QUERY, SELECTION "limit", SCOPE_APPLIED },
	{ "GET", API "timeline", route_timeline, ROUTE_QUERY, SELECTION "step weight", SCOPE_APPLIED },
	{ "GET", API "timeline/hosts", route_host_timelines, ROUTE_QUERY, SELECTION "step weight", SCOPE_APPLIED },
	{ "GET", API "span", route_span, ROUTE_QUERY, SELECTION, SCOPE_APPLIED },
	{ "GET", API "tree", route_tree, ROUTE_QUERY, SELECTION "by direction root root_dso limit depth inline interpreter leaf weight", SCOPE_APPLIED },
	{ "GET", API "threads", route_threads, ROUTE_QUERY, SELECTION "limit step longest inline interpreter", SCOPE_APPLIED },
	{ "GET", API "histogram", route_histogram, ROUTE_QUERY, SELECTION "by limit format weight", SCOPE_APPLIED },
	{ "GET", API "export/folded", route_folded, ROUTE_QUERY, SELECTION "weight inline interpreter", SCOPE_APPLIED },
	{ "GET", API "export/pprof", route_pprof, ROUTE_QUERY, SELECTION "by inline interpreter weight", SCOPE_APPLIED },
	{ "GET", API "export/flamegraph.svg", route_flame_graph, ROUTE_QUERY, SELECTION "inline interpreter leaf weight", SCOPE_APPLIED },
	{ "GET", API "export/firefox.json", route_firefox, ROUTE_QUERY, SELECTION "inline interpreter weight", SCOPE_APPLIED },
	{ "GET", API "export/perf.data", route_perf_data, ROUTE_QUERY, SELECTION "tag mode stacks cgroups", SCOPE_APPLIED },
	{ "GET", API "export/symbols.tar", route_symbols_tar, ROUTE_QUERY, SELECTION "tag mode stacks cgroups dwarf", SCOPE_APPLIED },
	{ "GET", "/buildid/*/**", route_buildid, ROUTE_QUERY, .scoping = SCOPE_APPLIED },
	{ "POST", QUERIER_PREFIX "*", route_querier, ROUTE_QUERY, .scoping = SCOPE_APPLIED },

	{ 0 },
};
/* clang-format on */

static int64_t now_ns(struct service *service)
{
	return clock_latest_now(service->catalog);
}

const struct http_api collector_api = {
	.routes = routes,
	.now_ns = now_ns,
	.error_body = querier_error_body,
	.long_url_advice = "; select many hosts with * or a label",
};
