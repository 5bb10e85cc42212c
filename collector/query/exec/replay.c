#include "collector/query/exec/replay.h"

#include "collector/query/exec/event_fields.h"
#include "collector/query/exec/query.h"
#include "collector/query/exec/run_set.h"
#include "collector/query/exec/scope_scan.h"
#include "collector/query/exec/wakers.h"
#include "collector/query/label_keys.h"
#include "collector/query/overlap.h"
#include "collector/query/warnings.h"
#include "collector/segment/rebuilder.h"
#include "collector/store/stored_object.h"

enum {
	OPEN_SEGMENTS_MAX = 64,
	BLOCKS_SHARE = 8, /* a divisor of the budget */
	OPEN_BLOCK_BYTES = 8 << 10,
};

struct open_segment {
	const struct plan_object *object;
	struct run_set *set;
	bool without_samples; /* then it has no dictionary */
};

/* A decoded block, and the read position in it. */
typedef struct open_block {
	Replay *replay;
	struct replay_position next;
	const struct open_segment *segment; /* NULL for a chunk of a pack */
	struct run_set *decoded;            /* in place of a segment */
	struct block *read_block;
	const struct block *block;
	WaitCutter *cutter;                   /* NULL if the selection takes all of the block */
	const struct wait *waits;             /* the cutter's, or NULL */
	const struct sample_extras *redacted; /* the cutter's, for a scope of tasks */
	struct wait_details details;          /* of the sample being rebuilt */
	uint32_t *group_ids;
	bool *omitted_sidebands;
	Rebuilder *rebuilder;
	size_t charged;
	GList link;
} OpenBlock;

struct stream_entry {
	struct replay_stream described;
	const struct plan_stream *stream;
	OpenBlock *open; /* or NULL */
};

struct replay {
	struct query_plan *plan;
	Symbolizer *symbolizer;
	Groups *groups;
	struct filter filter;
	GPtrArray *key_warnings;
	Wakers *wakers; /* or NULL */
	GMutex lock;    /* for all that follows */
	struct segment_reader reader;
	GArray *streams; /* struct stream_entry */
	/* In both, the least recently used comes first. */
	GQueue segments, blocks;
	size_t blocks_memory;
};

static struct stream_entry *entry_at(const Replay *replay, unsigned stream)
{
	return &g_array_index(replay->streams, struct stream_entry, stream);
}

static const struct plan_run *run_at(const Replay *replay, struct replay_position position)
{
	return &g_array_index(entry_at(replay, position.stream)->stream->runs, struct plan_run,
			      position.run);
}

static void open_block_free(OpenBlock *open)
{
	rebuilder_free(open->rebuilder);
	wait_cutter_free(open->cutter);
	g_free(open->group_ids);
	g_free(open->omitted_sidebands);
	block_free(open->read_block);
	run_set_free(open->decoded);
	budget_release(open->replay->plan->budget, (int64_t)open->charged);
	g_free(open);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OpenBlock, open_block_free)

static void keep_block(Replay *replay, OpenBlock *open)
{
	open->link.data = entry_at(replay, open->next.stream)->open = open;
	g_queue_push_tail_link(&replay->blocks, &open->link);
	replay->blocks_memory += open->charged;
}

static OpenBlock *take_block(Replay *replay, OpenBlock *open)
{
	entry_at(replay, open->next.stream)->open = NULL;
	g_queue_unlink(&replay->blocks, &open->link);
	replay->blocks_memory -= open->charged;
	return open;
}

static void close_segment(Replay *replay, GList *link)
{
	g_autofree struct open_segment *segment = link->data;

	for (GList *next = replay->blocks.head; next;) {
		OpenBlock *open = next->data;

		next = next->next;
		if (open->segment == segment)
			open_block_free(take_block(replay, open));
	}
	run_set_free(segment->set);
	g_queue_delete_link(&replay->segments, link);
}

void replay_free(Replay *replay)
{
	if (!replay)
		return;
	while (replay->segments.head)
		close_segment(replay, replay->segments.head);
	g_array_unref(replay->streams);
	segment_reader_clear(&replay->reader);
	g_ptr_array_unref(replay->key_warnings);
	wakers_free(replay->wakers);
	groups_free(replay->groups);
	symbolizer_free(replay->symbolizer);
	query_plan_free(replay->plan);
	g_mutex_clear(&replay->lock);
	g_free(replay);
}

