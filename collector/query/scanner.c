#include "collector/query/scanner.h"

#include <math.h>

#include "collector/query/overlap.h"
#include "shared/perf/abi.h"

struct scanner {
	struct scanner_options options;
	struct tally *tally;
	struct sum *points; /* the tally's, for the run being read */
	Folder *folder;     /* NULL unless stacks are wanted */
	const struct run_source *source;
	struct sifted sifted;
	Idling *idling; /* the source's, if the run being read may hold any */

	struct segment_reader reader;
	struct run_index *index;
	struct block *block;
	GArray *rows, *verdicts;
	size_t charged;
};

Scanner *scanner_new(const struct scanner_options *options)
{
	Scanner *scanner = g_new0(Scanner, 1);

	scanner->options = *options;
	scanner->tally = tally_new(options->plan->events->len, options->steps);
	scanner->points = scanner->tally->points;
	if (options->consumer)
		scanner->folder =
			folder_new(options->consumer, options->plan->budget, options->fold_bytes);
	scanner->reader = segment_reader_new();
	scanner->index = run_index_new();
	scanner->block = block_new();
	scanner->rows = g_array_new(false, false, sizeof(struct stack_sum));
	scanner->verdicts = g_array_new(false, false, sizeof(uint32_t));
	return scanner;
}

void scanner_free(Scanner *scanner)
{
	if (!scanner)
		return;
	budget_release(scanner->options.plan->budget, (int64_t)scanner->charged);
	tally_free(scanner->tally);
	folder_free(scanner->folder);
	segment_reader_clear(&scanner->reader);
	run_index_free(scanner->index);
	block_free(scanner->block);
	g_array_unref(scanner->rows);
	g_array_unref(scanner->verdicts);
	g_free(scanner);
}

struct segment_reader *scanner_reader(Scanner *scanner)
{
	return &scanner->reader;
}

const struct tally *scanner_tally(const Scanner *scanner)
{
	return scanner->tally;
}

void scanner_enter(Scanner *scanner, const struct run_source *source)
{
	scanner->source = source;
	scanner->reader.file = source->file;
	scanner->sifted.dictionary = source->dictionary;
	scanner->sifted.focused = source->names ? frame_names_focused(source->names) : NULL;
	if (scanner->folder)
		folder_start(scanner->folder, source->dictionary, source->names);
}

struct error *scanner_leave(Scanner *scanner)
{
	return scanner->folder ? folder_finish(scanner->folder) : NULL;
}

static struct event_tally *event_tally_of(Scanner *scanner, uint32_t event)
{
	return &scanner->tally->events[scanner->sifted.stream->events[event]];
}

static void add_notes(Scanner *scanner, const struct note_sum *notes)
{
	if (notes->type != NOTE_UNSAMPLED)
		tally_count_records(scanner->tally, notes->type, notes->records);
	event_tally_add_loss(event_tally_of(scanner, notes->event), notes->type, notes->records,
			     notes->lost);
}

static void add_block_notes(Scanner *scanner, const struct block *block)
{
	const Overlap *overlap = scanner->sifted.stream->overlap;

	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = i + chunk->notes; i < past; i++) {
			const struct note *note = &g_array_index(block->notes, struct note, i);
			int64_t time = time_map_apply(&chunk->map, note->time);

			if (!selection_covers(scanner->options.plan->selection, time, time))
				continue;

			double share = overlap ? overlap_note_share(overlap, chunk, note) : 1;
			if (share > 0)
				add_notes(scanner,
					  &(struct note_sum){ note->type, note->event, 1,
							      share_of_count(note->lost, share) });
		}
	}
}

static bool within_one_step(const struct steps *steps, int64_t start_ns, int64_t end_ns)
{
	return !steps || steps_index(steps, start_ns) == steps_index(steps, end_ns);
}

/* Whether samples of this span can be summed without looking at their times. */
static bool time_is_settled(const Scanner *scanner, int64_t start_ns, int64_t end_ns)
{
	return !scanner->options.blocks &&
	       selection_covers(scanner->options.plan->selection, start_ns, end_ns) &&
	       within_one_step(scanner->options.steps, start_ns, end_ns);
}

bool scanner_can_use_rollup(const Scanner *scanner, int64_t start_ns, int64_t end_ns)
{
	return time_is_settled(scanner, start_ns, end_ns) &&
	       !sieve_needs_samples(scanner->options.sieve) && scanner->options.square_unit == 0;
}

static inline void add_point(Scanner *scanner, int64_t time, uint32_t group, struct sum sum,
			     struct sum idling)
{
	size_t step = steps_index(scanner->options.steps, time);

	sum_add(&scanner->points[step], sum.samples, sum.period);
	if (idling.samples)
		tally_add_idling(scanner->tally, &scanner->points[step] - scanner->tally->points,
				 idling);
	if (scanner->options.steps->by_group && sum.samples)
		tally_add_cell(scanner->tally, (struct cell){ group, step },
			       sum.period - idling.period);
}

