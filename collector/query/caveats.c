#include "collector/query/caveats.h"

#include <inttypes.h>

#include "collector/export/quantity.h"
#include "collector/query/expiry.h"
#include "collector/query/omissions.h"
#include "shared/units.h"

enum {
	WARNING_HEADERS_MAX = 4,
	WARNING_HEADER_SIZE = 400,
	COMM_BYTES_MAX = 15,
	MANY_CUT_STACKS = 10,
	MANY_CUT_PERCENT = 10,
	MUCH_UNSAMPLED_PERCENT = 2,
	MUCH_UNSAMPLED_PERIODS = 4,
	ASSUMED_FREQUENCY = 99,
};

void loss_set_share(struct loss *loss, uint64_t delivered)
{
	double absent = (double)loss->lost_events + (double)loss->lost_samples +
			(double)loss->dropped_samples;

	loss->share = absent > 0 ? absent / (absent + (double)delivered) : 0;
}

static uint64_t unsampled_ns_of(const struct query *query, unsigned event)
{
	return query->tally->events[event].unsampled_ns +
	       plan_event_at(query->plan, event)->unsampled_ns;
}

struct loss query_loss(const struct query *query)
{
	struct event_tally total = query_total(query);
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
			loss.lost_records += query->tally->events[i].lost_records;
			loss.lost_sideband +=
				query->tally->events[i].lost_events + event->lost_events;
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

json_t *loss_json(const struct loss *loss)
{
	return json_pack(
		"{so so so so so so so so sf}", "lost_records", json_count(loss->lost_records),
		"lost_events", json_count(loss->lost_events), "lost_samples",
		json_count(loss->lost_samples), "throttles", json_count(loss->throttles),
		"dropped_samples", json_count(loss->dropped_samples), "missing_chunks",
		json_count(loss->missing_chunks), "lost_sideband", json_count(loss->lost_sideband),
		"unsampled_ns", json_count(loss->unsampled_ns), "share", loss->share);
}

double cut_stacks_share(const struct event_tally *tally)
{
	return tally->cut_stacks ? (double)tally->cut_stacks / (double)tally->taken.samples : 0;
}

/* Names both cures, since the hosts of one selection may record in either mode. */
static void warn_of_cut_stacks(const struct query *query, GPtrArray *warnings)
{
	struct event_tally total = query_total(query);
	double percent = 100 * cut_stacks_share(&total);

	if (query->read_stacks && total.cut_stacks >= MANY_CUT_STACKS &&
	    percent >= MANY_CUT_PERCENT)
		g_ptr_array_add(
			warnings,
			g_strdup_printf("%.0f%% of the stacks end early and lack callers: record "
					"with --call-graph dwarf, or dwarf,64K for deep stacks",
					percent));
}

/* Only a clock's periods are CPU time. For other events, the speed gives an estimate of it. */
static bool much_is_unsampled(const struct query *query, unsigned index)
{
	const struct plan_event *event = plan_event_at(query->plan, index);
	const struct event_tally *tally = &query->tally->events[index];
	bool is_clock = quantity_of_event(event->name) == QUANTITY_CPU_NS;
	double frequency = event->by_frequency ? (double)MAX(event->speed, 1) : ASSUMED_FREQUENCY;
	double period_ns =
		is_clock && !event->by_frequency ? (double)event->speed : NS_PER_SECOND / frequency;
	double sampled_ns = is_clock              ? (double)tally->considered_period
			    : event->by_frequency ? (double)tally->considered * period_ns
						  : 0;
	double unsampled_ns = (double)unsampled_ns_of(query, index);

	return unsampled_ns > MUCH_UNSAMPLED_PERIODS * period_ns &&
	       100 * unsampled_ns > MUCH_UNSAMPLED_PERCENT * (unsampled_ns + sampled_ns);
}

static void warn_of_unsampled_time(const struct query *query, GPtrArray *warnings)
{
	for (unsigned i = 0; i < query->plan->events->len; i++) {
		if (!query_has_event(query, i) || !much_is_unsampled(query, i))
			continue;
		g_ptr_array_add(
			warnings,
			g_strdup_printf("%.3f s of CPU time has no samples of '%s': for short "
					"tasks, set-user-id programs and time in the kernel, "
					"record cpu-clock as root or with CAP_BPF and "
					"CAP_PERFMON; for counters that take "
					"turns on the PMU, record fewer hardware events at once",
					(double)unsampled_ns_of(query, i) / NS_PER_SECOND,
					plan_event_at(query->plan, i)->unique_name));
	}
}

static bool wants_long_comm(const struct selection *selection)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];

		if (matcher->key == SAMPLE_KEY_COMM && matcher_wants_one_value(matcher) &&
		    strlen(matcher->value) > COMM_BYTES_MAX)
			return true;
	}
	return false;
}

