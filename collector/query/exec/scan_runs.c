/* Reads a run for a worker: its rollup where that answers the query, and otherwise its blocks. */
#include <math.h>

#include "collector/query/exec/scan_private.h"
#include "collector/query/overlap.h"
#include "shared/perf/stack_cut.h"

static void add_block_sidebands(struct worker *worker, const struct block *block)
{
	const Overlap *overlap = worker->input.stream->overlap;

	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = i + chunk->sidebands; i < past; i++) {
			const struct sideband *sideband =
				&g_array_index(block->sidebands, struct sideband, i);
			int64_t time = time_map_apply(&chunk->map, sideband->time);

			if (!time_set_covers(worker->input.times, time, time))
				continue;

			double share =
				overlap ? overlap_sideband_share(overlap, chunk, sideband) : 1;
			if (share > 0)
				worker_add_sidebands(
					worker, &(struct sideband_sum){
							sideband->type, sideband->event, 1,
							share_of_count(sideband->lost, share) });
		}
	}
}

/* How early anything begins that the query takes of the stream's chunks from start_ns on. */
static int64_t earliest_of(const struct worker *worker, const struct plan_stream *stream,
			   int64_t start_ns)
{
	return filter_takes_waits(worker->filter, stream)
		       ? plan_waits_start(worker->plan, stream, start_ns)
		       : start_ns;
}

/* Whether a rollup of this span has all that the query asks about, except perhaps stacks. */
static bool can_use_rollup(const struct worker *worker, const struct plan_stream *stream,
			   int64_t start_ns, int64_t end_ns)
{
	return worker_can_ignore_times(worker, start_ns, end_ns) &&
	       !label_changes_lie_in(stream->label_changes, start_ns, end_ns) &&
	       !filter_needs_samples(worker->filter) && worker->square_unit == 0;
}

/* How to read the chunks of this span, as far as that is known before their samples are. */
static struct cut_request cut_request_of(const struct worker *worker, const struct plan_run *run,
					 int64_t start_ns, int64_t end_ns)
{
	const struct filter_input *input = &worker->input;
	bool with_extras =
		worker->options.blocks || filter_needs_extras(worker->filter) ||
		(worker->square_unit > 0 && filter_takes_waits(worker->filter, run->stream));
	bool cuts_waits = filter_takes_waits(worker->filter, run->stream) &&
			  (with_extras || run->rivals ||
			   !worker_can_ignore_times(
				   worker, earliest_of(worker, run->stream, start_ns), end_ns));

	return (struct cut_request){ worker->plan->selection,
				     run->stream,
				     input->dictionary,
				     input->times,
				     cuts_waits,
				     with_extras };
}

static void add_stacks(struct worker *worker, const struct block *block, const uint32_t *group_ids)
{
	for (uint32_t i = 0, past = 0; i < block->samples->len; i = past) {
		while (past < block->samples->len && group_ids[past] == group_ids[i])
			past++;
		if (!group_is_selected(group_ids[i]))
			continue;

		struct stack_sum *sum =
			stack_aggregator_add(worker->aggregator, group_ids[i], past - i);
		for (const struct block_sample *sample = &block_samples(block)[i]; i < past;
		     i++, sample++)
			*sum++ = (struct stack_sum){ sample->stack, 1, sample->period };
	}
}

/* For a stream with waits, whose stacks are summed apart from the others. */
static struct error *add_stacks_singly(struct worker *worker, const struct block *block,
				       const uint32_t *group_ids)
{
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct block_counter *counter = block_counter_of(block, sample);
		struct stack_sum sum = { sample->stack, 1, sample->period };

		if (!group_is_selected(group_ids[i]))
			continue;
		if (worker_is_wait(worker, counter->event))
			TRY(worker_add_wait(worker, group_ids[i], misc_wait_state(counter->misc),
					    sum));
		else
			*stack_aggregator_add(worker->aggregator, group_ids[i], 1) = sum;
	}
	return NULL;
}

/* The pieces of a wait are one observation, so theirs add up to the square of its selected time. */
static void square_periods(const struct worker *worker, const struct block *block)
{
	const struct wait *waits = worker->input.waits;

	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct block_sample *sample = &block_samples(block)[i];
		bool is_piece = waits && waits[i].place == WAIT_INSIDE &&
				!(block_counter_of(block, sample)->misc & MISC_WAIT_SUMMED);
		uint64_t before_ns =
			is_piece
				? wait_time_before_part(&waits[i], worker->plan->selection->from_ns)
				: 0;
		double before = MIN((double)before_ns / worker->square_unit, 0x1p31);
		double units = (double)sample->period / worker->square_unit;

		sample->period = (uint64_t)MIN(ceil(units * (units + 2 * before)), 0x1p62);
	}
}

static struct error *add_cut_block(struct worker *worker, const struct block *block)
{
	uint32_t *group_ids =
		(uint32_t *)(void *)g_array_set_size(worker->group_ids, block->samples->len)->data;

	TRY(filter_block(worker->filter, &worker->input, block, group_ids));
	add_block_sidebands(worker, block);

