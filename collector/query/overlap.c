#include "collector/query/overlap.h"

#include "collector/query/overlap_private.h"
#include "collector/query/target_order.h"
#include "shared/units.h"

/* Streams of one boot share the perf clock, but each is placed in fleet time by itself. */
#define FLEET_TIME_SLACK_NS (60 * NS_PER_SECOND)

void overlap_free(Overlap *overlap)
{
	if (!overlap)
		return;
	g_ptr_array_unref(overlap->containers);
	g_ptr_array_unref(overlap->rivals);
	coverage_free(overlap->coverage);
	g_ptr_array_unref(overlap->peers);
	g_free(overlap);
}

static struct overlap *overlap_of(const struct query_plan *plan, struct plan_stream *stream)
{
	if (!stream->overlap) {
		stream->overlap = g_new(struct overlap, 1);
		*stream->overlap = (struct overlap){
			.stream = stream,
			.plan = plan,
			.peers = g_ptr_array_new(),
			.coverage = coverage_new(stream),
			.rivals = g_ptr_array_new_with_free_func(g_free),
			.containers = g_ptr_array_new(),
		};
	}
	return stream->overlap;
}

/* The index in other of the stream's event, or -1 if other lacks it or the query does not ask. */
static int find_shared_event(const struct query_plan *plan, const struct plan_stream *stream,
			     uint32_t event, const struct plan_stream *other)
{
	uint32_t shared = stream->events[event];

	if (plan_event_at(plan, shared)->internal ||
	    (plan->selected_event != ALL_EVENTS && plan->selected_event != (int)shared))
		return -1;
	for (uint32_t i = 0; i < other->event_count; i++) {
		if (other->events[i] == shared)
			return (int)i;
	}
	return -1;
}

static struct error *consider_pair(struct query_plan *plan, struct plan_stream *a,
				   struct plan_stream *b)
{
	bool a_knows_b = target_recognises(&a->target, &b->target);
	bool b_knows_a = target_recognises(&b->target, &a->target);
	bool shares_event = false;

	if ((!a_knows_b && !b_knows_a) || targets_are_disjoint(&a->target, &b->target))
		return NULL;
	for (uint32_t i = 0; i < a->event_count && !shares_event; i++)
		shares_event = find_shared_event(plan, a, i, b) >= 0;
	if (!shares_event)
		return NULL;
	g_ptr_array_add(overlap_of(plan, a)->peers, overlap_of(plan, b));
	g_ptr_array_add(b->overlap->peers, a->overlap);
	a->overlap->demoted |= !a_knows_b;
	b->overlap->demoted |= !b_knows_a;
	return budget_charge(plan->budget, 4 * sizeof(void *));
}

static int compare_boots(const struct plan_stream *a, const struct plan_stream *b)
{
	return strcmp(a->host, b->host) ?: strcmp(a->boot_id, b->boot_id);
}

static int compare_starts(const void *first, const void *second)
{
	const struct plan_stream *a = *(struct plan_stream *const *)first;
	const struct plan_stream *b = *(struct plan_stream *const *)second;

	return compare_boots(a, b)
		       ?: (a->start_perf_ns > b->start_perf_ns) -
				  (a->start_perf_ns < b->start_perf_ns);
}

struct error *overlaps_find(struct query_plan *plan)
{
	g_autoptr(GPtrArray) live = g_ptr_array_new();

	for (unsigned i = 0; i < plan->streams->len; i++) {
		struct plan_stream *stream = plan->streams->pdata[i];

		if (*stream->boot_id && stream->event_count)
			g_ptr_array_add(live, stream);
	}
	g_ptr_array_sort(live, compare_starts);
	for (unsigned i = 0; i < live->len; i++) {
		struct plan_stream *stream = live->pdata[i];

		for (unsigned j = i + 1; j < live->len; j++) {
			struct plan_stream *later = live->pdata[j];

			if (compare_boots(stream, later) ||
			    later->start_perf_ns >= stream->end_perf_ns)
				break;
			TRY(consider_pair(plan, stream, later));
		}
	}
	return NULL;
}

