/* GET report */
#include "collector/query/caveats.h"
#include "collector/query/json_list.h"
#include "collector/query/report_request.h"
#include "collector/query/report_text.h"
#include "collector/query/routes.h"

static json_t *row_json(void *context, size_t index)
{
	const struct report *report = context;
	const struct report_row *row = report_row_at(report, index);
	json_t *object = json_object();

	for (unsigned key = 0; key < report->key_count; key++)
		json_object_set_new(
			object, report->keys[key],
			report_value_json(report->keys[key], report_value(report, row, key)));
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
	json_t *head =
		json_pack("{so so so so so}", "event", event ? json_text(event) : json_null(),
			  "samples", json_count(total.taken.samples), "period",
			  json_count(total.taken.period), "cut_stacks",
			  json_count(total.cut_stacks), "row_count", json_count(report->row_count));

	caveats_add_to_json(report->query, head);
	json_list_reply(request, &(struct json_list){ head, "rows", report->rows->len, row_json,
						      release_report, report });
}

struct error *route_report(struct service *service, Request *request)
{
	static void (*const replies[])(Request *, struct report *) = {
		[REPORT_JSON] = reply_json,
		[REPORT_TEXT] = report_reply_text,
		[REPORT_CSV] = report_reply_csv,
	};
	struct report_request asked;
	struct query *query = NULL;
	struct report *report = NULL;

	TRY(report_request_read(request, &asked));
	TRY(query_from_request(service, request, &query));
	TRY(report_make(query, asked.by, asked.limit, &report));
	replies[asked.format](request, report);
	return NULL;
}
