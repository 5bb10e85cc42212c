/* Finds the streams that overlap, marks their contested runs, and shares out their loss. */
#include "collector/query/contested_times.h"
#include "collector/query/gaps.h"
#include "collector/query/overlap_private.h"
#include "shared/lower_bound.h"
#include "shared/units.h"

/* Chunks that follow one another may leave nanoseconds of fleet time between them. */
#define NEGLIGIBLE_SHARE 0.001

void overlap_free(Overlap *overlap)
{
	if (!overlap)
		return;
	g_ptr_array_unref(overlap->containing_rivals);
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
			.containing_rivals = g_ptr_array_new(),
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
		/* wall-time is two events of a stream. */
		if (other->events[i] == shared &&
		    ((int)i == other->waits_event) == ((int)event == stream->waits_event))
			return (int)i;
	}
	return -1;
}

/* Most streams have no other beside them, and their targets are not worth parsing. */
static const struct stream_target *target_of(struct plan_stream *stream)
{
	if (!stream->target.cgroup) {
		stream->described_target = json_loads(stream->target_text ?: "", 0, NULL);
		stream->target = stream_target_unpack(stream->described_target);
	}
	return &stream->target;
}

static struct error *consider_pair(struct query_plan *plan, struct plan_stream *a,
				   struct plan_stream *b)
{
	bool shares_event = false;

	if (!targets_may_overlap(target_of(a), target_of(b)))
		return NULL;
	for (uint32_t i = 0; i < a->event_count && !shares_event; i++)
		shares_event = find_shared_event(plan, a, i, b) >= 0;
	if (!shares_event)
		return NULL;
	g_ptr_array_add(overlap_of(plan, a)->peers, overlap_of(plan, b));
	g_ptr_array_add(b->overlap->peers, a->overlap);
	a->overlap->demoted |= !stream_target_recognises(&a->target, &b->target);
	b->overlap->demoted |= !stream_target_recognises(&b->target, &a->target);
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

static bool run_ends_before(const void *run, const void *time_ns)
{
	return ((const struct plan_run *)run)->end_ns < *(const __int128 *)time_ns;
}

/* Marks the runs that lie near the peer's chunks. */
static void want_runs_near(const GArray *runs, const struct plan_stream *peer, bool *wanted)
{
	const struct plan_run *all = &g_array_index(runs, struct plan_run, 0);
	__int128 start_ns = (__int128)peer->start_ns - FLEET_TIME_SLACK_NS;
	__int128 end_ns = (__int128)peer->end_ns + FLEET_TIME_SLACK_NS;
	unsigned at = lower_bound(runs, sizeof(*all), &start_ns, run_ends_before);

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

/* Samples per second if the event is a clock. For other events it only serves to rank streams. */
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
	int by_target = stream_target_compare(&a->stream->target, a->demoted, &b->stream->target,
					      b->demoted);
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

	if (!stream_target_recognises(target, own) ||
	    (both_tasks && !coverage_shares_processes(overlap->coverage, other->coverage)))
		return NULL;

	struct rival rival = {
		.other = other,
		.contains = both_tasks
				    ? coverage_has_processes_of(other->coverage, overlap->coverage)
				    : stream_target_contains(target, own),
	};
	rival.by_cgroup = target->kind == STREAM_TARGET_CGROUP &&
			  !(own->kind == STREAM_TARGET_CGROUP && rival.contains);
	for (uint32_t i = 0; i < overlap->stream->event_count; i++) {
		int event = find_shared_event(overlap->plan, overlap->stream, i, other->stream);
		if (event < 0)
			continue;

		/* A stream with another filter lacks hits that this one has. */
		const char *own_filter = plan_stream_filter(overlap->stream, i);
		const char *filter = plan_stream_filter(other->stream, event);
		if (filter && g_strcmp0(filter, own_filter) != 0)
			continue;

		rival.unfiltered = own_filter && !filter;
		rival.own_event = i;
		rival.event = event;
		rival.outranks = rival.unfiltered || outranks(other, event, overlap, i);

		struct rival *added = g_memdup2(&rival, sizeof(rival));
		g_ptr_array_add(overlap->rivals, added);
		if (rival.contains)
			g_ptr_array_add(overlap->containing_rivals, added);
		TRY(budget_charge(overlap->plan->budget, 3 * sizeof(rival)));
	}
	return NULL;
}

/* Whether the chunk has COVERAGE_FULL throughout, and so yields only to a higher rank. */
static bool is_full(const struct overlap *overlap, const struct covered_chunk *chunk,
		    uint32_t event)
{
	return !chunk->processes && !chunk->last && chunk->since_ns <= chunk->map.perf_start &&
	       chunk->until_ns >= chunk->map.perf_end &&
	       coverage_of_event(chunk, event) == COVERAGE_FULL &&
	       (int)event != overlap->stream->waits_event;
}

/* Whether full chunks of the rival cover this time on the perf clock without a break. */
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
 * Lists the rival in each chunk of which it may take samples. Only the chunks in the rival's time
 * are visited, since a host's recording has a rival for each command that ran beside it.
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

