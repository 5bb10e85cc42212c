/* Lists a plan's streams, and the runs that it reads beside its rollup files. */
#include "collector/catalog/rollups.h"
#include "collector/query/planner_private.h"
#include "shared/lower_bound.h"

enum {
	TIME_SET_MEMORY = 64
};

static struct time_range selected_time(const struct selection *selection)
{
	return (struct time_range){ selection->from_ns, MAX(selection->to_ns, INT64_MIN + 1) - 1 };
}

static bool segment_is_before(const void *day, const void *segment)
{
	return ((const struct segment_day *)day)->object < *(const int64_t *)segment;
}

/* The selection's time without the hours in which rollup files have the segment. 0 is any. */
static TimeSet *times_of_segment(const Planner *work, int64_t segment)
{
	const struct query_plan *plan = work->plan;
	const GArray *unrolled = work->unrolled_days;
	unsigned next =
		lower_bound(unrolled, sizeof(struct segment_day), &segment, segment_is_before);
	g_autoptr(GArray) rolled_up = time_set_new();

	for (unsigned i = 0; i < plan->days->len; i++) {
		const struct plan_day *day = plan_day_at(plan, i);

		if (next < unrolled->len &&
		    g_array_index(unrolled, struct segment_day, next).object == segment &&
		    g_array_index(unrolled, struct segment_day, next).day == day->day) {
			next++;
			continue;
		}
		for (unsigned hour = 0; hour < HOURS_PER_DAY; hour++) {
			if (day->hours >> hour & 1)
				time_set_append(rolled_up,
						(struct time_range){
							hour_start_ns(day->day, hour),
							hour_start_ns(day->day, hour + 1) - 1 });
		}
	}
	return time_set_rest(rolled_up, selected_time(plan->selection));
}

static struct error *take_stream(void *context, const struct stream_summary *row)
{
	Planner *work = context;
	GStringChunk *texts = work->plan->texts;
	struct plan_stream *stream = NULL;

	TRY(planner_add_stream(work, row->name,
			       &(struct series){ row->host, row->labels, row->events }, &stream));
	if (!stream)
		return NULL;
	stream->id = row->id;
	stream->origin_ns = stream->last_origin_ns = row->origin_wall_ns;
	stream->has_gaps = row->missing_chunks > 0;
	stream->has_tombstones = row->dropped_chunks > 0;
	stream->tail_unknown = !row->has_ended;
	stream->expired_sequence = row->expired_sequence;
	stream->first_ns = row->expired_sequence < 0 ? row->start_ns : INT64_MIN;
	stream->last_ns = row->end_ns;
	stream->boot_id = g_string_chunk_insert(texts, row->boot_id);
	stream->target_text = *row->target ? g_string_chunk_insert(texts, row->target) : NULL;
	stream->start_perf_ns = row->origin_perf_ns;
	stream->end_perf_ns = row->end_perf_ns;
	g_hash_table_insert(work->streams, &stream->id, stream);
	return plan_charge(work->plan, strlen(row->boot_id) + strlen(row->target));
}

/* A run's waits may begin before it does, and a run after the selection adds only those. */
static void widen_span(const struct query_plan *plan, struct plan_stream *stream,
		       const struct plan_run *run)
{
	const struct selection *selection = plan->selection;
	int64_t waits_ns = MAX(plan_waits_start(plan, stream, run->start_ns), selection->from_ns);
	int64_t start_ns = waits_ns == INT64_MIN ? run->start_ns : MIN(waits_ns, run->start_ns);

	stream->start_ns = MIN(stream->start_ns, MIN(start_ns, selection->to_ns));
	stream->end_ns = MAX(stream->end_ns,
			     run->start_ns < selection->to_ns ? run->end_ns : selection->to_ns);
}

/* The run also answers for the days in which its host's labels change. */
static struct error *add_relabelled_days(struct query_plan *plan, struct plan_run *run)
{
	if (run->times == plan->times ||
	    !g_hash_table_contains(plan->label_changes, run->stream->host))
		return NULL;

	g_autoptr(GArray) days = plan_relabelled_days(plan, run->stream->host);
	if (!time_set_touches(days, run->start_ns, run->end_ns))
		return NULL;

