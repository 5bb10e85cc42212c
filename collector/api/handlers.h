/*
 * Declares the handler of every route. A new route is a handler, a line of the table in routes.c,
 * and its description in openapi.json.
 */
#pragma once

#include "collector/api/service.h"
#include "collector/http/route.h"

/* The web page's files. */
route_handler route_page, route_page_script, route_page_style, route_page_icon;

/* The collector itself. */
route_handler route_healthz, route_readyz, route_openapi, route_metrics, route_compact;

/* The routes that agents call. */
route_handler route_put_chunk, route_stream, route_clock, route_poll_orders, route_report_orders;
route_handler route_symbols_offer, route_symbols_put, route_lease_take, route_lease_release;

/* Reserves disk space for the body of route_symbols_put. */
extern const struct body_quota symbol_file_quota;

/* Listing and removing data. */
route_handler route_streams, route_delete_stream, route_delete_host;

/* Bursts. */
route_handler route_order_burst, route_cancel_burst, route_bursts, route_burst, route_alertmanager;

/* Queries. */
route_handler route_hosts, route_stats, route_label_names, route_label_values;
route_handler route_timeline, route_host_timelines, route_span;
route_handler route_report, route_diff, route_tree, route_threads, route_histogram;

/* Exports. */
route_handler route_folded, route_pprof, route_flame_graph, route_firefox;
route_handler route_perf_data, route_symbols_tar;

/* Other programs' protocols: debuginfod, and the querier that Grafana calls. */
route_handler route_buildid, route_querier;

#define QUERIER_PREFIX "/querier.v1.QuerierService/"

/* An error's body in the Connect protocol, or NULL if path is not under QUERIER_PREFIX. */
json_t *querier_error_body(const char *path, unsigned status, const char *message);
