#include "collector/query/replay.h"

#include "collector/query/caveats.h"
#include "collector/query/overlap.h"
#include "collector/query/sieve.h"
#include "collector/query/source.h"
#include "collector/segment/rebuilder.h"

/* A segment that some streams are reading. */
struct open_segment {
	const struct plan_object *object;
	struct run_source *source;
	unsigned readers;
	bool outline; /* then it cannot tell what is in focus, though it may have a dictionary */
};

/* Where one stream is. */
struct position {
	struct replay_stream described;
	const struct plan_stream *stream;
	bool outline;
	unsigned next_run, next_block, next_chunk;
	const struct plan_object *object;

	struct open_segment *segment;
	struct run_source *decoded; /* in place of a segment */
	struct run_index *index;
	struct block *read_block;
	const struct block *block;
	uint32_t *verdicts;
	bool *omitted_notes;
	Rebuilder *rebuilder;
	size_t charged;
};

struct replay {
	struct service *service;
	struct query_plan *plan;
	Places *places;
	Groups *groups;
	struct sieve sieve;
	struct segment_reader reader;
	GArray *positions;
	GPtrArray *segments; /* struct open_segment */
};

static struct position *position_at(const Replay *replay, unsigned stream)
{
	return &g_array_index(replay->positions, struct position, stream);
}

static void open_segment_free(void *data)
{
	struct open_segment *segment = data;

	run_source_free(segment->source);
	g_free(segment);
}

static void leave_block(Replay *replay, struct position *position)
{
	g_clear_pointer(&position->rebuilder, rebuilder_free);
	g_clear_pointer(&position->verdicts, g_free);
	g_clear_pointer(&position->omitted_notes, g_free);
	g_clear_pointer(&position->read_block, block_free);
	position->block = NULL;
	budget_release(replay->plan->budget, (int64_t)position->charged);
	position->charged = 0;
}

static void leave_run(Replay *replay, struct position *position)
{
	leave_block(replay, position);
	g_clear_pointer(&position->index, run_index_free);
	g_clear_pointer(&position->decoded, run_source_free);
	if (position->segment)
		position->segment->readers--;
	position->segment = NULL;
}

void replay_rewind(Replay *replay, unsigned stream)
{
	leave_run(replay, position_at(replay, stream));
	position_at(replay, stream)->next_run = 0;
}

void replay_free(Replay *replay)
{
	if (!replay)
		return;
	for (unsigned i = 0; i < replay->positions->len; i++)
		leave_run(replay, position_at(replay, i));
	g_array_unref(replay->positions);
	g_ptr_array_unref(replay->segments);
	segment_reader_clear(&replay->reader);
	groups_free(replay->groups);
	places_free(replay->places);
	query_plan_free(replay->plan);
	g_free(replay);
}

struct error *replay_open(struct service *service, const struct selection *selection, Replay **out)
{
	g_autoptr(QueryPlan) made = NULL;

	TRY(query_plan_make(service, selection, &made));
	TRY(overlaps_resolve(made, pin_board_objects(store_pins(service->store))));

	struct query_plan *plan = g_steal_pointer(&made);
	Replay *replay = g_new0(Replay, 1);
	replay->service = service;
	replay->plan = plan;
	replay->places =
		selection->focus ? places_new(service->symbols, selection, 0, plan->budget) : NULL;
	replay->groups = groups_new(NULL, plan->budget);
	replay->sieve = sieve_make(selection, replay->groups, plan_selected_event(plan));
	replay->reader = segment_reader_new();
	replay->positions = g_array_new(false, false, sizeof(struct position));
	replay->segments = g_ptr_array_new_with_free_func(open_segment_free);
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);
		struct position position = {
			.described = { stream->host, stream->name, stream->start_ns, stream->end_ns,
				       stream->dropped_samples },
			.stream = stream,
		};
		if (stream->runs->len || stream->dropped_samples)
			g_array_append_val(replay->positions, position);
	}
	*out = replay;
	return NULL;
}

void replay_add_warnings(const Replay *replay, Request *request)
{
	caveats_of_plan_add_to_headers(replay->plan, request);
}

unsigned replay_stream_count(const Replay *replay)
{
	return replay->positions->len;
}

const struct replay_stream *replay_stream_at(const Replay *replay, unsigned stream)
{
	return &position_at(replay, stream)->described;
}

struct error *replay_charge(Replay *replay, int64_t bytes)
{
	return budget_charge(replay->plan->budget, bytes);
}

/* A download that lacks samples must not pass for whole. */
static struct error *refuse_damage(void *context, const struct plan_object *object,
				   struct error *err)
{
	return err;
}

static struct source_options source_options_of(const Replay *replay, bool outline)
{
	Objects *objects = pin_board_objects(store_pins(replay->service->store));

	return (struct source_options){ objects, replay->plan->budget,
					outline ? NULL : replay->places, !outline, refuse_damage };
}

/* A segment that nobody reads stays open until another is needed: the next stream may want it. */
static struct error *join_segment(Replay *replay, struct position *position)
{
	struct source_options options = source_options_of(replay, position->outline);
	struct run_source *source = NULL;

