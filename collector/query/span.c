/* GET span: when a selection has data, and what time it is. It reads the catalog alone. */
#include "collector/query/caveats.h"
#include "collector/query/routes.h"
#include "collector/query/steps.h"
#include "shared/units.h"

struct error *route_span(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;
	int64_t first = 0;
	int64_t last = 0;

	TRY(query_from_request(service, request, &query));
	plan_span(query->plan, &first, &last);

	const struct selection *selection = query->selection;
	bool empty = first > last;
	g_autofree char *now = format_time(request_received_ns(request));
	g_autofree char *from = empty ? NULL : format_time(MAX(first, selection->from_ns));
	g_autofree char *to = empty ? NULL : format_time(MIN(last, selection->to_ns - 1) + 1);

	json_t *answer = json_pack("{ss ss? ss?}", "now", now, "from", from, "to", to);

	if (query->plan->expiry)
		json_object_set_new(answer, "warnings",
				    json_pack("[o]", json_text(query->plan->expiry)));
	caveats_of_plan_add_to_headers(query->plan, request);
	request_reply_json(request, 200, answer);
	return NULL;
}
