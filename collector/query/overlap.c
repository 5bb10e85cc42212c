#include "collector/query/overlap.h"

#include "collector/query/absences.h"
#include "collector/query/coverage.h"
#include "collector/query/target_order.h"
#include "shared/perf/abi.h"
#include "shared/units.h"

/* Streams of one boot share the perf clock, but each is placed in fleet time by itself. */
#define FLEET_TIME_SLACK_NS (60 * NS_PER_SECOND)

/* Chunks that follow one another may leave nanoseconds of fleet time between them. */
#define NEGLIGIBLE_SHARE 0.001

/* Another stream's record of one of a stream's events. */
struct rival {
	const struct overlap *other;
	uint32_t event; /* the other's */
	bool outranks;
	bool contains;  /* it has all of this stream's tasks, so its samples make up for any loss */
	bool by_cgroup; /* it has those tasks alone whose samples name a cgroup in its own */
};

struct overlap {
	struct plan_stream *stream;
	const struct query_plan *plan;
	GPtrArray *peers; /* struct overlap, of the streams that may overlap with it */
	bool demoted;     /* see target_compare() */
	bool has_cgroup_rival;
	struct coverage *coverage;
	GArray **rivals; /* for each of its events: struct rival, or NULL */
};

void overlap_free(Overlap *overlap)
{
	if (!overlap)
		return;
	for (uint32_t i = 0; i < overlap->stream->event_count; i++)
		g_clear_pointer(&overlap->rivals[i], g_array_unref);
	g_free(overlap->rivals);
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
			.rivals = g_new0(GArray *, stream->event_count),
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

/* Whether the run lies near a peer's chunks or tombstones. */
static bool may_overlap(const struct overlap *overlap, const struct plan_run *run)
{
	for (unsigned i = 0; i < overlap->peers->len; i++) {
		const struct plan_stream *peer =
			((struct overlap *)overlap->peers->pdata[i])->stream;

		if ((peer->tombstones && peer->tombstones->len) ||
		    ((__int128)run->end_ns + FLEET_TIME_SLACK_NS >= peer->start_ns &&
		     (__int128)run->start_ns - FLEET_TIME_SLACK_NS <= peer->end_ns))
			return true;
	}
	return false;
}

static struct error *read_coverage(struct overlap *overlap, Objects *objects)
{
	const GArray *runs = overlap->stream->runs;
	g_autofree bool *wanted = g_new(bool, runs->len);

	for (unsigned i = 0; i < runs->len; i++)
		wanted[i] = may_overlap(overlap, &g_array_index(runs, struct plan_run, i));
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
	overlap->has_cgroup_rival |= rival.by_cgroup;
	for (uint32_t i = 0; i < overlap->stream->event_count; i++) {
		int event = find_shared_event(overlap->plan, overlap->stream, i, other->stream);
		if (event < 0)
			continue;

		rival.event = event;
		rival.outranks = outranks(other, event, overlap, i);
		overlap->rivals[i] = overlap->rivals[i] ?: g_array_new(false, false, sizeof(rival));
		g_array_append_val(overlap->rivals[i], rival);
		TRY(budget_charge(overlap->plan->budget, 2 * sizeof(rival)));
	}
	return NULL;
}

static unsigned rival_count(const struct overlap *overlap, uint32_t event)
{
	return event < overlap->stream->event_count && overlap->rivals[event]
		       ? overlap->rivals[event]->len
		       : 0;
}

static const struct rival *rival_at(const struct overlap *overlap, uint32_t event, unsigned index)
{
	return &g_array_index(overlap->rivals[event], struct rival, index);
}

/* The rival's first chunk that touches this time on the perf clock, or NULL. */
static const struct covered_chunk *rival_chunk(const struct rival *rival, uint64_t start_ns,
					       uint64_t end_ns)
{
	const struct coverage *coverage = rival->other->coverage;
	unsigned at = coverage_seek(coverage, start_ns);

	return at < coverage->chunks->len &&
			       coverage_chunk_at(coverage, at)->map.perf_start <= end_ns
		       ? coverage_chunk_at(coverage, at)
		       : NULL;
}

static bool is_sleep_event(const struct overlap *overlap, uint32_t event)
{
	return g_str_equal(plan_event_at(overlap->plan, overlap->stream->events[event])->name,
			   OFFCPU_EVENT_NAME);
}

/* A chunk that covers all of its samples fully yields only to a higher rank. */
static bool is_contested(const struct overlap *overlap, const struct covered_chunk *chunk)
{
	for (uint32_t event = 0; event < overlap->stream->event_count; event++) {
		bool is_full = !chunk->processes && !chunk->last &&
			       chunk->since_ns <= chunk->map.perf_start &&
			       coverage_of_event(chunk, event) == COVERAGE_FULL &&
			       !is_sleep_event(overlap, event);

		for (unsigned i = 0; i < rival_count(overlap, event); i++) {
			const struct rival *rival = rival_at(overlap, event, i);

			if ((rival->outranks || !is_full) &&
			    rival_chunk(rival, chunk->map.perf_start, chunk->map.perf_end))
				return true;
		}
	}
	return false;
}

static void mark_contested_runs(struct overlap *overlap)
{
	for (unsigned i = 0; i < overlap->coverage->chunks->len; i++) {
		struct covered_chunk *chunk = coverage_chunk_at(overlap->coverage, i);
		struct plan_run *run =
			&g_array_index(overlap->stream->runs, struct plan_run, chunk->run);

		chunk->contested = is_contested(overlap, chunk);
		run->contested |= chunk->contested;
		run->object->needs_strings |= chunk->contested && overlap->has_cgroup_rival;
	}
}

static bool wins(const struct rival *rival, enum coverage_level level, enum coverage_level own)
{
	return level > own || (level == own && rival->outranks);
}

struct time_range {
	int64_t start_ns, end_ns; /* both included */
};

static int compare_ranges(const void *first, const void *second)
{
	const struct time_range *a = first;
	const struct time_range *b = second;

	return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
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
		if (wins(rival, coverage_of_event(chunk, rival->event), own))
			add_range(ranges, within, chunk->map.fleet_start, chunk->map.fleet_end);
	}
	if (!tombstones || !wins(rival, COVERAGE_DROPPED, own))
		return;
	for (unsigned i = tombstones_seek(tombstones, within.start_ns); i < tombstones->len; i++) {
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
 * Loss names no task, so only a rival that has all of the stream's tasks takes it over. This is the
 * share of the fleet time that none does. Nothing is known of rivals outside the selection's time.
 */
static double share_of_loss(const struct overlap *overlap, uint32_t event, struct time_range within,
			    enum coverage_level own)
{
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct time_range));
	double won = 0;

	within.start_ns =
		MIN(MAX(within.start_ns, overlap->plan->selection->from_ns), within.end_ns);
	for (unsigned i = 0; i < rival_count(overlap, event); i++) {
		if (rival_at(overlap, event, i)->contains)
			list_won_ranges(rival_at(overlap, event, i), within, own, ranges);
	}
	g_array_sort(ranges, compare_ranges);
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
		mark_contested_runs(overlap);
		if (overlap->stream->tombstones)
			sum_tombstones(overlap);
	}
	if (overlaps->len)
		plan_sum_dropped(plan);
	return NULL;
}

