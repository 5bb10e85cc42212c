/* Handles GET report, which answers in JSON, in CSV, or in text that reads like perf report. */
#include "collector/query/results/report.h"

#include <inttypes.h>

#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/api/table.h"
#include "collector/query/results/summary.h"

static const char *value_of(const void *report, size_t row, unsigned key)
{
	return report_value(report, report_row_at(report, row), key);
}

/* As in perf, a symbol is marked as the kernel's or the user's. Only its DSO tells which. */
static const char *prefix_of(const void *source, size_t row, unsigned key)
{
	const struct report *report = source;

	if (!(report->location_detail & LOCATION_DSO) ||
	    report->key_details[key] != LOCATION_SYMBOL)
		return "";
	return location_at(report->query->symbolizer, report_row_at(report, row)->location)
			       ->in_kernel
		       ? "[k] "
		       : "[.] ";
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void add_text_figures(const void *source, size_t index, GString *text)
{
	const struct report *report = source;
	const struct report_row *row = report_row_at(report, index);
	uint64_t period = query_total(report->query).taken.period;

	g_string_append_printf(text, "  %7.2f%%  %7.2f%%  %12" PRIu64,
			       percent(row->self.period, period), percent(row->total, period),
			       row->self.samples);
}

static void add_csv_figures(const void *report, size_t index, GString *text)
{
	const struct report_row *row = report_row_at(report, index);

	g_string_append_printf(text, "%" PRIu64 ",%" PRIu64 ",%" PRIu64, row->self.samples,
			       row->self.period, row->total);
}

static void add_json_figures(const void *report, size_t index, json_t *object)
{
	const struct report_row *row = report_row_at(report, index);

	json_object_set_new(object, "samples", json_count(row->self.samples));
	json_object_set_new(object, "self", json_count(row->self.period));
	json_object_set_new(object, "total", json_count(row->total));
}

static json_t *head_json(const struct report *report)
{
	const char *event = query_event_name(report->query);
	struct event_totals total = query_total(report->query);
	json_t *head =
		json_pack("{so so so so so}", "event", event ? json_text(event) : json_null(),
			  "samples", json_count(total.taken.samples), "period",
			  json_count(total.taken.period), "cut_stacks",
			  json_count(total.cut_stacks), "row_count", json_count(report->row_count));

	reply_warnings_add_json(report->query, head);
	return head;
}

static void hint_at_idle_waits(GString *text, const struct query *query)
{
	struct event_totals total = query_total(query);

	if (total.idle_waits_period > total.taken.period / 2)
		g_string_append_printf(text,
				       "# Idle: %.1f%% of this is threads that wait for work; "
				       "--no-idle, or idle=0 in the API, leaves that out\n",
				       percent(total.idle_waits_period, total.taken.period));
}

/* Takes report. */
static void reply(Request *request, struct report *report, enum table_format format)
{
	struct table table = {
		.keys = report->keys,
		.row_count = report->rows->len,
		.value = value_of,
		.prefix = prefix_of,
		.add_json_figures = add_json_figures,
		.add_text_figures = add_text_figures,
		.add_csv_figures = add_csv_figures,
		.source = report,
		.free_source = (GDestroyNotify)report_free,
	};

	if (format == TABLE_JSON) {
		table_reply_json(request, &table, head_json(report));
	} else if (format == TABLE_TEXT) {
		g_autoptr(GString) head = g_string_new(NULL);

		summary_append(head, report->query);
		hint_at_idle_waits(head, report->query);
		table_reply_text(request, &table, head->str, "Overhead  Children       Samples",
				 "........  ........  ............");
	} else {
		reply_warnings_add_headers(request, query_warnings(report->query));
		table_reply_csv(request, &table, "samples,self,total");
	}
}

struct error *route_report(struct service *service, Request *request)
{
	struct table_parameters parameters;
	struct query *query = NULL;
	struct report *report = NULL;

	TRY(table_read_parameters(request, &parameters));
	TRY(parameters_open_query(service, request, &query));
	TRY(report_make(query, parameters.by, parameters.limit, &report));
	reply(request, report, parameters.format);
	return NULL;
}
