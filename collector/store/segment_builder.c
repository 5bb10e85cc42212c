#include "collector/store/segment_builder.h"

#include "collector/catalog/days.h"
#include "collector/segment/decoder.h"
#include "collector/segment/dictionary_copier.h"
#include "collector/segment/segment_writer.h"
#include "collector/store/store_private.h"
#include "collector/store/stored_object.h"
#include "shared/files.h"
#include "shared/perf/events.h"

enum {
	BUFFERS_MEMORY = 3 << 20, /* for a chunk, a block and their codecs */
};

struct segment_builder {
	struct build_context *context;
	struct dictionary *dictionary;
	GPtrArray *renumberings; /* for each source that is a segment */
	size_t renumberings_memory;
	Decoder *decoder; /* NULL unless the sources are packs */
	struct segment_reader reader;
	RunIndex *old_index;
	struct block *old_block;
	int fd;
	SegmentWriter *writer;
};

static void new_segment_clear(void *data)
{
	struct new_segment *segment = data;

	g_free(segment->object.name);
	g_array_unref(segment->runs);
	dictionary_free(segment->modules);
}

GArray *new_segments_new(void)
{
	GArray *segments = g_array_new(false, false, sizeof(struct new_segment));

	g_array_set_clear_func(segments, new_segment_clear);
	return segments;
}

SegmentBuilder *segment_builder_new(struct build_context *context)
{
	SegmentBuilder *builder = g_new(SegmentBuilder, 1);

	*builder = (SegmentBuilder){
		.context = context,
		.dictionary = dictionary_new(),
		.renumberings = g_ptr_array_new_with_free_func((GDestroyNotify)renumbering_free),
		.reader = segment_reader_new(),
		.old_index = run_index_new(),
		.old_block = block_new(),
		.fd = -1,
	};
	if (stored_object_at(context->sources, 0)->level == LEVEL_PACK)
		builder->decoder = decoder_new(builder->dictionary);
	return builder;
}

void segment_builder_free(SegmentBuilder *builder)
{
	if (!builder)
		return;
	segment_writer_free(builder->writer);
	fd_close(builder->fd);
	block_free(builder->old_block);
	run_index_free(builder->old_index);
	segment_reader_clear(&builder->reader);
	decoder_free(builder->decoder);
	g_ptr_array_unref(builder->renumberings);
	dictionary_free(builder->dictionary);
	g_free(builder);
}

size_t segment_builder_dictionary_memory(const SegmentBuilder *builder)
{
	return dictionary_memory(builder->dictionary);
}

/* Writing the dictionary will take half as much again. */
static struct error *report_memory(const SegmentBuilder *builder, size_t more)
{
	return job_slot_update(
		builder->context->slot,
		builder->context->memory + BUFFERS_MEMORY + builder->renumberings_memory +
			MAX(more, dictionary_memory(builder->dictionary) / 2) +
			dictionary_memory(builder->dictionary) +
			(builder->writer ? segment_writer_memory(builder->writer) : 0));
}

static struct error *open_source(SegmentBuilder *builder, unsigned source, ObjectFile **file)
{
	struct build_context *context = builder->context;

	context->reading = stored_object_at(context->sources, source);
	TRY(stored_object_open(context->store->objects, context->reading->name, file));
	builder->reader.file = *file;
	return NULL;
}

typedef struct error *block_handler(SegmentBuilder *builder, void *context);

/* Reads each block of a run of the open source into old_block. */
static struct error *read_blocks(SegmentBuilder *builder, const struct stored_run *run,
				 unsigned parts, const struct block_bounds *bounds,
				 block_handler *handler, void *context)
{
	const GArray *extents = builder->old_index->blocks;

	TRY(segment_read_index(&builder->reader, run->position, run->size, bounds,
			       builder->old_index));
	for (unsigned i = 0; i < extents->len; i++) {
		TRY(segment_read_block(&builder->reader,
				       &g_array_index(extents, struct block_extent, i), parts,
				       bounds, builder->old_block));
		TRY(handler(builder, context));
	}
	return NULL;
}

static struct error *copy_what_block_uses(SegmentBuilder *builder, void *copier)
{
	const struct block *block = builder->old_block;

