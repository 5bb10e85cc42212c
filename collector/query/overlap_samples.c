/* Decides for each sample of a contested run, and each part of a wait, which stream counts. */
#include "collector/query/overlap_private.h"

static bool has_cgroup(const struct rival *rival, const struct dictionary *dictionary,
		       uint32_t path)
{
	return !rival->by_cgroup || stream_target_has_cgroup(&rival->other->stream->target,
							     dictionary_string(dictionary, path));
}

/* What is needed to decide about one sample of a contested chunk. */
struct contest {
	const struct overlap *overlap;
	const struct covered_chunk *chunk;
	const struct dictionary *dictionary;
	const struct task *task;
	uint32_t event;
};

static bool loses_to(const struct contest *contest, const struct rival *rival,
		     const struct sampled_interval *interval)
{
	const struct covered_chunk *chunk =
		rival->own_event == contest->event
			? rival_chunk(rival, interval->end_ns, interval->end_ns)
			: NULL;
	if (!chunk)
		return false;

	/* The sample proves that its own stream covers the task at least in part. */
	enum coverage_level own = coverage_of_interval(contest->overlap->coverage, contest->chunk,
						       contest->event, interval);
	own = own ?: interval->is_sleep ? COVERAGE_CUT_SHORT : COVERAGE_PARTIAL;
	return rival_wins(
		       rival,
		       coverage_of_interval(rival->other->coverage, chunk, rival->event, interval),
		       own) &&
	       has_cgroup(rival, contest->dictionary, contest->task->cgroup);
}

static bool loses_instant(const struct contest *contest, const struct rival *rival, uint64_t time)
{
	return loses_to(contest, rival,
			&(struct sampled_interval){ time, time, contest->task->pid });
}

static void enter_sample(struct contest *contest, const struct block *block,
			 const struct block_sample *sample)
{
	contest->task = interner_at(&block->tasks, struct task, sample->task);
	contest->event = block_counter_of(block, sample)->event;
}

static bool is_covered(const struct contest *contest, uint64_t time)
{
	if ((int)contest->event == contest->overlap->stream->waits_event)
		return false;
	for (unsigned i = 0; i < contest->chunk->rivals->len; i++) {
		if (loses_instant(contest, contest->chunk->rivals->pdata[i], time))
			return true;
	}
	return false;
}

void overlap_mark_samples(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, uint32_t covered, uint32_t *group_ids)
{
	struct contest contest = { overlap, NULL, dictionary };

	for (uint32_t c = 0, first = 0; c < block->chunks->len;
	     first += block_chunk_at(block, c++)->samples) {
		const struct block_chunk *stored = block_chunk_at(block, c);

		contest.chunk = overlap_find_contested(overlap, &stored->map);
		for (uint32_t i = first; contest.chunk && i < first + stored->samples; i++) {
			enter_sample(&contest, block, &block_samples(block)[i]);
			if (group_ids[i] != covered &&
			    is_covered(&contest, block_samples(block)[i].time))
				group_ids[i] = covered;
		}
	}
}

/* The next time after this one at which the chunk begins or ends to cover, or else until_ns. */
static uint64_t next_edge(const struct covered_chunk *chunk, uint64_t time, uint64_t until_ns)
{
	const uint64_t edges[] = { chunk->map.perf_start, chunk->since_ns, chunk->until_ns,
				   chunk->map.perf_end };

	for (size_t i = 0; i < G_N_ELEMENTS(edges); i++)
		until_ns = edges[i] > time ? MIN(until_ns, edges[i]) : until_ns;
	return until_ns;
}

/* Two agents cut one wait into different pieces, so each stretch of it is decided by itself. */
static void append_lost_stretches(const struct contest *contest, const struct rival *rival,
				  struct time_range range, GArray *ranges)
{
	const struct time_map *map = &contest->chunk->map;
	uint64_t end = time_map_invert(map, range.end_ns + 1);
	int64_t start_ns = range.start_ns;

	for (uint64_t time = time_map_invert(map, start_ns); start_ns <= range.end_ns;) {
		const struct covered_chunk *chunk = rival_chunk(rival, time + 1, end);
		uint64_t edge = next_edge(contest->chunk, time, end);

		edge = chunk ? next_edge(chunk, time, edge) : edge;

		int64_t end_ns = edge < end ? time_map_apply(map, edge) - 1 : range.end_ns;
		if (loses_instant(contest, rival, time + (edge - time) / 2))
			g_array_append_vals(ranges, (&(struct time_range){ start_ns, end_ns }), 1);
		start_ns = MAX(start_ns, end_ns + 1);
		time = edge;
	}
}

void overlap_find_covered(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, const struct block_chunk *stored,
			  const struct block_sample *sample, struct time_range range,
			  TimeSet *covered)
{
	struct contest contest = { overlap, overlap_find_contested(overlap, &stored->map),
				   dictionary };
	if (!contest.chunk)
		return;

	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct time_range));
	enter_sample(&contest, block, sample);

	struct sampled_interval whole = { sample->time - MIN(sample->period, sample->time),
					  sample->time, contest.task->pid, true };
	for (unsigned i = 0; i < contest.chunk->rivals->len; i++) {
		const struct rival *rival = contest.chunk->rivals->pdata[i];

		if (overlap->stream->waits_within_span || rival->other->stream->waits_within_span)
			append_lost_stretches(&contest, rival, range, ranges);
		else if (loses_to(&contest, rival, &whole))
			g_array_append_val(ranges, range);
	}
	g_array_sort(ranges, time_ranges_compare);
	for (unsigned i = 0; i < ranges->len; i++)
		time_set_append(covered, g_array_index(ranges, struct time_range, i));
}

bool overlap_allows_rollup(const struct plan_run *run, const GArray *sideband_sums)
{
	for (unsigned i = 0; run->rivals && i < sideband_sums->len; i++) {
		if (sideband_is_loss(g_array_index(sideband_sums, struct sideband_sum, i).type))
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