	g_autofree uint64_t *hits =
		worker->plan->selection->weight ? g_new(uint64_t, block->samples->len + 1) : NULL;
	worker->input.hits = hits;
	if (hits)
		TRY(fields_weigh(worker->plan->selection->weight, worker->input.extras, group_ids,
				 block, &worker->weights, &worker->totals->weightless, hits));
	if (worker->square_unit > 0)
		square_periods(worker, block);
	if (worker->options.blocks)
		TRY(worker->options.blocks->take(worker->options.blocks->context, worker->set,
						 &worker->input, block, group_ids));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct block_counter *counter = block_counter_of(block, sample);
		struct event_totals *event = worker_event_totals(worker, counter->event);

		if (group_ids[i] == GROUP_OUTSIDE || group_ids[i] == GROUP_HIDDEN)
			continue;
		worker_mark_sampled(worker, counter->event);
		event->considered++;
		event->considered_period += sample->period;
		if (!group_is_selected(group_ids[i]))
			continue;
		if (counter->misc & MISC_STACK_CUT)
			worker_add_cut_stacks(
				worker, event,
				interner_at(&block->tasks, struct task, sample->task)->comm,
				misc_cut_code(counter->misc), 1);
		sum_add(&event->taken, 1, sample->period);
		sum_add(totals_group(worker->totals, group_ids[i]), 1, sample->period);
	}
	if (worker->options.buckets)
		worker_add_points(worker, block, group_ids);
	if (!worker->aggregator)
		return NULL;
	if (filter_takes_waits(worker->filter, worker->input.stream))
		TRY(add_stacks_singly(worker, block, group_ids));
	else
		add_stacks(worker, block, group_ids);
	return stack_aggregator_flush_if_full(worker->aggregator);
}

static struct error *add_block(struct worker *worker, const struct cut_request *request,
			       const struct block *block)
{
	const struct cut_block *cut = NULL;

	TRY(wait_cutter_cut(worker->cutter, request, block, &cut));
	worker->input.extras = cut->extras;
	worker->input.waits = cut->waits;
	worker->input.redacted = cut->redacted;
	return add_cut_block(worker, &cut->block);
}

/* A piece has no times within its hour, so all of it counts where it starts. */
static struct error *read_piece(struct worker *worker, const struct plan_run *run,
				const struct block_extent *extent,
				const struct block_bounds *bounds)
{
	int64_t time_ns = CLAMP(extent->start_ns, run->start_ns, run->end_ns);

	if (!time_set_covers(run->times, time_ns, time_ns))
		return NULL;
	TRY(segment_read_index(&worker->reader, extent->position, extent->columns_size, bounds,
			       worker->piece));
	return worker_add_rollup(worker, worker->piece, false, NULL, time_ns);
}

static struct error *read_block(struct worker *worker, const struct plan_run *run,
				const struct block_extent *extent,
				const struct block_bounds *bounds)
{
	struct cut_request request = cut_request_of(worker, run, extent->start_ns, extent->end_ns);
	unsigned parts = BLOCK_SAMPLES | (worker_needs_stacks(worker) ? BLOCK_STACKS : 0);

	if (run->rivals || request.cuts_waits ||
	    label_changes_lie_in(run->stream->label_changes, extent->start_ns, extent->end_ns) ||
	    !worker_can_ignore_times(worker, extent->start_ns, extent->end_ns))
		parts |= BLOCK_TIMES;
	TRY(segment_read_block(&worker->reader, extent, parts, bounds, worker->block));
	request.with_extras |= request.cuts_waits && block_has_summed_waits(worker->block);
	if ((request.with_extras && block_has_extras(worker->block)) ||
	    (worker->options.blocks && request.cuts_waits))
		TRY(segment_read_records(&worker->reader, extent, bounds, worker->block));
	return add_block(worker, &request, worker->block);
}

/* No wait is longer than all of the run's waits together, unless it began in an earlier run. */
static bool may_reach_times(const struct worker *worker, const struct plan_run *run,
			    const struct block_extent *extent)
{
	int64_t start_ns = earliest_of(worker, run->stream, extent->start_ns);
	__int128 waited_ns = 0;

	if (start_ns < extent->start_ns && !selection_bounds_periods(worker->plan->selection)) {
		for (unsigned i = 0; i < worker->index->groups->len; i++) {
			const struct rollup_group *group =
				&g_array_index(worker->index->groups, struct rollup_group, i);

			waited_ns +=
				(int)group->event == run->stream->waits_event ? group->period : 0;
		}
		start_ns = (int64_t)MAX(start_ns, extent->start_ns - waited_ns);
	}
	return time_set_touches(run->times, start_ns, extent->end_ns);
}

static struct error *read_blocks(struct worker *worker, const struct plan_run *run,
				 const struct block_bounds *bounds)
{
	for (unsigned i = 0; i < worker->index->blocks->len; i++) {
		const struct block_extent *extent =
			&g_array_index(worker->index->blocks, struct block_extent, i);

		if (extent_is_piece(extent))
			TRY(read_piece(worker, run, extent, bounds));
		else if (may_reach_times(worker, run, extent))
			TRY(read_block(worker, run, extent, bounds));
	}
	return NULL;
}

