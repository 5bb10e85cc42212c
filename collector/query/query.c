#include "collector/query/query.h"

#include "collector/query/overlap.h"

struct error *query_open(struct service *service, struct selection *selection, struct query **out)
{
	g_autoptr(Query) query = g_new0(struct query, 1);

	query->service = service;
	query->selection = selection;
	query->damaged = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	TRY(query_plan_make(service, selection, &query->plan));
	*out = g_steal_pointer(&query);
	return NULL;
}

struct error *query_from_request(struct service *service, const Request *request,
				 struct query **query)
{
	struct selection *selection = NULL;

	TRY(selection_from_request(request, catalog_now(service->catalog, NULL), &selection));
	return query_open(service, selection, query);
}

static void forget_sums(struct query *query)
{
	g_clear_pointer(&query->tally, tally_free);
	g_clear_pointer(&query->groups, groups_free);
	g_clear_pointer(&query->places, places_free);
}

void query_free(struct query *query)
{
	if (!query)
		return;
	forget_sums(query);
	g_hash_table_unref(query->damaged);
	query_plan_free(query->plan);
	g_clear_pointer(&query->selection, selection_free);
	g_free(query);
}

static struct error *scan_into(struct query *query, const struct query_options *options,
			       struct tally *tally)
{
	struct sieve sieve = sieve_make(query->selection, query->groups, query->event);
	struct scan_options scan = {
		.scanner = { query->plan, &sieve, options->steps, options->consumer,
			     options->blocks, query->square_unit },
		.objects = pin_board_objects(store_pins(query->service->store)),
		.symbols = query->service->symbols,
		.places = query->read_stacks ? query->places : NULL,
	};
	TRY(scan_run(&scan, tally, query->damaged));
	return store_confirm_damage(query->service->store, query->damaged);
}

static struct error *sum_event(struct query *query, const struct query_options *options, int event)
{
	const struct query_plan *plan = query->plan;

	forget_sums(query);
	query->event = event;
	query->read_stacks = options->consumer || options->blocks || query->selection->focus;
	query->tally = tally_new(plan->events->len, options->steps);
	query->groups = groups_new(options->keys, plan->budget);
	query->places = places_new(query->service->symbols, query->selection, options->place_detail,
				   plan->budget);
	return event == NO_EVENT ? NULL : scan_into(query, options, query->tally);
}

/* The first of the users' events after the given one; with a tally, one that has samples. */
static int next_event(const struct query_plan *plan, int after, const struct tally *tally)
{
	for (unsigned i = after + 1; i < plan->events->len; i++) {
		if (!plan_event_at(plan, i)->internal && (!tally || tally->events[i].taken.samples))
			return (int)i;
	}
	return NO_EVENT;
}

struct error *query_sum(struct query *query, const struct query_options *options)
{
	int event = plan_selected_event(query->plan);

	TRY(overlaps_resolve(query->plan, pin_board_objects(store_pins(query->service->store))));
	if (event != ALL_EVENTS || options->all_events)
		return sum_event(query, options, event);

	/* The first event nearly always has samples. If not, the consumer has seen none. */
	int first = next_event(query->plan, -1, NULL);
	TRY(sum_event(query, options, first));
	if (first == NO_EVENT || query->tally->events[first].taken.samples ||
	    next_event(query->plan, first, NULL) == NO_EVENT)
		return NULL;

	TRY(sum_event(query, &(struct query_options){ 0 }, ALL_EVENTS));
	event = next_event(query->plan, first, query->tally);
	return sum_event(query, options, event == NO_EVENT ? first : event);
}

struct error *query_scan_again(struct query *query, const struct query_options *options)
{
	g_autoptr(Tally) repeated = tally_new(query->plan->events->len, options->steps);

	return scan_into(query, options, repeated);
}

bool query_has_event(const struct query *query, unsigned index)
{
	return query->event == ALL_EVENTS ? !plan_event_at(query->plan, index)->internal
					  : query->event == (int)index;
}

const char *query_event_name(const struct query *query)
{
	return query->event >= 0 ? plan_event_at(query->plan, query->event)->unique_name
				 : query->selection->event;
}

struct event_tally query_total(const struct query *query)
{
	struct event_tally total = { 0 };

	for (unsigned i = 0; i < query->plan->events->len; i++) {
		if (query_has_event(query, i))
			event_tally_add(&total, &query->tally->events[i]);
	}
	return total;
}