	for (unsigned i = 0; i < replay->segments->len; i++) {
		struct open_segment *segment = g_ptr_array_index(replay->segments, i);
		if (segment->object == position->object &&
		    (position->outline || !segment->outline)) {
			position->segment = segment;
			segment->readers++;
			return NULL;
		}
	}
	for (unsigned i = replay->segments->len; i-- > 0;) {
		if (((struct open_segment *)g_ptr_array_index(replay->segments, i))->readers == 0)
			g_ptr_array_remove_index_fast(replay->segments, i);
	}
	TRY(run_source_open_segment(&options, position->object, &replay->reader, &source));
	position->segment =
		g_memdup2(&(struct open_segment){ position->object, source, 1, position->outline },
			  sizeof(struct open_segment));
	g_ptr_array_add(replay->segments, position->segment);
	return NULL;
}

/* Leaves out the loss that another stream makes up for, or tells of itself. */
static void omit_covered_loss(struct position *position, const struct block *block)
{
	position->omitted_notes = g_new(bool, block->notes->len);
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = i + chunk->notes; i < past; i++)
			position->omitted_notes[i] =
				overlap_note_share(position->stream->overlap, chunk,
						   &g_array_index(block->notes, struct note, i)) ==
				0;
	}
	rebuilder_omit_notes(position->rebuilder, position->omitted_notes);
}

static struct error *enter_block(Replay *replay, struct position *position,
				 const struct run_source *source, const struct block *block)
{
	position->block = block;
	position->next_chunk = 0;
	position->rebuilder = rebuilder_new(position->outline ? NULL : source->dictionary, block);
	if (position->stream->overlap)
		omit_covered_loss(position, block);
	if (position->outline)
		return NULL;

	struct sifted sifted = { position->stream, source->dictionary,
				 source->names ? frame_names_focused(source->names) : NULL };
	position->verdicts = g_new(uint32_t, block->samples->len);
	TRY(sieve_block(&replay->sieve, &sifted, block, position->verdicts));
	for (uint32_t i = 0; i < block->samples->len; i++)
		position->verdicts[i] = verdict_takes(position->verdicts[i]) ? 0 : SAMPLE_REJECTED;
	return NULL;
}

static struct error *enter_run(Replay *replay, struct position *position)
{
	const struct plan_run *run =
		&g_array_index(position->stream->runs, struct plan_run, position->next_run++);

	position->object = run->object;
	if (run->object->is_pack) {
		struct source_options options = source_options_of(replay, position->outline);

		TRY(run_source_open_chunks(&options, run, 1, &position->decoded));
		return enter_block(replay, position, position->decoded,
				   g_ptr_array_index(position->decoded->blocks, 0));
	}
	TRY(join_segment(replay, position));

	struct block_bounds bounds = run_source_bounds(position->segment->source, position->stream);
	position->index = run_index_new();
	position->next_block = 0;
	replay->reader.file = position->segment->source->file;
	return segment_read_index(&replay->reader, run->position, run->size, &bounds,
				  position->index);
}

static struct error *read_block(Replay *replay, struct position *position)
{
	const struct block_place *place =
		&g_array_index(position->index->blocks, struct block_place, position->next_block++);
	const struct run_source *source = position->segment->source;
	struct block_bounds bounds = run_source_bounds(source, position->stream);

	if (!selection_touches(replay->plan->selection, place->start_ns, place->end_ns))
		return NULL;
	position->read_block = block_new();
	replay->reader.file = source->file;
	TRY(segment_read_block(&replay->reader, place,
			       position->outline ? BLOCK_RECORDS : BLOCK_WHOLE, &bounds,
			       position->read_block));
	TRY(budget_track(replay->plan->budget, &position->charged,
			 block_memory(position->read_block)));
	return enter_block(replay, position, source, position->read_block);
}

static struct error *advance(Replay *replay, struct position *position, struct chunk **chunk,
			     struct time_map *map)
{
	for (;;) {
		if (position->block && position->next_chunk < position->block->chunks->len) {
			*map = block_chunk_at(position->block, position->next_chunk++)->map;
			if (selection_touches(replay->plan->selection, map->fleet_start,
					      map->fleet_end))
				return rebuilder_next(position->rebuilder, position->verdicts,
						      chunk);
			rebuilder_skip(position->rebuilder);
		} else if (position->index && position->next_block < position->index->blocks->len) {
			leave_block(replay, position);
			TRY(read_block(replay, position));
		} else {
			leave_run(replay, position);
			if (position->next_run == position->stream->runs->len)
				return NULL;
			TRY(enter_run(replay, position));
		}
	}
}

static struct error *next_chunk(Replay *replay, unsigned stream, bool outline, struct chunk **chunk,
				struct time_map *map)
{
	struct position *position = position_at(replay, stream);

	/* One pass over a stream is of one kind. */
	g_assert(!position->block || position->outline == outline);
	position->outline = outline;
	*chunk = NULL;

	struct error *err = advance(replay, position, chunk, map);
	return err && err->code == ERROR_DAMAGED
		       ? error_wrap(err, "%s is damaged", position->object->name)
		       : err;
}

struct error *replay_next(Replay *replay, unsigned stream, struct chunk **chunk,
			  struct time_map *map)
{
	return next_chunk(replay, stream, false, chunk, map);
}

struct error *replay_next_outline(Replay *replay, unsigned stream, struct chunk **chunk,
				  struct time_map *map)
{
	return next_chunk(replay, stream, true, chunk, map);
}