static void add_points(Scanner *scanner, const struct block *block, const uint32_t *verdicts)
{
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct time_map *map = &block_chunk_at(block, c)->map;
		bool settled = time_is_settled(scanner, map->fleet_start, map->fleet_end);

		for (uint32_t past = i + block_chunk_at(block, c)->samples; i < past; i++) {
			const struct block_sample *sample = &block_samples(block)[i];
			if (!verdict_takes(verdicts[i]))
				continue;

			int64_t time =
				settled ? map->fleet_start : time_map_apply(map, sample->time);
			struct sum sum = { 1, sample->period };
			bool idling =
				scanner->idling && idling_in_sample(scanner->idling, block, sample);
			add_point(scanner, time, verdicts[i], sum,
				  idling ? sum : (struct sum){ 0 });
		}
	}
}

static void add_stacks(Scanner *scanner, const struct block *block, const uint32_t *verdicts)
{
	for (uint32_t i = 0, past = 0; i < block->samples->len; i = past) {
		while (past < block->samples->len && verdicts[past] == verdicts[i])
			past++;
		if (!verdict_takes(verdicts[i]))
			continue;

		struct stack_sum *sum = folder_add(scanner->folder, verdicts[i], past - i);
		for (const struct block_sample *sample = &block_samples(block)[i]; i < past;
		     i++, sample++)
			*sum++ = (struct stack_sum){ sample->stack, 1, sample->period };
	}
}

static void square_periods(struct block_sample *samples, size_t count, double unit)
{
	for (size_t i = 0; i < count; i++) {
		double units = (double)samples[i].period / unit;
		samples[i].period = (uint64_t)MIN(ceil(units * units), 0x1p62);
	}
}

static struct error *add_block(Scanner *scanner, const struct block *block)
{
	uint32_t *verdicts =
		(uint32_t *)(void *)g_array_set_size(scanner->verdicts, block->samples->len)->data;

	TRY(sieve_block(scanner->options.sieve, &scanner->sifted, block, verdicts));
	add_block_notes(scanner, block);
	if (scanner->options.square_unit > 0)
		square_periods(block_samples(block), block->samples->len,
			       scanner->options.square_unit);
	if (scanner->options.blocks)
		TRY(scanner->options.blocks->take(scanner->options.blocks->context, scanner->source,
						  block, verdicts));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct lane *lane = interner_at(&block->lanes, struct lane, sample->lane);
		struct event_tally *event = event_tally_of(scanner, lane->event);

		if (verdicts[i] == VERDICT_OUTSIDE)
			continue;
		event->considered++;
		event->considered_period += sample->period;
		if (!verdict_takes(verdicts[i]))
			continue;
		event->cut_stacks += !!(lane->misc & MISC_STACK_CUT);
		sum_add(&event->taken, 1, sample->period);
		sum_add(tally_group(scanner->tally, verdicts[i]), 1, sample->period);
	}
	if (scanner->options.steps)
		add_points(scanner, block, verdicts);
	if (!scanner->folder)
		return NULL;
	add_stacks(scanner, block, verdicts);
	return folder_fold_if_full(scanner->folder);
}

static bool needs_stacks(const Scanner *scanner)
{
	return scanner->folder || scanner->options.blocks || scanner->sifted.focused ||
	       scanner->idling;
}

static struct error *read_blocks(Scanner *scanner, const struct plan_run *run,
				 const struct block_bounds *bounds)
{
	for (unsigned i = 0; i < scanner->index->blocks->len; i++) {
		const struct block_place *place =
			&g_array_index(scanner->index->blocks, struct block_place, i);
		unsigned parts = BLOCK_SAMPLES | (needs_stacks(scanner) ? BLOCK_STACKS : 0);

		if (!selection_touches(scanner->options.plan->selection, place->start_ns,
				       place->end_ns))
			continue;
		if (run->rivals || !time_is_settled(scanner, place->start_ns, place->end_ns))
			parts |= BLOCK_TIMES;
		TRY(segment_read_block(&scanner->reader, place, parts, bounds, scanner->block));
		TRY(add_block(scanner, scanner->block));
	}
	return NULL;
}

/* Moves the rows in focus to the front, and leaves group with their count and sums. */
static void keep_focused(const bool *focused, struct stack_sum *rows, struct rollup_group *group)
{
	uint32_t count = group->rows;

	group->rows = 0;
	group->samples = group->period = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (!focused[rows[i].stack])
			continue;
		group->samples += rows[i].samples;
		group->period += rows[i].period;
		rows[group->rows++] = rows[i];
	}
}