/* A download sends its warnings before it has read a sample, so a query meets the pods first. */
static struct error *warn_of_pods(const struct query_plan *plan, GPtrArray *warnings)
{
	g_autoptr(Query) query = NULL;

	if (!plan->pods || plan->selection->scopes_pods)
		return NULL;
	TRY(query_open(plan->context, selection_copy(plan->selection), &query));
	TRY(query_sum(query, &(struct query_options){ .all_events = true }));
	plan_warn_of_pods(query->plan, warnings);
	return NULL;
}

struct error *replay_open(struct query_context context, struct selection *selection, Replay **out)
{
	g_autoptr(QueryPlan) made = NULL;

	TRY(label_keys_settle(context.catalog, selection));
	TRY(scope_find_presence(context, selection, plan_needs_of_samples(selection), NULL));
	TRY(query_plan_make(context, selection, &made));
	TRY(overlaps_resolve(made, pin_table_objects(store_pins(context.store))));

	struct query_plan *plan = g_steal_pointer(&made);
	g_autoptr(Replay) replay = g_new0(Replay, 1);
	g_mutex_init(&replay->lock);
	replay->plan = plan;
	replay->symbolizer = selection_filters_stacks(selection)
				     ? symbolizer_new(context.symbols, selection, 0, plan->budget)
				     : NULL;
	replay->groups = groups_new(NULL, plan->budget);
	replay->filter = filter_make(selection, plan, replay->groups, plan->selected_event);
	replay->reader = segment_reader_new();
	replay->streams = g_array_new(false, false, sizeof(struct stream_entry));
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);
		struct stream_entry entry = {
			.described = { stream->host, stream->name, stream->start_ns, stream->end_ns,
				       stream->dropped_samples },
			.stream = stream,
		};
		if (stream->runs->len || stream->dropped_samples)
			g_array_append_val(replay->streams, entry);
	}
	replay->key_warnings = g_ptr_array_new_with_free_func(g_free);
	TRY(event_fields_check(plan, &replay->filter, replay->key_warnings));
	TRY(warn_of_pods(plan, replay->key_warnings));
	TRY(wakers_find(plan, &replay->filter, &replay->wakers));
	replay->filter.wakers = replay->wakers;
	*out = g_steal_pointer(&replay);
	return NULL;
}

GPtrArray *replay_warnings(const Replay *replay)
{
	GPtrArray *warnings = warnings_of_plan(replay->plan);

	for (unsigned i = 0; i < replay->key_warnings->len; i++)
		g_ptr_array_add(warnings, g_strdup(replay->key_warnings->pdata[i]));
	return warnings;
}

bool replay_filters_samples(const Replay *replay)
{
	return plan_filters_samples(replay->plan);
}

unsigned replay_stream_count(const Replay *replay)
{
	return replay->streams->len;
}

const struct replay_stream *replay_stream_at(const Replay *replay, unsigned stream)
{
	return &entry_at(replay, stream)->described;
}

const char *replay_object_name(const Replay *replay, struct replay_position position)
{
	return run_at(replay, position)->object->name;
}

Budget *replay_budget(const Replay *replay)
{
	return replay->plan->budget;
}

static Objects *objects_of(const Replay *replay)
{
	return pin_table_objects(store_pins(replay->plan->context.store));
}

static bool uses_thirds(const Replay *replay, int thirds)
{
	return replay->plan->budget->used > replay->plan->budget->limit / 3 * thirds;
}

static bool is_being_read(const Replay *replay, const struct open_segment *segment)
{
	for (const GList *link = replay->blocks.head; link; link = link->next) {
		if (((const OpenBlock *)link->data)->segment == segment)
			return true;
	}
	return false;
}

/*
 * Closes the oldest segments but for the spared latest ones, and first those that no block needs.
 * A third of the budget is for the next dictionary.
 */
static void make_room(Replay *replay, unsigned spared)
{
	GList *next = replay->segments.head;

	for (unsigned left = replay->segments.length; left > spared && uses_thirds(replay, 1);
	     left--) {
		GList *link = next;

		next = link->next;
		if (!is_being_read(replay, link->data))
			close_segment(replay, link);
	}
	while (replay->segments.length > spared &&
	       (uses_thirds(replay, 2) || replay->segments.length > OPEN_SEGMENTS_MAX))
		close_segment(replay, replay->segments.head);
	while (replay->blocks.head &&
	       (int64_t)replay->blocks_memory > replay->plan->budget->limit / BLOCKS_SHARE)
		open_block_free(take_block(replay, replay->blocks.head->data));
}

