#include "collector/query/exec/replay.h"

#include "collector/query/exec/filter.h"
#include "collector/query/exec/run_set.h"
#include "collector/query/overlap.h"
#include "collector/query/warnings.h"
#include "collector/segment/rebuilder.h"

/* A segment that some streams are reading. */
struct open_segment {
	const struct plan_object *object;
	struct run_set *set;
	unsigned readers;
	bool without_samples; /* then it has no frame names to filter by */
};

/* The read position in one stream. */
struct stream_cursor {
	struct replay_stream described;
	const struct plan_stream *stream;
	bool without_samples;
	unsigned next_run, next_block, next_chunk;
	const struct plan_object *object;

	struct open_segment *segment;
	struct run_set *decoded; /* in place of a segment */
	struct run_index *index;
	struct block *read_block;
	const struct block *block;
	uint32_t *group_ids;
	bool *omitted_sidebands;
	Rebuilder *rebuilder;
	size_t charged;
};

struct replay {
	struct query_plan *plan;
	Symbolizer *symbolizer;
	Groups *groups;
	struct filter filter;
	struct segment_reader reader;
	GArray *cursors;
	GPtrArray *segments; /* struct open_segment */
};

static struct stream_cursor *cursor_at(const Replay *replay, unsigned stream)
{
	return &g_array_index(replay->cursors, struct stream_cursor, stream);
}

static void open_segment_free(void *data)
{
	struct open_segment *segment = data;

	run_set_free(segment->set);
	g_free(segment);
}

static void leave_block(Replay *replay, struct stream_cursor *cursor)
{
	g_clear_pointer(&cursor->rebuilder, rebuilder_free);
	g_clear_pointer(&cursor->group_ids, g_free);
	g_clear_pointer(&cursor->omitted_sidebands, g_free);
	g_clear_pointer(&cursor->read_block, block_free);
	cursor->block = NULL;
	budget_release(replay->plan->budget, (int64_t)cursor->charged);
	cursor->charged = 0;
}

static void leave_run(Replay *replay, struct stream_cursor *cursor)
{
	leave_block(replay, cursor);
	g_clear_pointer(&cursor->index, run_index_free);
	g_clear_pointer(&cursor->decoded, run_set_free);
	if (cursor->segment)
		cursor->segment->readers--;
	cursor->segment = NULL;
}

void replay_rewind(Replay *replay, unsigned stream)
{
	leave_run(replay, cursor_at(replay, stream));
	cursor_at(replay, stream)->next_run = 0;
}

void replay_free(Replay *replay)
{
	if (!replay)
		return;
	for (unsigned i = 0; i < replay->cursors->len; i++)
		leave_run(replay, cursor_at(replay, i));
	g_array_unref(replay->cursors);
	g_ptr_array_unref(replay->segments);
	segment_reader_clear(&replay->reader);
	groups_free(replay->groups);
	symbolizer_free(replay->symbolizer);
	query_plan_free(replay->plan);
	g_free(replay);
}

struct error *replay_open(struct query_context context, const struct selection *selection,
			  Replay **out)
{
	g_autoptr(QueryPlan) made = NULL;

	TRY(query_plan_make(context, selection, &made));
	TRY(overlaps_resolve(made, pin_table_objects(store_pins(context.store))));

	struct query_plan *plan = g_steal_pointer(&made);
	Replay *replay = g_new0(Replay, 1);
	replay->plan = plan;
	replay->symbolizer = selection_filters_stacks(selection)
				     ? symbolizer_new(context.symbols, selection, 0, plan->budget)
				     : NULL;
	replay->groups = groups_new(NULL, plan->budget);
	replay->filter = filter_make(selection, replay->groups, plan->selected_event);
	replay->reader = segment_reader_new();
	replay->cursors = g_array_new(false, false, sizeof(struct stream_cursor));
	replay->segments = g_ptr_array_new_with_free_func(open_segment_free);
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);
		struct stream_cursor cursor = {
			.described = { stream->host, stream->name, stream->start_ns, stream->end_ns,
				       stream->dropped_samples },
			.stream = stream,
		};
		if (stream->runs->len || stream->dropped_samples)
			g_array_append_val(replay->cursors, cursor);
	}
	*out = replay;
	return NULL;
}

GPtrArray *replay_warnings(const Replay *replay)
{
	return warnings_of_plan(replay->plan);
}

unsigned replay_stream_count(const Replay *replay)
{
	return replay->cursors->len;
}

const struct replay_stream *replay_stream_at(const Replay *replay, unsigned stream)
{
	return &cursor_at(replay, stream)->described;
}

struct error *replay_charge(Replay *replay, int64_t bytes)
{
	return budget_charge(replay->plan->budget, bytes);
}

static Objects *objects_of(const Replay *replay)
{
	return pin_table_objects(store_pins(replay->plan->context.store));
}

static Symbolizer *symbolizer_of(const Replay *replay, const struct stream_cursor *cursor)
{
	return cursor->without_samples ? NULL : replay->symbolizer;
}

/* A segment that nobody reads stays open until another is needed: the next stream may want it. */
static struct error *join_segment(Replay *replay, struct stream_cursor *cursor)
{
	g_autoptr(RunSet) set = NULL;

	for (unsigned i = 0; i < replay->segments->len; i++) {
		struct open_segment *segment = g_ptr_array_index(replay->segments, i);
		if (segment->object == cursor->object &&
		    (cursor->without_samples || !segment->without_samples)) {
			cursor->segment = segment;
			segment->readers++;
			return NULL;
		}
	}
	for (unsigned i = replay->segments->len; i-- > 0;) {
		if (((struct open_segment *)g_ptr_array_index(replay->segments, i))->readers == 0)
			g_ptr_array_remove_index_fast(replay->segments, i);
	}
	TRY(run_set_open_segment(objects_of(replay), replay->plan->budget, cursor->object,
				 !cursor->without_samples, &replay->reader, &set));
	TRY(run_set_symbolize(set, symbolizer_of(replay, cursor)));
	cursor->segment = g_memdup2(&(struct open_segment){ cursor->object, g_steal_pointer(&set),
							    1, cursor->without_samples },
				    sizeof(struct open_segment));
	g_ptr_array_add(replay->segments, cursor->segment);
	return NULL;
}

