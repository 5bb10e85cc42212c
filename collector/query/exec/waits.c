#include "collector/query/exec/waits.h"

#include "collector/query/overlap.h"

struct wait_cutter {
	struct cut_block cut;
	BlockExtras *extras;
	GArray *samples, *waits;
	GByteArray *redacted;
	TimeSet *covered;
};

/* The sample being cut. */
struct stored_wait {
	const struct block *block;
	const struct block_chunk *chunk;
	const struct block_sample *sample;
	uint32_t misc;
	struct wait_details details;
};

struct selection *selection_of_later_waits(const struct selection *selection)
{
	struct selection *later = selection_copy(selection);

	g_free(later->event);
	later->event = g_strdup(OFFCPU_EVENT_NAME);
	g_clear_pointer(&later->weight, g_free);
	later->from_ns = later->to_ns;
	later->to_ns = MIN(later->to_ns, INT64_MAX - WAIT_FOLLOW_NS) + WAIT_FOLLOW_NS;
	later->min_period = 0;
	later->max_period = UINT64_MAX;
	return later;
}

unsigned wait_id_hash(const void *id)
{
	return interner_hash(id, sizeof(struct wait_id));
}

gboolean wait_ids_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct wait_id)) == 0;
}

uint64_t wait_count_in_part(const struct wait *wait)
{
	unsigned __int128 all = wait->details.count;
	unsigned __int128 count =
		wait->period ? (all * wait->part.period + wait->period / 2) / wait->period : all;

	return (uint64_t)MAX(count, 1);
}

struct wait_details wait_describe_part(const struct wait *wait, const struct selection *selection,
				       uint16_t *misc)
{
	struct wait_details details = wait->details;

	if (!(*misc & MISC_WAIT_SUMMED)) {
		*misc |= wait->end_ns > selection->to_ns ? MISC_WAIT_GOES_ON : 0;
		if (wait->began_ns < selection->from_ns || wait->end_ns > selection->to_ns)
			details.elapsed_ns =
				wait_time_before_part(wait, selection->from_ns) + wait->part.period;
	} else if (wait->part.period < wait->period) {
		details.elapsed_ns = (uint64_t)wait->part.end_ns - (uint64_t)wait->part.start_ns;
		details.count = wait_count_in_part(wait);
	}
	return details;
}

WaitCutter *wait_cutter_new(void)
{
	WaitCutter *cutter = g_new0(WaitCutter, 1);

	cutter->extras = block_extras_new();
	cutter->samples = g_array_new(false, false, sizeof(struct block_sample));
	cutter->waits = g_array_new(false, false, sizeof(struct wait));
	cutter->covered = time_set_new();
	cutter->redacted = g_byte_array_new();
	return cutter;
}

void wait_cutter_free(WaitCutter *cutter)
{
	if (!cutter)
		return;
	block_extras_free(cutter->extras);
	g_array_unref(cutter->samples);
	g_array_unref(cutter->waits);
	g_array_unref(cutter->covered);
	g_byte_array_unref(cutter->redacted);
	g_free(cutter);
}

size_t wait_cutter_memory(const WaitCutter *cutter)
{
	return block_extras_memory(cutter->extras) + cutter->redacted->len +
	       cutter->samples->len * sizeof(struct block_sample) +
	       cutter->waits->len * sizeof(struct wait);
}

/* An import has no end on the perf clock. */
static bool is_last_chunk(const struct plan_stream *stream, const struct time_map *map)
{
	return stream->end_perf_ns ? map->perf_end >= stream->end_perf_ns
				   : map->fleet_end >= stream->last_ns;
}

/*
 * How much of the time up to the sample it stands for under min_period and max_period, if any. A
 * piece does not know how long its wait will be. So the first piece that proves the wait to be
 * selected stands for the pieces before it too.
 */
static bool pick_by_length(const struct cut_request *request, const struct stored_wait *wait,
			   uint64_t *period)
{
	const struct selection *selection = request->selection;
	uint64_t elapsed_ns = wait->details.elapsed_ns;

	*period = wait->sample->period;
	if (!selection_bounds_periods(selection))
		return true;
	if (wait->misc & MISC_WAIT_SUMMED)
		return selection_takes_period(selection, *period / wait->details.count);
	if (!selection_takes_period(selection, elapsed_ns))
		return false;
	if (selection->max_period == UINT64_MAX) {
		*period = elapsed_ns - *period < selection->min_period ? elapsed_ns : *period;
		return true;
	}
	*period = elapsed_ns;
	return !(wait->misc & MISC_WAIT_GOES_ON) ||
	       is_last_chunk(request->stream, &wait->chunk->map);
}