static struct error *add_rollup_group(Scanner *scanner, const struct plan_run *run,
				      struct rollup_group group, size_t first_row)
{
	struct event_tally *event = event_tally_of(scanner, group.event);
	struct stack_sum *rows =
		needs_stacks(scanner) ? &g_array_index(scanner->rows, struct stack_sum, first_row)
				      : NULL;
	uint32_t verdict = VERDICT_UNMATCHED;

	event->considered += group.samples;
	event->considered_period += group.period;
	TRY(sieve_task(scanner->options.sieve, &scanner->sifted,
		       &(struct task){ .comm = group.comm, .cgroup = group.cgroup }, 0, &verdict));
	if (!verdict_takes(verdict))
		return NULL;
	if (scanner->sifted.focused)
		keep_focused(scanner->sifted.focused, rows, &group);

	event->cut_stacks += group.stacks_cut ? group.samples : 0;
	sum_add(&event->taken, group.samples, group.period);
	sum_add(tally_group(scanner->tally, verdict), group.samples, group.period);
	if (scanner->options.steps)
		add_point(scanner, run->start_ns, verdict,
			  (struct sum){ group.samples, group.period },
			  scanner->idling ? idling_in_group(scanner->idling, &group, rows)
					  : (struct sum){ 0 });
	if (scanner->folder && group.rows)
		memcpy(folder_add(scanner->folder, verdict, group.rows), rows,
		       group.rows * sizeof(*rows));
	return NULL;
}

static struct error *add_rollup(Scanner *scanner, const struct plan_run *run)
{
	const struct run_index *index = scanner->index;
	size_t first_row = 0;

	for (unsigned i = 0; i < index->note_sums->len; i++)
		add_notes(scanner, &g_array_index(index->note_sums, struct note_sum, i));
	for (unsigned i = 0; i < index->groups->len; i++) {
		const struct rollup_group *group =
			&g_array_index(index->groups, struct rollup_group, i);

		if (sieve_takes_event(scanner->options.sieve, run->stream, group->event) &&
		    !overlap_covers_group(run, scanner->source->dictionary, group))
			TRY(add_rollup_group(scanner, run, *group, first_row));
		first_row += group->rows;
	}
	return scanner->folder ? folder_fold_if_full(scanner->folder) : NULL;
}

static struct error *read_segment_run(Scanner *scanner, const struct plan_run *run)
{
	struct block_bounds bounds = run_source_bounds(scanner->source, run->stream);

	TRY(segment_read_index(&scanner->reader, run->position, run->size, &bounds,
			       scanner->index));
	if (scanner->idling && !idling_may_be_in_groups(scanner->idling, scanner->index->groups))
		scanner->idling = NULL;
	if (!overlap_allows_rollup(run, scanner->index->note_sums) ||
	    !scanner_can_use_rollup(scanner, run->start_ns, run->end_ns) ||
	    (!scanner->index->rows_size && needs_stacks(scanner)))
		return read_blocks(scanner, run, &bounds);

	if (needs_stacks(scanner))
		TRY(segment_read_rows(&scanner->reader, scanner->index, &bounds, scanner->rows));
	if (scanner->idling &&
	    idling_needs_samples(scanner->idling, scanner->index->groups, scanner->rows))
		return read_blocks(scanner, run, &bounds);
	return add_rollup(scanner, run);
}

static struct error *read_run(Scanner *scanner, const struct plan_run *run, size_t index)
{
	const struct block *chunk =
		run->object->is_pack ? g_ptr_array_index(scanner->source->blocks, index) : NULL;

	scanner->sifted.stream = run->stream;
	scanner->idling = scanner->source->idling;
	if (scanner->idling && !stream_may_idle(run->stream, scanner->options.sieve->event))
		scanner->idling = NULL;
	if (chunk)
		TRY(add_block(scanner, chunk));
	else if (!run->object->is_pack)
		TRY(read_segment_run(scanner, run));

	/* The codec's scratch space is about as large again. */
	size_t size =
		2 * (block_memory(scanner->block) + scanner->rows->len * sizeof(struct stack_sum)) +
		tally_memory(scanner->tally);
	return budget_track(scanner->options.plan->budget, &scanner->charged,
			    MAX(size, scanner->charged));
}

struct error *scanner_read(Scanner *scanner, const struct plan_run *run, size_t index)
{
	const struct steps *steps = scanner->options.steps;

	if (!steps || !steps->rows)
		return read_run(scanner, run, index);

	/* The event's tally starts from nothing, so that it shows what this run adds. */
	size_t row = GPOINTER_TO_SIZE(g_hash_table_lookup(steps->rows, run->stream->host));
	struct event_tally *event = &scanner->tally->events[scanner->options.sieve->event];
	struct event_tally before = *event;

	*event = (struct event_tally){ 0 };
	scanner->points = scanner->tally->points + row * steps->count;

	struct error *err = read_run(scanner, run, index);
	event_tally_add(&scanner->tally->rows[row], event);
	event_tally_add(event, &before);
	return err;
}