/* The stream's own chunk with this map, if it is contested. */
static const struct covered_chunk *find_contested(const struct overlap *overlap,
						  const struct time_map *map)
{
	const struct coverage *coverage = overlap->coverage;

	for (unsigned i = coverage_seek(coverage, map->perf_end); i < coverage->chunks->len; i++) {
		const struct covered_chunk *chunk = coverage_chunk_at(coverage, i);

		if (chunk->map.perf_end != map->perf_end)
			break;
		if (chunk->map.perf_start == map->perf_start)
			return chunk->contested ? chunk : NULL;
	}
	return NULL;
}

double overlap_note_share(const Overlap *overlap, const struct block_chunk *stored,
			  const struct note *note)
{
	bool is_loss = note->type == PERF_RECORD_LOST || note->type == PERF_RECORD_LOST_SAMPLES ||
		       note->type == PERF_RECORD_THROTTLE || note->type == PERF_RECORD_UNTHROTTLE ||
		       note->type == NOTE_UNSAMPLED;
	const struct covered_chunk *chunk = is_loss ? find_contested(overlap, &stored->map) : NULL;
	int64_t time = time_map_apply(&stored->map, note->time);

	if (!chunk)
		return 1;

	struct time_range range = { note->type == NOTE_UNSAMPLED ? stored->map.fleet_start : time,
				    time };
	return share_of_loss(overlap, note->event, range, coverage_of_event(chunk, note->event));
}

