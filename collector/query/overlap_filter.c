/* Tells which of a stream's samples and loss another stream stands for. */
#include "collector/query/absences.h"
#include "collector/query/overlap.h"
#include "collector/query/overlap_private.h"
#include "collector/query/target_order.h"

/* Chunks that follow one another may leave nanoseconds of fleet time between them. */
#define NEGLIGIBLE_SHARE 0.001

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
	for (unsigned i = 0; i < overlap->containers->len; i++) {
		const struct rival *rival = overlap->containers->pdata[i];

		if (rival->own_event == event)
			list_won_ranges(rival, within, own, ranges);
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

void overlap_sum_tombstones(struct overlap *overlap)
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
			return chunk->rivals ? chunk : NULL;
	}
	return NULL;
}

static bool tells_of_loss(uint32_t type)
{
	return type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES ||
	       type == PERF_RECORD_THROTTLE || type == PERF_RECORD_UNTHROTTLE ||
	       type == NOTE_UNSAMPLED;
}

double overlap_note_share(const Overlap *overlap, const struct block_chunk *stored,
			  const struct note *note)
{
	const struct covered_chunk *chunk =
		tells_of_loss(note->type) ? find_contested(overlap, &stored->map) : NULL;
	int64_t time = time_map_apply(&stored->map, note->time);

	if (!chunk)
		return 1;

	struct time_range range = { note->type == NOTE_UNSAMPLED ? stored->map.fleet_start : time,
				    time };
	return share_of_loss(overlap, note->event, range, coverage_of_event(chunk, note->event));
}

static bool has_cgroup(const struct rival *rival, const struct dictionary *dictionary,
		       uint32_t path)
{
	return !rival->by_cgroup || target_has_cgroup(&rival->other->stream->target,
						      dictionary_string(dictionary, path));
}

/* The work on the samples of one chunk. */
struct contest {
	const struct overlap *overlap;
	const struct covered_chunk *chunk;
	const struct dictionary *dictionary;
	bool *is_sleep; /* for each event */
};

static bool is_covered(const struct contest *contest, const struct block *block,
		       const struct block_sample *sample)
{
	const struct task *task = interner_at(&block->tasks, struct task, sample->task);
	uint32_t event = interner_at(&block->lanes, struct lane, sample->lane)->event;
	bool is_sleep = contest->is_sleep[event];
	uint64_t slept_ns = is_sleep ? MIN(sample->period, sample->time) : 0;
	struct sampled_work work = { sample->time - slept_ns, sample->time, task->pid, is_sleep };

	/* The sample shows that its stream has some of it. */
	enum coverage_level own =
		coverage_of_work(contest->overlap->coverage, contest->chunk, event, &work);
	own = own ?: is_sleep ? COVERAGE_CUT_SHORT : COVERAGE_PARTIAL;

	for (unsigned i = 0; i < contest->chunk->rivals->len; i++) {
		const struct rival *rival = contest->chunk->rivals->pdata[i];
		const struct covered_chunk *chunk =
			rival->own_event == event ? rival_chunk(rival, sample->time, sample->time)
						  : NULL;

		if (chunk &&
		    wins(rival,
			 coverage_of_work(rival->other->coverage, chunk, rival->event, &work),
			 own) &&
		    has_cgroup(rival, contest->dictionary, task->cgroup))
			return true;
	}
	return false;
}

void overlap_mark_samples(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, uint32_t covered, uint32_t *verdicts)
{
	g_autofree bool *is_sleep = g_new(bool, overlap->stream->event_count);
	struct contest contest = { overlap, NULL, dictionary, is_sleep };

	for (uint32_t event = 0; event < overlap->stream->event_count; event++)
		is_sleep[event] = is_sleep_event(overlap, event);
	for (uint32_t c = 0, first = 0; c < block->chunks->len;
	     first += block_chunk_at(block, c++)->samples) {
		const struct block_chunk *stored = block_chunk_at(block, c);

		contest.chunk = find_contested(overlap, &stored->map);
		for (uint32_t i = first; contest.chunk && i < first + stored->samples; i++) {
			if (verdicts[i] != covered &&
			    is_covered(&contest, block, &block_samples(block)[i]))
				verdicts[i] = covered;
		}
	}
}

bool overlap_allows_rollup(const struct plan_run *run, const GArray *note_sums)
{
	for (unsigned i = 0; run->rivals && i < note_sums->len; i++) {
		if (tells_of_loss(g_array_index(note_sums, struct note_sum, i).type))
			return false;
	}
	return !run->contested_unevenly;
}

bool overlap_covers_group(const struct plan_run *run, const struct dictionary *dictionary,
			  const struct rollup_group *group)
{
	for (unsigned i = 0; run->rivals && i < run->rivals->len; i++) {
		const struct rival *rival = run->rivals->pdata[i];

		if (rival->own_event == group->event &&
		    has_cgroup(rival, dictionary, group->cgroup))
			return true;
	}
	return false;
}
