/* GET report */
#include "collector/query/caveats.h"
#include "collector/query/choice.h"
#include "collector/query/json_list.h"
#include "collector/query/report_text.h"
#include "collector/query/routes.h"
#include "shared/units.h"

static json_t *row_json(void *context, size_t index)
{
	const struct report *report = context;
	const struct report_row *row = report_row_at(report, index);
	json_t *object = json_object();

	for (unsigned key = 0; key < report->key_count; key++) {
		const char *value = report_value(report, row, key);

		json_object_set_new(object, report->keys[key],
				    report_key_is_number(report, key)
					    ? json_integer(g_ascii_strtoll(value, NULL, 10))
					    : json_text(value));
	}
	json_object_set_new(object, "samples", json_count(row->self.samples));
	json_object_set_new(object, "self", json_count(row->self.period));
	json_object_set_new(object, "total", json_count(row->total));
	return object;
}

static void release_report(void *report)
{
	report_free(report);
}

static void reply_json(Request *request, struct report *report)
{
	const char *event = query_event_name(report->query);
	struct event_tally total = query_total(report->query);
	json_t *head = json_pack("{so so so so}", "event", event ? json_text(event) : json_null(),
				 "samples", json_count(total.taken.samples), "period",
				 json_count(total.taken.period), "row_count",
				 json_count(report->row_count));

	caveats_add_to_json(report->query, head);
	json_list_reply(request, &(struct json_list){ head, "rows", report->rows->len, row_json,
						      release_report, report });
}

struct error *route_report(struct service *service, Request *request)
{
	static const char *const formats[] = { "json", "text", "csv", NULL };
	static void (*const replies[])(
		Request *, struct report *) = { reply_json, report_reply_text, report_reply_csv };
	const char *by = request_argument(request, "by");
	const char *limit_text = request_argument(request, "limit");
	struct query *query = NULL;
	struct report *report = NULL;
	unsigned format = 0;
	uint64_t limit = 100;

	TRY(request_choice(request, "format", formats, &format));
	if (limit_text && *limit_text)
		TRY(error_wrap(parse_count(limit_text, 0, INT64_MAX, &limit), "limit"));
	TRY(query_from_request(service, request, &query));
	TRY(report_make(query, by && *by ? by : "comm,dso,symbol", limit, &report));
	replies[format](request, report);
	return NULL;
}