/* The work on the samples of one chunk and event. */
struct contest {
	const struct overlap *overlap;
	const struct covered_chunk *chunk;
	const struct dictionary *dictionary;
	uint32_t event;
	bool is_sleep;
	GPtrArray *rivals; /* those that touch the chunk's time */
};

static bool is_covered(const struct contest *contest, const struct block_sample *sample,
		       const struct task *task)
{
	uint64_t slept_ns = contest->is_sleep ? MIN(sample->period, sample->time) : 0;
	struct sampled_work work = { sample->time - slept_ns, sample->time, task->pid,
				     contest->is_sleep };

	/* The sample shows that its stream has some of it. */
	enum coverage_level own =
		coverage_of_work(contest->overlap->coverage, contest->chunk, contest->event, &work);
	own = own ?: contest->is_sleep ? COVERAGE_CUT_SHORT : COVERAGE_PARTIAL;

	for (unsigned i = 0; i < contest->rivals->len; i++) {
		const struct rival *rival = contest->rivals->pdata[i];
		const struct covered_chunk *chunk = rival_chunk(rival, sample->time, sample->time);

		if (chunk &&
		    wins(rival,
			 coverage_of_work(rival->other->coverage, chunk, rival->event, &work),
			 own) &&
		    (!rival->by_cgroup ||
		     target_has_cgroup(&rival->other->stream->target, task->cgroup_id,
				       dictionary_string(contest->dictionary, task->cgroup))))
			return true;
	}
	return false;
}

static void list_present_rivals(struct contest *contest)
{
	const struct time_map *map = &contest->chunk->map;

	g_ptr_array_set_size(contest->rivals, 0);
	for (unsigned i = 0; i < rival_count(contest->overlap, contest->event); i++) {
		const struct rival *rival = rival_at(contest->overlap, contest->event, i);

		if (rival_chunk(rival, map->perf_start, map->perf_end))
			g_ptr_array_add(contest->rivals, (void *)rival);
	}
}

void overlap_mark_samples(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, uint32_t covered, uint32_t *verdicts)
{
	g_autoptr(GPtrArray) rivals = g_ptr_array_new();
	struct contest contest = { overlap, .dictionary = dictionary, .rivals = rivals };

	for (uint32_t c = 0, first = 0; c < block->chunks->len;
	     first += block_chunk_at(block, c++)->samples) {
		contest.chunk = find_contested(overlap, &block_chunk_at(block, c)->map);
		for (contest.event = 0;
		     contest.chunk && contest.event < overlap->stream->event_count;
		     contest.event++) {
			contest.is_sleep = is_sleep_event(overlap, contest.event);
			list_present_rivals(&contest);
			for (uint32_t i = first;
			     rivals->len && i < first + block_chunk_at(block, c)->samples; i++) {
				const struct block_sample *sample = &block_samples(block)[i];

				if (verdicts[i] != covered &&
				    interner_at(&block->lanes, struct lane, sample->lane)->event ==
					    contest.event &&
				    is_covered(
					    &contest, sample,
					    interner_at(&block->tasks, struct task, sample->task)))
					verdicts[i] = covered;
			}
		}
	}
}