	for (uint32_t i = 0; i < interner_count(&block->tasks); i++) {
		dictionary_copy_string(copier, interner_at(&block->tasks, struct task, i)->comm);
		dictionary_copy_string(copier, interner_at(&block->tasks, struct task, i)->cgroup);
	}
	for (uint32_t i = 0; i < block->module_loads->len; i++)
		dictionary_copy_module(
			copier, g_array_index(block->module_loads, struct module_load, i).module);
	for (uint32_t i = 0; i < block->samples->len; i++)
		dictionary_copy_stack(copier, block_samples(block)[i].stack);
	return NULL;
}

static struct error *absorb_what_is_used(SegmentBuilder *builder, const struct dictionary *old,
					 unsigned source, struct run_range runs,
					 Renumbering **renumbering)
{
	g_autoptr(DictionaryCopier) copier = dictionary_copier_new(builder->dictionary, old);
	struct block_bounds bounds = block_bounds_of(old, EVENTS_MAX);

	for (const struct stored_run *run = runs.first; run < runs.first + runs.count; run++) {
		if (run->source != source)
			continue;
		TRY(read_blocks(builder, run, BLOCK_WHOLE & ~BLOCK_TIMES, &bounds,
				copy_what_block_uses, copier));
		TRY(report_memory(builder,
				  dictionary_memory(old) + dictionary_copier_memory(copier)));
	}
	*renumbering = g_new(Renumbering, 1);
	**renumbering = (Renumbering){ g_steal_pointer(&copier->strings),
				       g_steal_pointer(&copier->modules),
				       g_steal_pointer(&copier->stacks),
				       bounds.strings,
				       bounds.modules,
				       bounds.stacks };
	return NULL;
}

static bool has_room(const SegmentBuilder *builder)
{
	return MAX(dictionary_memory(builder->dictionary), builder->renumberings_memory) <=
	       builder->context->store->options.memory / 6;
}

struct error *segment_builder_absorb(SegmentBuilder *builder, struct run_range runs, bool is_part,
				     unsigned *count)
{
	unsigned source = 0;

	for (; source < *count && has_room(builder); source++) {
		g_autoptr(Dictionary) old = NULL;
		g_autoptr(ObjectFile) file = NULL;
		Renumbering *renumbering = NULL;

		TRY(open_source(builder, source, &file));
		TRY(segment_read_dictionary(&builder->reader, &old));
		if (source > 0 && dictionary_memory(builder->dictionary) + dictionary_memory(old) >
					  DICTIONARY_MEMORY_MAX)
			break;
		if (is_part || builder->context->reading->has_dead_data)
			TRY(absorb_what_is_used(builder, old, source, runs, &renumbering));
		else
			renumbering = dictionary_merge(builder->dictionary, old);
		g_ptr_array_add(builder->renumberings, renumbering);
		builder->renumberings_memory += renumbering->stack_count * sizeof(uint32_t);
		TRY(report_memory(builder, dictionary_memory(old)));
	}
	builder->context->reading = NULL;
	*count = source;
	return NULL;
}

/* LZ4 shrinks a deep recursion to little, so the size of packs says nothing of their stacks. */
static struct error *check_dictionary(const SegmentBuilder *builder)
{
	uint64_t limit = DICTIONARY_MEMORY_MAX;

	if (builder->context->sources->len > 1)
		limit = MIN(limit, builder->context->store->options.memory / 4);
	if (dictionary_memory(builder->dictionary) > limit)
		return error_new(ERROR_LIMIT, "it has more stacks than a segment holds");
	return NULL;
}

static struct error *copy_chunk(SegmentBuilder *builder, const struct stored_run *run)
{
	struct build_context *context = builder->context;
	GByteArray *file = builder->reader.section;

	context->reading = stored_object_at(context->sources, run->source);
	TRY(stored_object_read_chunk(context->store->objects, context->reading->name, run->position,
				     run->size, run_first_digest(span_of_array(run->digests)),
				     file));
	TRY(decoder_add(builder->decoder, span_of_array(file), run->start_ns, run->end_ns,
			segment_writer_block(builder->writer)));
	TRY(check_dictionary(builder));
	return segment_writer_added(builder->writer);
}