	TimeSet *times = time_set_union(run->times, days);
	g_ptr_array_add(plan->run_times, times);
	run->times = times;
	return plan_charge(plan, TIME_SET_MEMORY + 2 * sizeof(struct time_range) * times->len);
}

static struct error *take_run(void *context, const struct run_address *row)
{
	Planner *work = context;
	struct plan_stream *stream = g_hash_table_lookup(work->streams, &row->stream);
	struct plan_object *object = NULL;

	if (!stream || (row->level == LEVEL_SUMS && work->plan->needs.single_samples))
		return NULL;
	TRY(planner_find_object(work, row->object, row->level, &object));
	if (!object->times) {
		object->times = object->is_pack || work->plan->days->len == 0
					? g_array_ref(work->plan->times)
					: times_of_segment(work, row->object_id);
	}

	struct plan_run run = {
		.stream = stream,
		.object = object,
		.times = row->is_apart ? work->plan->times : object->times,
		.first_sequence = row->first_sequence,
		.position = row->position,
		.size = row->size,
		.start_ns = row->start_ns,
		.end_ns = row->end_ns,
		.digest = row->digest,
	};
	TRY(add_relabelled_days(work->plan, &run));
	if (!time_set_touches(run.times, plan_waits_start(work->plan, stream, run.start_ns),
			      run.end_ns))
		return NULL;
	g_array_append_val(stream->runs, run);
	widen_span(work->plan, stream, &run);
	return plan_charge(work->plan, sizeof(run) * 3 / 2);
}

/* The hosts that the selection names, if it can take no others and checks no other labels. */
static GPtrArray *list_named_hosts(const struct selection *selection)
{
	GPtrArray *hosts = g_ptr_array_new();
	bool needs_all = selection->is_scoped; /* or the warnings would tell which hosts exist */

	for (unsigned i = 0; i < selection->hosts->len; i++) {
		needs_all |= strchr(selection->hosts->pdata[i], '*') != NULL;
		g_ptr_array_add(hosts, selection->hosts->pdata[i]);
	}
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);

		if (matcher->of_field ||
		    (matcher->key != SAMPLE_KEY_NONE && matcher->key != SAMPLE_KEY_LANGUAGE))
			continue;
		needs_all |= hosts->len || !matcher_wants_one_value(matcher) ||
			     sample_key_find(matcher->name, KEY_OF_STREAM) != SAMPLE_KEY_HOST;
		g_ptr_array_add(hosts, matcher->value);
	}
	return needs_all ? g_ptr_array_remove_range(hosts, 0, hosts->len) : hosts;
}

static int compare_ids(const void *first, const void *second)
{
	int64_t a = *(const int64_t *)first;
	int64_t b = *(const int64_t *)second;

	return (a > b) - (a < b);
}

static void sort_unique(GArray *ids)
{
	int64_t *all = (int64_t *)(void *)ids->data;
	unsigned kept = 0;

	g_array_sort(ids, compare_ids);
	for (unsigned i = 0; i < ids->len; i++) {
		if (kept == 0 || all[kept - 1] != all[i])
			all[kept++] = all[i];
	}
	g_array_set_size(ids, kept);
}

/* If the named hosts have nothing, the warnings need to know what the others have. */
static struct error *list_streams_in(Planner *work, const GPtrArray *hosts, struct time_range range,
				     GArray *ids)
{
	for (unsigned i = 0; i < hosts->len; i++)
		TRY(catalog_list_streams_of_host(work->transaction, hosts->pdata[i], range.start_ns,
						 range.end_ns + 1, ids));
	if (ids->len == 0)
		TRY(catalog_list_streams_with_runs(work->transaction, range.start_ns,
						   range.end_ns + 1, ids));
	sort_unique(ids);
	return NULL;
}

/* Appends each time in which a host's labels change to ranges, and its streams to by_range. */
static struct error *list_relabelled_streams(Planner *work, GArray *ranges, GPtrArray *by_range)
{
	GHashTableIter hosts;
	void *host;

	g_hash_table_iter_init(&hosts, work->plan->label_changes);
	while (g_hash_table_iter_next(&hosts, &host, NULL)) {
		g_autoptr(GArray) days = plan_relabelled_days(work->plan, host);

		g_array_append_vals(ranges, days->data, days->len);
		for (unsigned i = 0; i < days->len; i++) {
			GArray *ids = g_array_new(false, false, sizeof(int64_t));

			g_ptr_array_add(by_range, ids);
			TRY(catalog_list_streams_of_host(work->transaction, host,
							 time_set_at(days, i).start_ns,
							 time_set_at(days, i).end_ns + 1, ids));
		}
	}
	return NULL;
}

