#include "collector/query/exec/query.h"

#include <inttypes.h>

#include "collector/query/exec/event_fields.h"
#include "collector/query/exec/scan.h"
#include "collector/query/exec/scope_scan.h"
#include "collector/query/exec/wakers.h"
#include "collector/query/label_keys.h"
#include "collector/query/overlap.h"
#include "collector/query/warnings.h"

static struct plan_needs needs_of(const struct filter *filter, const struct query_options *options)
{
	const char *event = filter->selection->event;

	return (struct plan_needs){
		/* Sums have one module in place of all that name a function alike. */
		.single_samples = options->blocks || filter_needs_samples(filter) ||
				  options->location_detail & LOCATION_MODULE,
		.runs = selection_uses(filter->selection, SAMPLE_KEY_STREAM_ID) ||
			groups_use(filter->groups, SAMPLE_KEY_STREAM_ID) ||
			options->location_detail &
				(LOCATION_FILE | LOCATION_LINE | LOCATION_FUNCTION),
		.waits = event ? event_has_waits(event)
			       : options->all_events || options->buckets ||
					 selection_bounds_periods(filter->selection),
		.steps = buckets_steps(options->buckets, filter->selection),
	};
}

struct query *query_new(struct selection *selection)
{
	struct query *query = g_new0(struct query, 1);

	query->selection = selection;
	query->field_warnings = g_ptr_array_new_with_free_func(g_free);
	query->damaged = damage_table_new();
	return query;
}

struct error *query_open(struct query_context context, struct selection *selection,
			 struct query **out)
{
	g_autoptr(Query) query = query_new(selection);
	g_autoptr(Groups) no_keys = groups_new(NULL, NULL);

	TRY(label_keys_settle(context.catalog, selection));

	struct filter filter = filter_make(selection, NULL, no_keys, ALL_EVENTS);
	struct plan_needs needs = needs_of(&filter, &(struct query_options){ 0 });
	TRY(scope_find_presence(context, selection, needs, query->damaged));
	TRY(query_plan_make_for(context, selection, needs, &query->plan));
	*out = g_steal_pointer(&query);
	return NULL;
}

static void forget_sums(struct query *query)
{
	g_clear_pointer(&query->totals, totals_free);
	if (!query->shared_groups)
		g_clear_pointer(&query->groups, groups_free);
	g_clear_pointer(&query->symbolizer, symbolizer_free);
}

void query_free(struct query *query)
{
	if (!query)
		return;
	forget_sums(query);
	g_hash_table_unref(query->damaged);
	g_ptr_array_unref(query->field_warnings);
	wakers_free(query->wakers);
	query_plan_free(query->plan);
	g_clear_pointer(&query->selection, selection_free);
	g_free(query);
}

/* Whether it groups by this key of waits, and not by a label of that name. */
static bool groups_waits_by(const struct query *query, const struct query_options *options,
			    enum sample_key key)
{
	const char *name = sample_keys[key].name;
	bool is_used = query->shared_groups ? groups_use(query->shared_groups, key)
					    : options->keys && g_strv_contains(options->keys, name);

	return is_used && !label_keys_include(query->plan, name);
}

static bool reads_stacks(const struct query *query, const struct query_options *options)
{
	return options->consumer || options->blocks ||
	       groups_waits_by(query, options, SAMPLE_KEY_WAIT) ||
	       selection_filters_stacks(query->selection);
}

static struct error *plan_again(struct query *query, struct plan_needs needs)
{
	forget_sums(query);
	TRY(scope_find_presence(query->plan->context, query->selection, needs, query->damaged));
	return query_plan_remake(query->plan, needs);
}

static struct error *add_pod_keys(struct query_plan *plan, const Groups *groups, bool *must_remake)
{
	const char *keys[GROUP_KEYS_MAX + 1] = { 0 };

	for (unsigned i = 0; groups_key_name(groups, i); i++)
		keys[i] = groups_key_name(groups, i);
	return plan_add_pod_keys(plan, keys, must_remake);
}

struct error *query_prepare(struct query *query, const struct query_options *options)
{
	g_autoptr(Groups) own = query->shared_groups ? NULL : groups_new(options->keys, NULL);
	struct filter filter =
		filter_make(query->selection, query->plan, own ?: query->shared_groups, ALL_EVENTS);
	struct plan_needs needs = needs_of(&filter, options);
	bool must_remake = false;