static void warn_of_no_match(const struct query *query, GPtrArray *warnings)
{
	struct event_tally total = query_total(query);
	const char *advice = "labels/NAME/values lists what match can take";

	if (total.taken.samples || !total.considered)
		return;
	if (wants_long_comm(query->selection))
		advice = "the kernel cuts a command's name at 15 bytes";
	else if (query->selection->focus)
		advice = "focus is a regular expression, in which spaces and letter case count";
	g_ptr_array_add(warnings, g_strdup_printf("the filters take none of the %" PRIu64
						  " samples of these hosts and this time: %s",
						  total.considered, advice));
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* It comes first, as the headers hold only a few. */
static void warn_of_expiry(const struct query_plan *plan, GPtrArray *warnings)
{
	if (plan->expiry)
		g_ptr_array_insert(warnings, 0, g_strdup(plan->expiry));
}

GPtrArray *query_warnings(const struct query *query)
{
	GPtrArray *warnings = g_ptr_array_new_with_free_func(g_free);
	const GPtrArray *problems = places_problems(query->places);
	GHashTableIter damaged;
	void *name;
	void *reason;

	g_hash_table_iter_init(&damaged, query->damaged);
	while (g_hash_table_iter_next(&damaged, &name, &reason))
		g_ptr_array_add(warnings,
				g_strdup_printf("%s is damaged, and samples in it are left out: %s",
						(char *)name, (char *)reason));
	for (unsigned i = 0; i < problems->len; i++)
		g_ptr_array_add(warnings, g_strdup(g_ptr_array_index(problems, i)));
	omissions_describe(query->plan, query->event, warnings);
	warn_of_no_match(query, warnings);
	warn_of_cut_stacks(query, warnings);
	warn_of_unsampled_time(query, warnings);
	g_ptr_array_sort(warnings, compare_texts);
	warn_of_expiry(query->plan, warnings);
	return warnings;
}

static void add_list(json_t *answer, const char *key, void *const *texts, unsigned count)
{
	if (count == 0)
		return;

	json_t *list = json_array();
	for (unsigned i = 0; i < count; i++)
		json_array_append_new(list, json_text(texts[i]));
	json_object_set_new(answer, key, list);
}

void caveats_add_to_json(const struct query *query, json_t *answer)
{
	struct loss loss = query_loss(query);
	g_autoptr(GPtrArray) warnings = query_warnings(query);
	unsigned count = 0;
	g_autofree void **damaged = g_hash_table_get_keys_as_array(query->damaged, &count);

	qsort(damaged, count, sizeof(*damaged), compare_texts);
	json_object_set_new(answer, "loss", loss_json(&loss));
	add_list(answer, "warnings", warnings->pdata, warnings->len);
	add_list(answer, "damaged", damaged, count);
}

void warnings_add_to_headers(const GPtrArray *warnings, Request *request)
{
	for (unsigned i = 0; i < MIN(warnings->len, WARNING_HEADERS_MAX); i++) {
		g_autofree char *start =
			g_strndup(g_ptr_array_index(warnings, i), WARNING_HEADER_SIZE);
		g_autofree char *ascii = g_strescape(start, "\"");

		request_add_reply_header(request, "Perfleet-Warning", ascii);
	}
}

void caveats_add_to_headers(const struct query *query, Request *request)
{
	g_autoptr(GPtrArray) warnings = query_warnings(query);

	warnings_add_to_headers(warnings, request);
}

struct error *expiry_add_to_headers(Transaction *transaction, const struct selection *selection,
				    Request *request)
{
	g_autoptr(GPtrArray) warnings = g_ptr_array_new();
	g_autofree char *warning = NULL;

	TRY(expiry_describe(transaction, selection, &warning));
	if (warning)
		g_ptr_array_add(warnings, warning);
	warnings_add_to_headers(warnings, request);
	return NULL;
}

void caveats_of_plan_add_to_headers(const struct query_plan *plan, Request *request)
{
	g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);

	omissions_describe(plan, plan_selected_event(plan), warnings);
	warn_of_expiry(plan, warnings);
	warnings_add_to_headers(warnings, request);
}