static struct error *read_segment_run(struct worker *worker, const struct plan_run *run)
{
	struct block_bounds bounds = run_set_bounds(worker->set, run->stream);

	TRY(segment_read_index(&worker->reader, run->position, run->size, &bounds, worker->index));
	if (worker->idle_classifier &&
	    !idle_classifier_has_idle_task(worker->idle_classifier, worker->index->groups))
		worker->idle_classifier = NULL;
	if (!overlap_allows_rollup(run, worker->index->sideband_sums) ||
	    !can_use_rollup(worker, run->stream, earliest_of(worker, run->stream, run->start_ns),
			    run->end_ns) ||
	    (!worker->index->rows_size && worker_needs_stacks(worker)))
		return read_blocks(worker, run, &bounds);

	if (worker->idle_classifier) {
		TRY(segment_read_rows(&worker->reader, worker->index, &bounds, worker->rows));
		if (idle_classifier_needs_samples(worker->idle_classifier, worker->index->groups,
						  worker->rows))
			return read_blocks(worker, run, &bounds);
	}
	return worker_add_rollup(worker, worker->index, worker->idle_classifier != NULL, run,
				 run->start_ns);
}

/* Other queries share the chunk, so its periods are weighed and squared in a copy. */
static struct error *add_chunk(struct worker *worker, const struct plan_run *run,
			       const struct block *chunk)
{
	struct cut_request request = cut_request_of(worker, run, run->start_ns, run->end_ns);
	bool changes_periods = worker->square_unit > 0 || worker->plan->selection->weight;
	g_autoptr(GArray) copied = changes_periods ? g_array_copy(chunk->samples) : NULL;
	struct block block = *chunk;

	block.samples = copied ?: chunk->samples;
	request.with_extras |= request.cuts_waits && block_has_summed_waits(chunk);
	return add_block(worker, &request, &block);
}

struct error *worker_read_run(struct worker *worker, const struct plan_run *run, size_t index)
{
	const struct block *chunk =
		run->object->is_pack ? g_ptr_array_index(worker->set->blocks, index) : NULL;

	if (run->object->is_pack && !chunk)
		return NULL;
	worker_enter_stream(worker, run->stream, run->times);
	return worker_leave_stream(worker, chunk ? add_chunk(worker, run, chunk)
						 : read_segment_run(worker, run));
}

static int compare_positions(const void *first, const void *second)
{
	const struct plan_run *a = first;
	const struct plan_run *b = second;

	return (a->position > b->position) - (a->position < b->position);
}

/* If the fleet rollup can replace the runs that start at first, describes it as one run. */
static bool can_replace_runs(struct worker *worker, const struct fleet_rollup *rollup,
			     const struct plan_run *first, size_t available, struct plan_run *whole)
{
	if (rollup->runs == 0 || rollup->runs > available ||
	    first[rollup->runs - 1].position > rollup->position)
		return false;
	*whole = *first;
	whole->position = rollup->position;
	whole->size = rollup->size;
	whole->times = worker->input.times = first->object->times;
	for (uint32_t i = 0; i < rollup->runs; i++) {
		if (first[i].rivals || !streams_agree(worker->filter, worker->options.buckets,
						      first->stream, first[i].stream, false))
			return false;
		whole->start_ns = MIN(whole->start_ns,
				      earliest_of(worker, first[i].stream, first[i].start_ns));
		whole->end_ns = MAX(whole->end_ns, first[i].end_ns);
	}
	return can_use_rollup(worker, first->stream, whole->start_ns, whole->end_ns);
}

/* Finding idle samples may need a run's blocks, and a fleet rollup has none. */
struct error *worker_list_runs(struct worker *worker, const struct plan_object *segment,
			       const struct run_set *set, GArray *listed_runs)
{
	const GPtrArray *planned = segment->runs;
	g_autoptr(GArray) rollups = g_array_new(false, false, sizeof(struct fleet_rollup));
	unsigned next = 0;
	unsigned kept = 0;

	if (planned->len > 1) {
		worker->reader.file = set->file;
		TRY(segment_read_fleet_rollups(&worker->reader, rollups));
	}
	for (unsigned i = 0; i < planned->len; i++)
		g_array_append_vals(listed_runs, g_ptr_array_index(planned, i), 1);
	g_array_sort(listed_runs, compare_positions);

	struct plan_run *runs = &g_array_index(listed_runs, struct plan_run, 0);
	const struct fleet_rollup *listed = (const struct fleet_rollup *)(void *)rollups->data;
	for (unsigned i = 0; i < planned->len; kept++) {
		struct plan_run whole;

		while (next < rollups->len && listed[next].first_run < runs[i].position)
			next++;
		if (next < rollups->len && listed[next].first_run == runs[i].position &&
		    !(set->idle_classifier &&
		      stream_may_idle(runs[i].stream, worker->filter->event)) &&
		    can_replace_runs(worker, &listed[next], &runs[i], planned->len - i, &whole)) {
			i += listed[next].runs;
			runs[kept] = whole;
		} else {
			runs[kept] = runs[i++];
		}
	}
	g_array_set_size(listed_runs, kept);
	return NULL;
}