/* Makes the object's segment the last of the open ones. */
static struct error *use_segment(Replay *replay, const struct plan_object *object,
				 bool without_samples)
{
	g_autoptr(RunSet) set = NULL;
	struct plan_object wanted = *object;

	for (GList *link = replay->segments.tail; link; link = link->prev) {
		const struct open_segment *segment = link->data;

		if (segment->object == object && segment->without_samples == without_samples) {
			g_queue_unlink(&replay->segments, link);
			g_queue_push_tail_link(&replay->segments, link);
			make_room(replay, 1);
			return NULL;
		}
	}
	make_room(replay, 0);
	wanted.needs_strings = false; /* only samples do */
	TRY(run_set_open_segment(objects_of(replay), replay->plan->budget, &wanted,
				 !without_samples, &replay->reader, &set));
	TRY(run_set_symbolize(set, without_samples ? NULL : replay->symbolizer));
	g_queue_push_tail(
		&replay->segments,
		g_memdup2(&(struct open_segment){ object, g_steal_pointer(&set), without_samples },
			  sizeof(struct open_segment)));
	return NULL;
}

/* Leaves out the loss that an overlapping stream makes up for, or reports itself. */
static void omit_covered_loss(OpenBlock *open, const struct plan_stream *stream)
{
	const struct block *block = open->block;

	open->omitted_sidebands = g_new(bool, block->sidebands->len);
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = i + chunk->sidebands; i < past; i++)
			open->omitted_sidebands[i] =
				overlap_sideband_share(
					stream->overlap, chunk,
					&g_array_index(block->sidebands, struct sideband, i)) == 0;
	}
	rebuilder_omit_sidebands(open->rebuilder, open->omitted_sidebands);
}

/* Whether the selection takes every sample of the stream in this time. */
static bool takes_all(const Replay *replay, const struct plan_stream *stream, int64_t start_ns,
		      int64_t end_ns)
{
	const struct selection *selection = replay->plan->selection;

	/* Any piece may be of a wait that began before from_ns. */
	if (stream->waits_event >= 0 && selection->from_ns != INT64_MIN)
		return false;
	return !stream->overlap && !selection->event &&
	       !selection_filters_samples_of(selection, stream->labels) &&
	       selection_covers(selection, plan_waits_start(replay->plan, stream, start_ns),
				end_ns);
}

/* Sets *block to the block with its waits cut. */
static struct error *filter_samples(OpenBlock *open, const struct run_set *set,
				    const struct plan_stream *stream, const struct block **block)
{
	const struct filter *filter = &open->replay->filter;
	struct filter_input input = run_set_filter_input(set, stream);
	bool cuts_waits = filter_takes_waits(filter, stream);
	struct cut_request request = {
		filter->selection,
		stream,
		input.dictionary,
		input.times,
		cuts_waits,
		cuts_waits || filter_needs_extras(filter) || filter->selection->scopes_tasks
	};
	const struct cut_block *cut = NULL;

	open->cutter = wait_cutter_new();
	TRY(wait_cutter_cut(open->cutter, &request, *block, &cut));
	TRY(budget_track(open->replay->plan->budget, &open->charged,
			 open->charged + wait_cutter_memory(open->cutter)));
	*block = &cut->block;
	input.symbols = open->replay->plan->context.symbols;
	input.extras = cut->extras;
	input.redacted = cut->redacted;
	open->waits = input.waits = cut->waits;
	open->redacted = filter->selection->scopes_tasks ? cut->extras : NULL;
	open->group_ids = g_new(uint32_t, cut->block.samples->len);
	TRY(filter_block(filter, &input, &cut->block, open->group_ids));
	for (uint32_t i = 0; i < cut->block.samples->len; i++)
		open->group_ids[i] = group_is_selected(open->group_ids[i]) ? 0 : SAMPLE_REJECTED;
	return NULL;
}

static void amend_sample(void *context, uint32_t index, struct sample *sample)
{
	OpenBlock *open = context;
	const struct wait *wait = open->waits ? &open->waits[index] : NULL;

	if (open->redacted)
		sample->raw = open->redacted[index].raw;
	if (!wait || wait->place != WAIT_INSIDE || !attr_has_wait_details(&sample->event->attr))
		return;
	open->details = wait_describe_part(wait, open->replay->plan->selection, &sample->misc);
	sample_set_wait(sample, &open->details);
}