	needs.single_samples |= query->square_unit > 0;
	needs.waits |= query->may_choose_waits;
	query->read_stacks = reads_stacks(query, options);
	TRY(add_pod_keys(query->plan, filter.groups, &must_remake));
	if (must_remake || !plan_meets(query->plan, &needs)) {
		TRY(plan_again(query, needs));
		filter = filter_make(query->selection, query->plan, filter.groups, ALL_EVENTS);
	}
	query->plan->expiry->needs_samples = needs.single_samples;
	if (scan_has_cells(query, &filter, options->buckets))
		return NULL;
	needs.whole_days = true;
	return plan_again(query, needs);
}

struct error *query_lay_out(struct query *query, const char *const *keys, struct buckets *buckets)
{
	TRY(query_prepare(query, &(struct query_options){ .keys = keys, .buckets = buckets }));
	return buckets_lay_out(query->plan, buckets);
}

static struct error *sum_event(struct query *query, const struct query_options *options, int event)
{
	const struct query_plan *plan = query->plan;

	forget_sums(query);
	query->event = event;
	query->read_stacks = reads_stacks(query, options);
	query->totals = totals_new(plan->events->len, options->buckets);
	query->groups = query->shared_groups ?: groups_new(options->keys, plan->budget);
	query->symbolizer = symbolizer_new(query->plan->context.symbols, query->selection,
					   options->location_detail, plan->budget);

	struct filter filter = filter_make(query->selection, query->plan, query->groups, event);
	g_ptr_array_set_size(query->field_warnings, 0);
	TRY(event_fields_check(plan, &filter, query->field_warnings));
	if (event == NO_EVENT)
		return NULL;
	TRY(wakers_find(plan, &filter, &query->wakers));
	return scan_run(query, options, query->totals);
}

/* The next event that is not internal. If totals is given, the next that also has samples. */
static int next_event(const struct query_plan *plan, int after, const struct totals *totals)
{
	for (unsigned i = after + 1; i < plan->events->len; i++) {
		if (!plan_event_at(plan, i)->internal &&
		    (!totals || totals->events[i].taken.samples))
			return (int)i;
	}
	return NO_EVENT;
}

static struct error *prepare_to_sum(struct query *query, const struct query_options *options)
{
	TRY(query_prepare(query, options));
	return overlaps_resolve(query->plan,
				pin_table_objects(store_pins(query->plan->context.store)));
}

/* A query that asks about a field, and names no event, means one that has the field. */
static struct error *choose_by_fields(const struct query *query,
				      const struct query_options *options, int *event)
{
	g_autoptr(Groups) own = query->shared_groups ? NULL : groups_new(options->keys, NULL);
	struct filter filter =
		filter_make(query->selection, query->plan, own ?: query->shared_groups, *event);

	return options->all_events ? NULL : event_fields_choose_event(query->plan, &filter, event);
}

struct error *query_sum(struct query *query, const struct query_options *options)
{
	/* One that groups by a key of waits, and names no event, means waits. */
	bool means_waits = !query->selection->event && !options->all_events &&
			   (groups_waits_by(query, options, SAMPLE_KEY_WAIT) ||
			    groups_waits_by(query, options, SAMPLE_KEY_WAKER));

	query->may_choose_waits |= means_waits;
	TRY(prepare_to_sum(query, options));

	int event = query->plan->selected_event;
	if (means_waits && plan_waits_event(query->plan) != NO_EVENT)
		event = plan_waits_event(query->plan);
	TRY(choose_by_fields(query, options, &event));
	if (event != ALL_EVENTS || options->all_events)
		return sum_event(query, options, event);

	/* The first event nearly always has samples. If not, the consumer has seen none. */
	int first = next_event(query->plan, -1, NULL);
	if (first != NO_EVENT && !event_has_waits(plan_event_at(query->plan, first)->name)) {
		TRY(sum_event(query, options, first));
		if (query->totals->events[first].taken.samples ||
		    next_event(query->plan, first, NULL) == NO_EVENT)
			return NULL;
	}
	query->may_choose_waits = true;
	TRY(prepare_to_sum(query, options));
	first = next_event(query->plan, -1, NULL);
	TRY(sum_event(query, &(struct query_options){ 0 }, ALL_EVENTS));
	event = next_event(query->plan, -1, query->totals);
	return sum_event(query, options, event == NO_EVENT ? first : event);
}

