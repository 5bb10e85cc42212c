/* Handles GET stats: counts of records, samples and losses, and what each host's stacks lack. */
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/catalog/hosts.h"
#include "collector/query/results/unnamed_frames.h"
#include "collector/query/scope.h"
#include "shared/perf/record.h"

enum {
	FILES_SHOWN = 10
};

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
	g_autofree void **types = g_hash_table_get_keys_as_array(query->totals->records, &count);

	qsort(types, count, sizeof(*types), compare_types);
	for (unsigned i = 0; i < count; i++) {
		const uint64_t *total = g_hash_table_lookup(query->totals->records, types[i]);
		char name[RECORD_NAME_SIZE];

		json_object_set_new(records, record_type_name(GPOINTER_TO_UINT(types[i]), name),
				    json_count(*total));
	}
	return records;
}

static json_t *event_json(const struct plan_event *event, const struct event_totals *totals)
{
	return json_pack("{so so so so s{so} so so so so so so sf}", "name", json_text(event->name),
			 "unique_name", json_text(event->unique_name), "samples",
			 json_count(totals->taken.samples), "period",
			 json_count(totals->taken.period), "speed",
			 event->by_frequency ? "frequency" : "period", json_count(event->speed),
			 "lost_events", json_count(totals->lost_events + event->lost_events),
			 "lost_samples", json_count(totals->lost_samples + event->lost_samples),
			 "dropped_samples", json_count(event->dropped_samples), "throttles",
			 json_count(totals->throttles), "unsampled_ns",
			 json_count(totals->unsampled_ns + event->unsampled_ns), "cut_stacks",
			 json_count(totals->cut_stacks), "cut_share", cut_stacks_share(totals));
}

static void add_filters(const struct query_plan *plan, uint32_t event, json_t *object)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(json_t) filters = json_array();

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];

		for (uint32_t own = 0; own < stream->event_count; own++) {
			const char *filter = stream->events[own] == event
						     ? plan_stream_filter(stream, own)
						     : NULL;

			if (filter && g_hash_table_add(seen, (char *)filter))
				json_array_append_new(filters, json_text(filter));
		}
	}
	if (json_array_size(filters))
		json_object_set(object, "filters", filters);
}

static json_t *file_json(const struct location *location, uint64_t frames, json_t *stacks)
{
	g_autofree char *advice = stack_advice_for_unnamed(location->cause, stacks);

	return json_pack("{so ss? so ss so}", "dso", json_text(location->dso), "build_id",
			 *location->name ? location->name : NULL, "frames", json_count(frames),
			 "cause", unnamed_cause_name(location->cause), "advice", json_text(advice));
}

/* The counts from first up to, not including, end belong to one host. */
static json_t *host_json(const struct query *query, json_t *stacks_by_host,
			 const struct frame_count *first, const struct frame_count *end)
{
	const char *name = group_value(query->groups, first->key.host, 0);
	json_t *stacks = json_object_get(stacks_by_host, name);
	json_t *files = json_array();
	uint64_t frames = 0, unnamed = 0, file_count = 0;

	for (const struct frame_count *count = first; count < end; count++) {
		const struct location *location =
			location_at(query->symbolizer, count->key.location);

		frames += count->frames;
		if (location->cause == FRAME_IS_NAMED)
			continue;
		unnamed += count->frames;
		if (file_count++ < FILES_SHOWN)
			json_array_append_new(files, file_json(location, count->frames, stacks));
	}
	return json_pack("{so sO* so so sf so so}", "name", json_text(name), "stacks", stacks,
			 "frames", json_count(frames), "unnamed_frames", json_count(unnamed),
			 "unnamed_share", frames ? (double)unnamed / (double)frames : 0,
			 "unnamed_file_count", json_count(file_count), "unnamed_files", files);
}

static json_t *hosts_json(const struct query *query, json_t *stacks_by_host, const GArray *counts)
{
	json_t *hosts = json_array();
	const struct frame_count *all = (const struct frame_count *)(void *)counts->data;

	for (unsigned first = 0, end = 0; first < counts->len; first = end) {
		while (end < counts->len && all[end].key.host == all[first].key.host)
			end++;
		json_array_append_new(hosts,
				      host_json(query, stacks_by_host, all + first, all + end));
	}
	return hosts;
}

struct stacks_listing {
	const struct selection *selection;
	GHashTable *shared_hosts;
	json_t *by_host;
};

static struct error *add_stacks(void *context, const struct agent_summary *agent)
{
	const struct stacks_listing *listing = context;
	g_autoptr(json_t) status = json_loads(agent->host.status ?: "", 0, NULL);
	json_t *stacks = json_object_get(status, "stacks");

	if (json_is_object(stacks) &&
	    scope_has_whole_host(listing->selection, listing->shared_hosts, agent->host.name))
		json_object_set(listing->by_host, agent->host.name, stacks);
	return NULL;
}

/* How each agent says that it takes stacks, in its latest status. */
static struct error *list_stacks(Catalog *catalog, const struct selection *selection,
				 json_t *stacks_by_host)
{
	g_autoptr(GHashTable) shared_hosts = NULL;
	g_autoptr(Transaction) transaction = NULL;

	TRY(scope_find_shared_hosts(catalog, selection, &shared_hosts));
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return catalog_list_agents(
		transaction, add_stacks,
		&(struct stacks_listing){ selection, shared_hosts, stacks_by_host });
}

struct error *route_stats(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;
	g_autoptr(GArray) frame_counts = NULL;
	g_autoptr(json_t) stacks_by_host = json_object();
	bool with_names = false;
	uint64_t unknown_tails = 0;

	TRY(parameters_read_flag(request, "names", true, &with_names));
	TRY(parameters_open_query(service, request, &query));
	TRY(with_names ? unnamed_frames_count(query, &frame_counts)
		       : query_sum(query, &(struct query_options){ .all_events = true }));
	TRY(plan_count_unknown_tails(query->plan, &unknown_tails));
	if (with_names)
		TRY(list_stacks(service->catalog, query->selection, stacks_by_host));

	json_t *events = json_array();
	for (unsigned i = 0; i < query->plan->events->len; i++) {
		if (!query_has_event(query, i))
			continue;

		json_t *event =
			event_json(plan_event_at(query->plan, i), &query->totals->events[i]);
		add_filters(query->plan, i, event);
		json_array_append_new(events, event);
	}

	json_t *answer = json_pack("{so so so}", "records", records_json(query), "events", events,
				   "unknown_tails", json_count(unknown_tails));
	if (frame_counts)
		json_object_set_new(answer, "hosts",
				    hosts_json(query, stacks_by_host, frame_counts));
	reply_warnings_add_json(query, answer);
	request_reply_json(request, 200, answer);
	return NULL;
}