/* Leaves out the loss that an overlapping stream makes up for, or reports itself. */
static void omit_covered_loss(struct stream_cursor *cursor, const struct block *block)
{
	cursor->omitted_sidebands = g_new(bool, block->sidebands->len);
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = i + chunk->sidebands; i < past; i++)
			cursor->omitted_sidebands[i] =
				overlap_sideband_share(
					cursor->stream->overlap, chunk,
					&g_array_index(block->sidebands, struct sideband, i)) == 0;
	}
	rebuilder_omit_sidebands(cursor->rebuilder, cursor->omitted_sidebands);
}

static struct error *enter_block(Replay *replay, struct stream_cursor *cursor,
				 const struct run_set *set, const struct block *block)
{
	cursor->block = block;
	cursor->next_chunk = 0;
	cursor->rebuilder = rebuilder_new(cursor->without_samples ? NULL : set->dictionary, block);
	if (cursor->stream->overlap)
		omit_covered_loss(cursor, block);
	if (cursor->without_samples)
		return NULL;

	struct filter_input input = run_set_filter_input(set, cursor->stream);
	cursor->group_ids = g_new(uint32_t, block->samples->len);
	TRY(filter_block(&replay->filter, &input, block, cursor->group_ids));
	for (uint32_t i = 0; i < block->samples->len; i++)
		cursor->group_ids[i] =
			group_is_selected(cursor->group_ids[i]) ? 0 : SAMPLE_REJECTED;
	return NULL;
}

static struct error *enter_run(Replay *replay, struct stream_cursor *cursor)
{
	const struct plan_run *run =
		&g_array_index(cursor->stream->runs, struct plan_run, cursor->next_run++);

	cursor->object = run->object;
	if (run->object->is_pack) {
		/* Damage is an error here, or an incomplete download would look whole. */
		TRY(run_set_open_chunks(objects_of(replay), replay->plan->budget, run, 1, NULL,
					&cursor->decoded));
		TRY(run_set_symbolize(cursor->decoded, symbolizer_of(replay, cursor)));
		return enter_block(replay, cursor, cursor->decoded,
				   g_ptr_array_index(cursor->decoded->blocks, 0));
	}
	TRY(join_segment(replay, cursor));

	struct block_bounds bounds = run_set_bounds(cursor->segment->set, cursor->stream);
	cursor->index = run_index_new();
	cursor->next_block = 0;
	replay->reader.file = cursor->segment->set->file;
	return segment_read_index(&replay->reader, run->position, run->size, &bounds,
				  cursor->index);
}

static struct error *read_block(Replay *replay, struct stream_cursor *cursor)
{
	const struct block_extent *extent =
		&g_array_index(cursor->index->blocks, struct block_extent, cursor->next_block++);
	const struct run_set *set = cursor->segment->set;
	struct block_bounds bounds = run_set_bounds(set, cursor->stream);

	if (!selection_touches(replay->plan->selection, extent->start_ns, extent->end_ns))
		return NULL;
	cursor->read_block = block_new();
	replay->reader.file = set->file;
	TRY(segment_read_block(&replay->reader, extent,
			       cursor->without_samples ? BLOCK_RECORDS : BLOCK_WHOLE, &bounds,
			       cursor->read_block));
	TRY(budget_track(replay->plan->budget, &cursor->charged, block_memory(cursor->read_block)));
	return enter_block(replay, cursor, set, cursor->read_block);
}

static struct error *advance(Replay *replay, struct stream_cursor *cursor, struct chunk **chunk,
			     struct time_map *map)
{
	for (;;) {
		if (cursor->block && cursor->next_chunk < cursor->block->chunks->len) {
			*map = block_chunk_at(cursor->block, cursor->next_chunk++)->map;
			if (selection_touches(replay->plan->selection, map->fleet_start,
					      map->fleet_end))
				return rebuilder_next(cursor->rebuilder, cursor->group_ids, chunk);
			rebuilder_skip(cursor->rebuilder);
		} else if (cursor->index && cursor->next_block < cursor->index->blocks->len) {
			leave_block(replay, cursor);
			TRY(read_block(replay, cursor));
		} else {
			leave_run(replay, cursor);
			if (cursor->next_run == cursor->stream->runs->len)
				return NULL;
			TRY(enter_run(replay, cursor));
		}
	}
}

static struct error *next_chunk(Replay *replay, unsigned stream, bool without_samples,
				struct chunk **chunk, struct time_map *map)
{
	struct stream_cursor *cursor = cursor_at(replay, stream);

	/* A pass over a stream is either with samples or without them throughout. */
	g_assert(!cursor->block || cursor->without_samples == without_samples);
	cursor->without_samples = without_samples;
	*chunk = NULL;

	struct error *err = advance(replay, cursor, chunk, map);
	return err && err->code == ERROR_DAMAGED
		       ? error_wrap(err, "%s is damaged", cursor->object->name)
		       : err;
}

struct error *replay_next(Replay *replay, unsigned stream, struct chunk **chunk,
			  struct time_map *map)
{
	return next_chunk(replay, stream, false, chunk, map);
}

struct error *replay_next_without_samples(Replay *replay, unsigned stream, struct chunk **chunk,
					  struct time_map *map)
{
	return next_chunk(replay, stream, true, chunk, map);
}