/* Widens sum by what the extent has in the range and the times. */
static void add_part(const struct wait_extent *extent, struct time_range range,
		     const TimeSet *times, struct wait_extent *sum)
{
	for (unsigned i = 0; i < times->len; i++) {
		int64_t start_ns = MAX(time_set_at(times, i).start_ns, range.start_ns);
		int64_t last_ns = MIN(time_set_at(times, i).end_ns, range.end_ns);
		if (start_ns > last_ns)
			continue;

		struct wait_extent part = wait_extent_part(extent, start_ns, last_ns + 1);
		sum->start_ns = MIN(sum->start_ns, part.start_ns);
		sum->end_ns = MAX(sum->end_ns, part.end_ns);
		sum->period += part.period;
	}
}

/* What the extent has in the request's times, and no other stream counts instead. */
static struct wait_extent counted_part(WaitCutter *cutter, const struct cut_request *request,
				       const struct stored_wait *wait,
				       const struct wait_extent *extent)
{
	struct time_range range = { extent->start_ns, extent->end_ns - 1 };
	struct wait_extent sum = { INT64_MAX, INT64_MIN };

	g_array_set_size(cutter->covered, 0);
	if (request->stream->overlap)
		overlap_find_covered(request->stream->overlap, request->dictionary, wait->block,
				     wait->chunk, wait->sample, range, cutter->covered);
	if (cutter->covered->len == 0) {
		add_part(extent, range, request->times, &sum);
		return sum;
	}

	g_autoptr(GArray) rest = time_set_rest(cutter->covered, range);
	for (unsigned i = 0; i < rest->len; i++)
		add_part(extent, time_set_at(rest, i), request->times, &sum);
	return sum;
}

static struct wait cut_wait(WaitCutter *cutter, const struct cut_request *request,
			    const struct stored_wait *stored)
{
	const struct time_map *map = &stored->chunk->map;
	uint64_t time = stored->sample->time;
	uint64_t elapsed_ns = stored->details.elapsed_ns;
	uint64_t period = 0;

	if (!pick_by_length(request, stored, &period))
		return (struct wait){ WAIT_OUTSIDE };

	int64_t first_ns = request->stream->first_ns;
	bool is_in_chunk = request->stream->waits_within_span && period == stored->sample->period;
	struct wait_extent extent =
		wait_extent_of(map, time, stored->misc & MISC_WAIT_SUMMED ? elapsed_ns : period,
			       period, is_in_chunk ? map->fleet_start : first_ns);
	struct wait_extent part = counted_part(cutter, request, stored, &extent);
	if (part.start_ns >= part.end_ns)
		return (struct wait){ WAIT_OUTSIDE };
	return (struct wait){
		.place = WAIT_INSIDE,
		.part = part,
		.began_ns = wait_extent_of(map, time, elapsed_ns, 0, first_ns).start_ns,
		.end_ns = time_map_apply(map, time),
		.began_perf_ns = time - elapsed_ns,
		.period = stored->sample->period,
		.details = stored->details,
	};
}

static void cut_chunk(WaitCutter *cutter, const struct cut_request *request,
		      const struct block *block, const struct block_chunk *chunk, uint32_t first)
{
	const struct sample_extras *extras = cutter->cut.extras;

	for (uint32_t i = first; i < first + chunk->samples; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct block_counter *counter = block_counter_of(block, sample);
		struct block_sample *copy = &g_array_index(cutter->samples, struct block_sample, i);
		struct wait *wait = &g_array_index(cutter->waits, struct wait, i);

		*copy = *sample;
		wait->place = NO_WAIT;
		if ((int)counter->event != request->stream->waits_event)
			continue;

		struct stored_wait stored = { block, chunk, sample, counter->misc,
					      block_wait_details(sample,
								 extras ? &extras[i] : NULL) };
		*wait = cut_wait(cutter, request, &stored);
		if (wait->place != WAIT_INSIDE)
			continue;
		copy->period = wait->part.period;
		if (wait->part.end_ns <= wait->end_ns &&
		    !time_set_covers(request->times, wait->end_ns, wait->end_ns))
			copy->time = time_map_invert(&chunk->map, wait->part.end_ns - 1);
	}
}

struct error *wait_cutter_cut(WaitCutter *cutter, const struct cut_request *request,
			      const struct block *block, const struct cut_block **cut)
{
	cutter->cut = (struct cut_block){ *block, .redacted = cutter->redacted };
	*cut = &cutter->cut;
	if (request->with_extras && block->extras->len)
		TRY(block_extras_read(cutter->extras, block, &cutter->cut.extras));
	if (!request->cuts_waits)
		return NULL;

	cutter->cut.block.samples = g_array_set_size(cutter->samples, block->samples->len);
	cutter->cut.waits =
		(struct wait *)(void *)g_array_set_size(cutter->waits, block->samples->len)->data;
	for (uint32_t c = 0, first = 0; c < block->chunks->len;
	     first += block_chunk_at(block, c++)->samples)
		cut_chunk(cutter, request, block, block_chunk_at(block, c), first);
	return NULL;
}