static struct error *append_block(SegmentBuilder *builder, void *renumbering)
{
	block_append(segment_writer_block(builder->writer), builder->old_block, renumbering);
	return segment_writer_added(builder->writer);
}

static struct error *copy_blocks(SegmentBuilder *builder, const struct stored_run *run)
{
	Renumbering *renumbering = g_ptr_array_index(builder->renumberings, run->source);
	struct block_bounds bounds = { EVENTS_MAX, renumbering->string_count,
				       renumbering->module_count, renumbering->stack_count };
	g_autoptr(ObjectFile) file = NULL;

	TRY(open_source(builder, run->source, &file));
	return read_blocks(builder, run, BLOCK_WHOLE, &bounds, append_block, renumbering);
}

/* A run's chunks start on one day, so that it touches at most two. */
bool run_continues(const struct stored_run *run, const struct stored_run *next)
{
	return next->stream == run->stream && next->first_sequence == run->last_sequence + 1 &&
	       next->apart == run->apart && day_of(next->start_ns) == day_of(run->start_ns);
}

/* Writes one new run from the old ones at *next and after. */
static struct error *write_run(SegmentBuilder *builder, const struct stored_run **next,
			       const struct stored_run *past, GArray *new_runs)
{
	struct stored_run started = **next;

	started.labels_and_events = NULL;
	started.digests = g_byte_array_new();
	g_array_append_val(new_runs, started);

	struct stored_run *run = &g_array_index(new_runs, struct stored_run, new_runs->len - 1);
	do {
		const struct stored_run *old = *next;

		TRY(builder->decoder ? copy_chunk(builder, old) : copy_blocks(builder, old));
		TRY(report_memory(builder, 0));
		stored_run_extend(run, old);
	} while (++*next < past && run_continues(run, *next) &&
		 !segment_writer_run_is_full(builder->writer));
	return segment_writer_end_run(builder->writer, &run->position, &run->size);
}

static struct error *reserve_output(void *data, uint64_t size)
{
	struct build_context *context = data;

	return reservation_grow(&context->reservation, context->written_bytes + size, 0);
}

static void list_modules(const struct dictionary *dictionary, struct dictionary *list)
{
	for (uint32_t i = 0; i < interner_count(&dictionary->modules); i++) {
		struct module only_id = { .id = dictionary_module(dictionary, i)->id };

		interner_add(&list->modules, &only_id);
	}
}

static struct error *write_file(SegmentBuilder *builder, struct run_range runs,
				struct new_segment *segment)
{
	struct build_context *context = builder->context;
	const struct stored_run *past = runs.first + runs.count;

	TRY(file_create_scratch(context->store->options.directory, &builder->fd));
	builder->writer = segment_writer_new(builder->fd, builder->dictionary);
	segment_writer_on_growth(builder->writer, reserve_output, context);
	for (const struct stored_run *next = runs.first; next < past;) {
		if (next > runs.first && next[-1].cohort != next->cohort)
			segment_writer_end_fleet_rollup(builder->writer);
		TRY(write_run(builder, &next, past, segment->runs));
	}
	context->reading = NULL; /* what fails from here on is not the fault of a source */
	g_ptr_array_set_size(builder->renumberings, 0);
	dictionary_end_adding(builder->dictionary);
	return segment_writer_finish(builder->writer, &segment->object.size,
				     &segment->object.samples);
}

struct error *segment_builder_write(SegmentBuilder *builder, struct run_range runs, uint32_t shard,
				    GArray *segments)
{
	struct new_segment started = {
		{ .name = objects_new_name("segments"), .level = LEVEL_SEGMENT, .shard = shard },
		stored_runs_new(),
		dictionary_new(),
	};
	struct new_segment *segment = &g_array_index(g_array_append_val(segments, started),
						     struct new_segment, segments->len - 1);

	TRY(write_file(builder, runs, segment));
	list_modules(builder->dictionary, segment->modules);
	builder->context->written_bytes += segment->object.size;
	return objects_move_file(builder->context->store->objects, segment->object.name,
				 builder->fd);
}