static struct error *enter_block(OpenBlock *open, const struct run_set *set, bool without_samples)
{
	const struct plan_stream *stream = entry_at(open->replay, open->next.stream)->stream;
	const struct block *block = open->block;
	int64_t start_ns, end_ns;

	block_time_range(block, &start_ns, &end_ns);
	if (!without_samples && !takes_all(open->replay, stream, start_ns, end_ns))
		TRY(filter_samples(open, set, stream, &block));
	open->rebuilder = rebuilder_new(without_samples ? NULL : set->dictionary, block);
	if (open->waits || open->redacted)
		rebuilder_amend_samples(open->rebuilder, amend_sample, open);
	if (stream->overlap)
		omit_covered_loss(open, stream);
	return NULL;
}

static OpenBlock *open_block_new(Replay *replay, struct replay_position position)
{
	OpenBlock *open = g_new0(OpenBlock, 1);

	open->replay = replay;
	open->next = position;
	open->next.chunk = 0;
	return open;
}

/* Reads the index of a run, and leaves its segment as the last of the open ones. */
static struct error *read_index(Replay *replay, struct replay_position position,
				bool without_samples, struct run_index *index)
{
	const struct plan_run *run = run_at(replay, position);

	TRY(use_segment(replay, run->object, without_samples));

	const struct open_segment *segment = g_queue_peek_tail(&replay->segments);
	struct block_bounds bounds = run_set_bounds(segment->set, run->stream);
	replay->reader.file = segment->set->file;
	return segment_read_index(&replay->reader, run->position, run->size, &bounds, index);
}

/* Goes on from read_index(). */
static struct error *read_block(OpenBlock *open, const struct run_index *index)
{
	Replay *replay = open->replay;
	const struct open_segment *segment = g_queue_peek_tail(&replay->segments);
	struct block_bounds bounds =
		run_set_bounds(segment->set, entry_at(replay, open->next.stream)->stream);

	open->segment = segment;
	open->block = open->read_block = block_new();
	if (open->next.block >= index->blocks->len)
		return segment_malformed("a run's index");
	TRY(segment_read_block(&replay->reader,
			       &g_array_index(index->blocks, struct block_extent, open->next.block),
			       segment->without_samples ? BLOCK_RECORDS : BLOCK_WHOLE, &bounds,
			       open->read_block));
	TRY(budget_track(replay->plan->budget, &open->charged,
			 OPEN_BLOCK_BYTES + block_memory(open->block)));
	return enter_block(open, segment->set, segment->without_samples);
}

/* The plan has made those events internal that the scope may not see. */
static void hide_events(const Replay *replay, unsigned number, struct chunk *chunk)
{
	const struct plan_stream *stream = entry_at(replay, number)->stream;
	GArray *events = chunk->envelope->events;

	for (unsigned i = 0; replay->plan->selection->scopes_tasks && i < events->len; i++)
		g_array_index(events, struct envelope_event, i).internal |=
			i >= stream->event_count ||
			plan_event_at(replay->plan, stream->events[i])->internal;
}

static struct error *rebuild(OpenBlock *open, uint32_t number, struct chunk **chunk,
			     struct time_map *map)
{
	if (number >= open->block->chunks->len)
		return segment_malformed("a block's chunks");
	for (; open->next.chunk < number; open->next.chunk++)
		rebuilder_skip(open->rebuilder);
	*map = block_chunk_at(open->block, open->next.chunk++)->map;
	TRY(rebuilder_next(open->rebuilder, open->group_ids, chunk));
	hide_events(open->replay, open->next.stream, *chunk);
	return NULL;
}

static struct error *read_whole_from_pack(Replay *replay, const struct plan_run *run,
					  struct chunk **chunk, struct time_map *map)
{
	g_autoptr(GByteArray) file = g_byte_array_new();

	TRY(stored_object_read_chunk(objects_of(replay), run->object->name, run->position,
				     run->size, run->digest, file));
	TRY(chunk_open(span_of_array(file), chunk));
	*map = (struct time_map){ (*chunk)->envelope->start_ns, (*chunk)->envelope->end_ns,
				  run->start_ns, run->end_ns };
	return NULL;
}

static struct error *read_from_pack(Replay *replay, struct replay_position position,
				    bool without_samples, struct chunk **chunk,
				    struct time_map *map)
{
	const struct plan_run *run = run_at(replay, position);
	g_autoptr(OpenBlock) open = open_block_new(replay, position);

