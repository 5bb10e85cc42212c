/* GET stats: how many records, samples and losses of each kind, and what has no name. */
#include "collector/query/caveats.h"
#include "collector/query/choice.h"
#include "collector/query/routes.h"
#include "collector/query/unnamed.h"
#include "shared/perf/record.h"

static int compare_types(const void *a, const void *b)
{
	unsigned first = GPOINTER_TO_UINT(*(void *const *)a);
	unsigned second = GPOINTER_TO_UINT(*(void *const *)b);

	return (first > second) - (first < second);
}

static json_t *records_json(const struct query *query)
{
	json_t *records = json_pack("{so}", "SAMPLE", json_count(query_total(query).taken.samples));
	unsigned count = 0;
	g_autofree void **types = g_hash_table_get_keys_as_array(query->tally->records, &count);

	qsort(types, count, sizeof(*types), compare_types);
	for (unsigned i = 0; i < count; i++) {
		const uint64_t *total = g_hash_table_lookup(query->tally->records, types[i]);
		char name[RECORD_NAME_SIZE];

		json_object_set_new(records, record_type_name(GPOINTER_TO_UINT(types[i]), name),
				    json_count(*total));
	}
	return records;
}

static json_t *event_json(const struct plan_event *event, const struct event_tally *tally)
{
	return json_pack(
		"{so so so so s{so} so so so so so so sf}", "name", json_text(event->name),
		"unique_name", json_text(event->unique_name), "samples",
		json_count(tally->taken.samples), "period", json_count(tally->taken.period),
		"speed", event->by_frequency ? "frequency" : "period", json_count(event->speed),
		"lost_events", json_count(tally->lost_events + event->lost_events), "lost_samples",
		json_count(tally->lost_samples + event->lost_samples), "dropped_samples",
		json_count(event->dropped_samples), "throttles", json_count(tally->throttles),
		"unsampled_ns", json_count(tally->unsampled_ns + event->unsampled_ns), "cut_stacks",
		json_count(tally->cut_stacks), "cut_share", cut_stacks_share(tally));
}

struct error *route_stats(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;
	json_t *hosts = NULL;
	bool with_names = false;

	TRY(request_flag(request, "names", true, &with_names));
	TRY(query_from_request(service, request, &query));
	TRY(with_names ? unnamed_sum(query, &hosts)
		       : query_sum(query, &(struct query_options){ .all_events = true }));

	json_t *events = json_array();
	for (unsigned i = 0; i < query->plan->events->len; i++) {
		if (query_has_event(query, i))
			json_array_append_new(events, event_json(plan_event_at(query->plan, i),
								 &query->tally->events[i]));
	}

	json_t *answer = json_pack("{so so so}", "records", records_json(query), "events", events,
				   "unknown_tails", json_count(query->plan->unknown_tails));
	if (hosts)
		json_object_set_new(answer, "hosts", hosts);
	caveats_add_to_json(query, answer);
	request_reply_json(request, 200, answer);
	return NULL;
}