struct error *query_scan_again(struct query *query, const struct query_options *options)
{
	g_autoptr(Totals) repeated = totals_new(query->plan->events->len, options->buckets);

	return scan_run(query, options, repeated);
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

enum quantity query_quantity(const struct query *query)
{
	const char *weight = query->selection->weight;

	if (!weight)
		return event_quantity(query_event_name(query));
	return strstr(weight, "bytes") || g_str_has_suffix(weight, "_size") ? QUANTITY_BYTES
									    : QUANTITY_EVENTS;
}

struct event_totals query_total(const struct query *query)
{
	struct event_totals total = { 0 };

	for (unsigned i = 0; i < query->plan->events->len; i++) {
		if (query_has_event(query, i))
			event_totals_add(&total, &query->totals->events[i]);
	}
	return total;
}

void loss_set_share(struct loss *loss, uint64_t delivered)
{
	double absent = (double)loss->lost_events + (double)loss->lost_samples +
			(double)loss->dropped_samples;

	loss->share = absent > 0 ? absent / (absent + (double)delivered) : 0;
}

static uint64_t unsampled_ns_of(const struct query *query, unsigned event)
{
	return query->totals->events[event].unsampled_ns +
	       plan_event_at(query->plan, event)->unsampled_ns;
}

struct loss query_loss(const struct query *query)
{
	struct event_totals total = query_total(query);
	struct loss loss = {
		.lost_records = total.lost_records,
		.lost_events = total.lost_events,
		.lost_samples = total.lost_samples,
		.throttles = total.throttles,
		.missing_chunks = query->plan->missing_chunks,
	};

	for (unsigned i = 0; i < query->plan->events->len; i++) {
		const struct plan_event *event = plan_event_at(query->plan, i);

		if (event->internal) {
			loss.lost_records += query->totals->events[i].lost_records;
			loss.lost_sideband +=
				query->totals->events[i].lost_events + event->lost_events;
		} else if (query_has_event(query, i)) {
			loss.lost_events += event->lost_events;
			loss.lost_samples += event->lost_samples;
			loss.dropped_samples += event->dropped_samples;
			loss.unsampled_ns = MAX(loss.unsampled_ns, unsampled_ns_of(query, i));
		}
	}
	loss_set_share(&loss, total.considered);
	return loss;
}

double cut_stacks_share(const struct event_totals *totals)
{
	return totals->cut_stacks ? (double)totals->cut_stacks / (double)totals->taken.samples : 0;
}

/* A field that the event lacks explains the other warnings, so it comes first. */
static void warn_of_fields(const struct query *query, GPtrArray *warnings)
{
	for (unsigned i = 0; i < query->field_warnings->len; i++)
		g_ptr_array_insert(warnings, (int)i, g_strdup(query->field_warnings->pdata[i]));
	if (query->totals->weightless)
		g_ptr_array_add(warnings,
				g_strdup_printf("%s is negative or absent in %" PRIu64
						" of the samples, which have the weight 0",
						query->selection->weight,
						query->totals->weightless));
}

GPtrArray *query_warnings(const struct query *query)
{
	const struct query_plan *plan = query->plan;

	if (!query->totals)
		return warnings_of_plan(plan);

	g_autofree struct scanned_event *events = g_new(struct scanned_event, plan->events->len);
	struct event_totals total = query_total(query);
	struct scan_summary scan = {
		.event = query->event,
		.considered_samples = total.considered,
		.selected_samples = total.taken.samples,
		.events = events,
		.hides_loss = query->totals->hides_loss,
		.damaged = query->damaged,
		.symbol_warnings = symbolizer_warnings(query->symbolizer),
	};

	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct event_totals *totals = &query->totals->events[i];

		if (query_has_event(query, i))
			events[scan.event_count++] =
				(struct scanned_event){ plan_event_at(plan, i), totals->considered,
							totals->considered_period,
							unsampled_ns_of(query, i) };
	}
	cut_counts_summarize(query->totals->cuts, scan.cuts);

	GPtrArray *warnings = warnings_of_scan(plan, &scan);
	warn_of_fields(query, warnings);
	plan_warn_of_pods(plan, warnings);
	return warnings;
}