	make_room(replay, 0);
	if (without_samples ? !run->stream->overlap
			    : takes_all(replay, run->stream, run->start_ns, run->end_ns)) {
		TRY(read_whole_from_pack(replay, run, chunk, map));
		hide_events(replay, position.stream, *chunk);
		return NULL;
	}
	/* Damage is an error here, or an incomplete download would look whole. */
	TRY(run_set_open_chunks(objects_of(replay), replay->plan->budget, run, 1, NULL,
				&open->decoded));
	TRY(run_set_symbolize(open->decoded, without_samples ? NULL : replay->symbolizer));
	open->block = g_ptr_array_index(open->decoded->blocks, 0);
	TRY(enter_block(open, open->decoded, without_samples));
	return rebuild(open, 0, chunk, map);
}

static struct error *read_from_segment(Replay *replay, struct replay_position position,
				       struct chunk **chunk, struct time_map *map)
{
	OpenBlock *kept = entry_at(replay, position.stream)->open;
	g_autoptr(OpenBlock) open = kept ? take_block(replay, kept) : NULL;

	if (!open || open->next.run != position.run || open->next.block != position.block ||
	    open->next.chunk > position.chunk) {
		g_autoptr(RunIndex) index = run_index_new();

		g_clear_pointer(&open, open_block_free);
		open = open_block_new(replay, position);
		TRY(read_index(replay, position, false, index));
		TRY(read_block(open, index));
	}
	TRY(rebuild(open, position.chunk, chunk, map));
	if (open->next.chunk < open->block->chunks->len)
		keep_block(replay, g_steal_pointer(&open));
	return NULL;
}

static struct error *name_damage(const Replay *replay, struct replay_position position,
				 struct error *err)
{
	return err && err->code == ERROR_DAMAGED
		       ? error_wrap(err, "%s is damaged", replay_object_name(replay, position))
		       : err;
}

struct error *replay_read(Replay *replay, struct replay_position position, struct chunk **chunk,
			  struct time_map *map)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&replay->lock);

	return name_damage(replay, position,
			   run_at(replay, position)->object->is_pack
				   ? read_from_pack(replay, position, false, chunk, map)
				   : read_from_segment(replay, position, chunk, map));
}

static bool is_needed(const Replay *replay, struct replay_position at, int64_t start_ns,
		      int64_t end_ns)
{
	return plan_needs_chunks(replay->plan, entry_at(replay, at.stream)->stream, start_ns,
				 end_ns);
}

static struct error *list_block(OpenBlock *open, replay_visitor *visit, void *context)
{
	for (struct replay_position at = open->next; at.chunk < open->block->chunks->len;
	     at.chunk++) {
		struct time_map map = block_chunk_at(open->block, at.chunk)->map;
		g_autoptr(Chunk) chunk = NULL;

		if (!is_needed(open->replay, at, map.fleet_start, map.fleet_end))
			continue;
		TRY(rebuild(open, at.chunk, &chunk, &map));
		TRY(visit(context, chunk, &map, at));
	}
	return NULL;
}

static struct error *list_segment_run(Replay *replay, struct replay_position at,
				      replay_visitor *visit, void *context)
{
	g_autoptr(RunIndex) index = run_index_new();

	TRY(read_index(replay, at, true, index));
	for (; at.block < index->blocks->len; at.block++) {
		const struct block_extent *extent =
			&g_array_index(index->blocks, struct block_extent, at.block);
		g_autoptr(OpenBlock) open = open_block_new(replay, at);

		if (!is_needed(replay, at, extent->start_ns, extent->end_ns))
			continue;
		TRY(read_block(open, index));
		TRY(list_block(open, visit, context));
	}
	return NULL;
}

static struct error *list_pack_run(Replay *replay, struct replay_position at, replay_visitor *visit,
				   void *context)
{
	g_autoptr(Chunk) chunk = NULL;
	struct time_map map = { 0 };

	TRY(read_from_pack(replay, at, true, &chunk, &map));
	return is_needed(replay, at, map.fleet_start, map.fleet_end)
		       ? visit(context, chunk, &map, at)
		       : NULL;
}

struct error *replay_list(Replay *replay, unsigned stream, replay_visitor *visit, void *context)
{
	for (struct replay_position at = { .stream = stream };
	     at.run < entry_at(replay, stream)->stream->runs->len; at.run++)
		TRY(name_damage(replay, at,
				run_at(replay, at)->object->is_pack
					? list_pack_run(replay, at, visit, context)
					: list_segment_run(replay, at, visit, context)));
	return NULL;
}