/* Marks the runs that lie near the peer's chunks. */
static void want_runs_near(const GArray *runs, const struct plan_stream *peer, bool *wanted)
{
	const struct plan_run *all = &g_array_index(runs, struct plan_run, 0);
	__int128 start_ns = (__int128)peer->start_ns - FLEET_TIME_SLACK_NS;
	__int128 end_ns = (__int128)peer->end_ns + FLEET_TIME_SLACK_NS;
	unsigned at = 0;

	for (unsigned high = runs->len; at < high;) {
		unsigned middle = at + (high - at) / 2;

		if (all[middle].end_ns < start_ns)
			at = middle + 1;
		else
			high = middle;
	}
	for (; at < runs->len && all[at].start_ns <= end_ns; at++)
		wanted[at] = true;
}

static struct error *read_coverage(struct overlap *overlap, Objects *objects)
{
	const GArray *runs = overlap->stream->runs;
	if (!runs->len)
		return NULL;

	g_autofree bool *wanted = g_new0(bool, runs->len);
	for (unsigned i = 0; i < overlap->peers->len; i++) {
		const struct plan_stream *peer =
			((struct overlap *)overlap->peers->pdata[i])->stream;

		/* Its tombstones may lie anywhere. */
		if (peer->tombstones && peer->tombstones->len) {
			memset(wanted, true, runs->len);
			break;
		}
		want_runs_near(runs, peer, wanted);
	}
	return coverage_read(overlap->coverage, overlap->plan, objects, wanted);
}

/* Samples for each second of a clock. Any other event's speeds are in the same order by it. */
static double rate_of(const struct plan_stream *stream, uint32_t event)
{
	json_t *described = json_array_get(stream->described_events, event);
	json_t *frequency = json_object_get(described, "frequency");

	return frequency ? json_number_value(frequency)
			 : NS_PER_SECOND /
				   MAX(json_number_value(json_object_get(described, "period")), 1);
}

/* A total order, so that one stream is left for every task and time. */
static bool outranks(const struct overlap *a, uint32_t a_event, const struct overlap *b,
		     uint32_t b_event)
{
	int by_target =
		target_compare(&a->stream->target, a->demoted, &b->stream->target, b->demoted);
	double a_rate = rate_of(a->stream, a_event);
	double b_rate = rate_of(b->stream, b_event);

	if (by_target)
		return by_target > 0;
	if (a_rate != b_rate)
		return a_rate > b_rate;
	if (a->stream->start_perf_ns != b->stream->start_perf_ns)
		return a->stream->start_perf_ns < b->stream->start_perf_ns;
	return strcmp(a->stream->name, b->stream->name) < 0;
}

static struct error *add_rival(struct overlap *overlap, const struct overlap *other)
{
	const struct stream_target *own = &overlap->stream->target;
	const struct stream_target *target = &other->stream->target;
	bool both_tasks = stream_target_is_tasks(own) && stream_target_is_tasks(target);

	if (!target_recognises(target, own) ||
	    (both_tasks && !coverage_shares_processes(overlap->coverage, other->coverage)))
		return NULL;

	struct rival rival = {
		.other = other,
		.contains = both_tasks
				    ? coverage_has_processes_of(other->coverage, overlap->coverage)
				    : target_contains(target, own),
	};
	rival.by_cgroup = target->kind == STREAM_TARGET_CGROUP &&
			  !(own->kind == STREAM_TARGET_CGROUP && rival.contains);
	for (uint32_t i = 0; i < overlap->stream->event_count; i++) {
		int event = find_shared_event(overlap->plan, overlap->stream, i, other->stream);
		if (event < 0)
			continue;

		rival.own_event = i;
		rival.event = event;
		rival.outranks = outranks(other, event, overlap, i);

		struct rival *added = g_memdup2(&rival, sizeof(rival));
		g_ptr_array_add(overlap->rivals, added);
		if (rival.contains)
			g_ptr_array_add(overlap->containers, added);
		TRY(budget_charge(overlap->plan->budget, 3 * sizeof(rival)));
	}
	return NULL;
}

/* Whether it covers all of its samples of the event fully, and so yields only to a higher rank. */
static bool is_full(const struct overlap *overlap, const struct covered_chunk *chunk,
		    uint32_t event)
{
	return !chunk->processes && !chunk->last && chunk->since_ns <= chunk->map.perf_start &&
	       chunk->until_ns >= chunk->map.perf_end &&
	       coverage_of_event(chunk, event) == COVERAGE_FULL && !is_sleep_event(overlap, event);
}