		/* A run is contested evenly if each rival takes whole cgroups throughout it. */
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

static void add_range(GArray *ranges, struct time_range within, int64_t start_ns, int64_t end_ns)
{
	struct time_range range = { MAX(start_ns, within.start_ns), MIN(end_ns, within.end_ns) };

	if (range.start_ns <= range.end_ns)
		g_array_append_val(ranges, range);
}

static void list_won_ranges(const struct rival *rival, struct time_range within,
			    enum coverage_level own, GArray *ranges)
{
	const struct coverage *coverage = rival->other->coverage;
	const GArray *tombstones = rival->other->stream->tombstones;

	for (unsigned i = coverage_seek_fleet(coverage, within.start_ns); i < coverage->chunks->len;
	     i++) {
		const struct covered_chunk *chunk = coverage_chunk_at(coverage, i);

		if (chunk->map.fleet_start > within.end_ns)
			break;
		if (rival_wins(rival, coverage_of_event(chunk, rival->event), own))
			add_range(ranges, within, chunk->map.fleet_start, chunk->map.fleet_end);
	}
	if (!tombstones || !rival_wins(rival, COVERAGE_DROPPED, own))
		return;
	for (unsigned i = gaps_seek_tombstone(tombstones, within.start_ns); i < tombstones->len;
	     i++) {
		const struct tombstone *tombstone = &g_array_index(tombstones, struct tombstone, i);

		if (tombstone->start_ns > within.end_ns)
			break;
		add_range(ranges, within, tombstone->start_ns, tombstone->end_ns);
	}
}

static double range_length(struct time_range range)
{
	return (double)((uint64_t)range.end_ns - (uint64_t)range.start_ns) + 1;
}

/*
 * The share of a range of fleet time in which loss is this stream's to count. Loss names no task,
 * so only a rival that has all of the stream's tasks takes it over. Nothing is known of rivals
 * outside the selection's time.
 */
static double share_of_loss(const struct overlap *overlap, uint32_t event, struct time_range within,
			    enum coverage_level own)
{
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct time_range));
	double won = 0;

	within.start_ns =
		MIN(MAX(within.start_ns, overlap->plan->selection->from_ns), within.end_ns);
	for (unsigned i = 0; i < overlap->containing_rivals->len; i++) {
		const struct rival *rival = overlap->containing_rivals->pdata[i];

		if (rival->own_event == event)
			list_won_ranges(rival, within, own, ranges);
	}
	g_array_sort(ranges, time_ranges_compare);
	for (unsigned i = 0; i < ranges->len;) {
		struct time_range joined = g_array_index(ranges, struct time_range, i);

		while (++i < ranges->len &&
		       g_array_index(ranges, struct time_range, i).start_ns <= joined.end_ns)
			joined.end_ns = MAX(joined.end_ns,
					    g_array_index(ranges, struct time_range, i).end_ns);
		won += range_length(joined);
	}

	double share = 1 - won / range_length(within);
	return share < NEGLIGIBLE_SHARE ? 0 : share;
}

/* Replaces the sums of the stream's tombstones with the part that no rival makes up for. */
static void sum_tombstones(struct overlap *overlap)
{
	struct plan_stream *stream = overlap->stream;

	g_array_set_size(g_array_set_size(stream->dropped, 0), stream->event_count);
	for (unsigned i = 0; i < stream->tombstones->len; i++) {
		const struct tombstone *tombstone =
			&g_array_index(stream->tombstones, struct tombstone, i);
		struct time_range range = { tombstone->start_ns, tombstone->end_ns };

		if (!selection_covers(overlap->plan->selection, range.end_ns, range.end_ns))
			continue;
		for (uint32_t event = 0; event < MIN(tombstone->counts->len, stream->event_count);
		     event++) {
			const struct event_counts *counts =
				&g_array_index(tombstone->counts, struct event_counts, event);
			struct event_counts *sum =
				&g_array_index(stream->dropped, struct event_counts, event);
			double share = share_of_loss(overlap, event, range, COVERAGE_DROPPED);

			sum->samples += share_of_count(counts->samples, share);
			sum->period += share_of_count(counts->period, share);
			sum->lost_events += share_of_count(counts->lost_events, share);
			sum->lost_samples += share_of_count(counts->lost_samples, share);
			sum->unsampled_ns += share_of_count(counts->unsampled_ns, share);
		}
	}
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
			sum_tombstones(overlap);
	}
	if (overlaps->len)
		plan_sum_dropped(plan);
	return NULL;
}

const struct covered_chunk *overlap_find_contested(const struct overlap *overlap,
						   const struct time_map *map)
{
	const struct coverage *coverage = overlap->coverage;

	for (unsigned i = coverage_seek(coverage, map->perf_end); i < coverage->chunks->len; i++) {
		const struct covered_chunk *chunk = coverage_chunk_at(coverage, i);

		if (chunk->map.perf_end != map->perf_end)
			break;
		if (chunk->map.perf_start == map->perf_start)
			return chunk->rivals ? chunk : NULL;
	}
	return NULL;
}

double overlap_sideband_share(const Overlap *overlap, const struct block_chunk *stored,
			      const struct sideband *sideband)
{
	const struct covered_chunk *chunk = sideband_is_loss(sideband->type)
						    ? overlap_find_contested(overlap, &stored->map)
						    : NULL;
	int64_t time = time_map_apply(&stored->map, sideband->time);

	if (!chunk)
		return 1;

	struct time_range range = { sideband->type == SIDEBAND_UNSAMPLED ? stored->map.fleet_start
									 : time,
				    time };
	return share_of_loss(overlap, sideband->event, range,
			     coverage_of_event(chunk, sideband->event));
}