/* by_range has the ids of the streams that have runs in each range of the time. */
static struct error *list_streams(Planner *work, const GPtrArray *by_range)
{
	const struct selection *selection = work->plan->selection;
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));

	for (unsigned i = 0; i < by_range->len; i++) {
		const GArray *found = by_range->pdata[i];

		g_array_append_vals(ids, found->data, found->len);
	}
	for (unsigned i = 0; i < work->unrolled_runs->len; i++)
		g_array_append_val(
			ids, g_array_index(work->unrolled_runs, struct run_address, i).stream);
	for (unsigned i = 0; i < work->tombstone_spans->len; i++)
		g_array_append_val(
			ids, g_array_index(work->tombstone_spans, struct stream_span, i).stream);
	TRY(catalog_list_streams_with_gaps(work->transaction, ids));
	/* An import has no chunk for a time in which all its threads slept. */
	if (work->plan->needs.waits && selection_is_bounded(selection))
		TRY(catalog_list_waiting_streams_around(work->transaction, selection->from_ns,
							selection->to_ns, ids));
	sort_unique(ids);
	return catalog_list_streams(work->transaction, ids, take_stream, work);
}

static struct error *list_runs_in(Planner *work, struct time_range range, GArray *ids)
{
	int64_t *all = (int64_t *)(void *)ids->data;
	unsigned selected = 0;

	for (unsigned i = 0; i < ids->len; i++) {
		if (g_hash_table_contains(work->streams, &all[i]))
			all[selected++] = all[i];
	}
	return catalog_list_runs_of_streams(work->transaction, g_array_set_size(ids, selected),
					    range.start_ns, range.end_ns + 1, take_run, work);
}

static int compare_runs(const void *first, const void *second)
{
	const struct plan_run *a = first;
	const struct plan_run *b = second;

	if (a->end_ns != b->end_ns)
		return a->end_ns < b->end_ns ? -1 : 1;
	return (a->first_sequence > b->first_sequence) - (a->first_sequence < b->first_sequence);
}

/* A run that touches several ranges of the time has been listed for each. */
static void sort_runs(struct plan_stream *stream)
{
	struct plan_run *runs = (struct plan_run *)(void *)stream->runs->data;
	unsigned kept = 0;

	g_array_sort(stream->runs, compare_runs);
	for (unsigned i = 0; i < stream->runs->len; i++) {
		if (kept > 0 && runs[kept - 1].first_sequence == runs[i].first_sequence)
			continue;
		runs[kept] = runs[i];
		g_ptr_array_add(runs[kept].object->runs, &runs[kept]);
		kept++;
	}
	g_array_set_size(stream->runs, kept);
}

struct error *planner_list_runs(Planner *work)
{
	struct query_plan *plan = work->plan;
	g_autoptr(GArray) times = times_of_segment(work, 0);
	g_autoptr(GPtrArray) hosts = list_named_hosts(plan->selection);
	g_autoptr(GPtrArray) by_range =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);

	time_set_append(plan->times, selected_time(plan->selection));
	for (unsigned i = 0; i < times->len; i++) {
		g_ptr_array_add(by_range, g_array_new(false, false, sizeof(int64_t)));
		TRY(list_streams_in(work, hosts, time_set_at(times, i), by_range->pdata[i]));
	}
	TRY(list_relabelled_streams(work, times, by_range));
	TRY(list_streams(work, by_range));
	for (unsigned i = 0; i < times->len; i++)
		TRY(list_runs_in(work, time_set_at(times, i), by_range->pdata[i]));
	for (unsigned i = 0; i < work->unrolled_runs->len; i++)
		TRY(take_run(work, &g_array_index(work->unrolled_runs, struct run_address, i)));
	TRY(planner_list_later_waits(work, take_run));
	plan_sort_streams(plan);
	for (unsigned i = 0; i < plan->streams->len; i++)
		sort_runs(plan->streams->pdata[i]);
	return NULL;
}