/* Whether the rival covers this time on the perf clock without a break, and whole cgroups of it. */
static bool covers_throughout(const struct rival *rival, uint64_t start_ns, uint64_t end_ns)
{
	const struct coverage *coverage = rival->other->coverage;

	for (unsigned i = coverage_seek(coverage, start_ns); i < coverage->chunks->len; i++) {
		const struct covered_chunk *chunk = coverage_chunk_at(coverage, i);

		if (chunk->map.perf_start > start_ns || !is_full(rival->other, chunk, rival->event))
			return false;
		if (chunk->map.perf_end >= end_ns)
			return true;
		start_ns = chunk->map.perf_end + 1;
	}
	return false;
}

/*
 * Lists the rival in the chunks of which it may take samples. It looks only at those in the rival's
 * time: a host's recording has a rival for each command that ran beside it.
 */
static struct error *mark_contested(const struct overlap *overlap, struct rival *rival)
{
	const struct coverage *own = overlap->coverage;
	const struct coverage *other = rival->other->coverage;
	const struct plan_run *checked = NULL;

	if (!other->chunks->len)
		return NULL;

	uint64_t end_ns = coverage_chunk_at(other, other->chunks->len - 1)->map.perf_end;
	for (unsigned i = coverage_seek(own, coverage_chunk_at(other, 0)->map.perf_start);
	     i < own->chunks->len && coverage_chunk_at(own, i)->map.perf_start <= end_ns; i++) {
		struct covered_chunk *chunk = coverage_chunk_at(own, i);
		struct plan_run *run =
			&g_array_index(overlap->stream->runs, struct plan_run, chunk->run);
		bool full = is_full(overlap, chunk, rival->own_event);

		if ((full && !rival->outranks) ||
		    !rival_chunk(rival, chunk->map.perf_start, chunk->map.perf_end))
			continue;
		run->rivals = chunk->rivals = chunk->rivals ?: g_ptr_array_new();
		g_ptr_array_add(chunk->rivals, rival);
		run->object->needs_strings |= rival->by_cgroup;

		/* It is even if each rival that takes any of it takes whole cgroups throughout. */
		run->contested_unevenly |=
			!full || (run != checked &&
				  !covers_throughout(rival, run->start_perf_ns, run->end_perf_ns));
		checked = run;
		TRY(budget_charge(overlap->plan->budget, 2 * sizeof(void *)));
	}
	return NULL;
}

static struct error *mark_contested_runs(struct overlap *overlap)
{
	const struct coverage *coverage = overlap->coverage;
	GArray *runs = overlap->stream->runs;

	for (unsigned i = 0; i < runs->len; i++)
		g_array_index(runs, struct plan_run, i).start_perf_ns = UINT64_MAX;
	for (unsigned i = 0; i < coverage->chunks->len; i++) {
		const struct covered_chunk *chunk = coverage_chunk_at(coverage, i);
		struct plan_run *run = &g_array_index(runs, struct plan_run, chunk->run);

		run->start_perf_ns = MIN(run->start_perf_ns, chunk->map.perf_start);
		run->end_perf_ns = chunk->map.perf_end;
	}
	for (unsigned i = 0; i < overlap->rivals->len; i++)
		TRY(mark_contested(overlap, overlap->rivals->pdata[i]));
	return NULL;
}

struct error *overlaps_resolve(struct query_plan *plan, Objects *objects)
{
	g_autoptr(GPtrArray) overlaps = g_ptr_array_new();

	for (unsigned i = 0; !plan->overlaps_resolved && i < plan->streams->len; i++) {
		struct plan_stream *stream = plan->streams->pdata[i];

		if (stream->overlap)
			g_ptr_array_add(overlaps, stream->overlap);
	}
	plan->overlaps_resolved = true;
	for (unsigned i = 0; i < overlaps->len; i++)
		TRY(read_coverage(overlaps->pdata[i], objects));
	for (unsigned i = 0; i < overlaps->len; i++) {
		struct overlap *overlap = overlaps->pdata[i];

		for (unsigned peer = 0; peer < overlap->peers->len; peer++)
			TRY(add_rival(overlap, overlap->peers->pdata[peer]));
		TRY(mark_contested_runs(overlap));
		if (overlap->stream->tombstones)
			overlap_sum_tombstones(overlap);
	}
	if (overlaps->len)
		plan_sum_dropped(plan);
	return NULL;
}
