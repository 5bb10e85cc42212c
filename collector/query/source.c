#include "collector/query/source.h"

#include "collector/segment/decoder.h"
#include "collector/store/inventory.h"
#include "shared/perf/idle.h"

static struct run_source *run_source_new(Budget *budget)
{
	struct run_source *source = g_new0(struct run_source, 1);

	source->blocks = g_ptr_array_new_with_free_func((GDestroyNotify)block_free);
	source->budget = budget;
	return source;
}

void run_source_free(struct run_source *source)
{
	if (!source)
		return;
	budget_release(source->budget, (int64_t)source->charged);
	idling_free(source->idling);
	frame_names_free(source->names);
	dictionary_free(source->dictionary);
	g_ptr_array_unref(source->blocks);
	object_file_close(source->file);
	g_free(source);
}

static struct error *name_frames(const struct source_options *options, struct run_source *source)
{
	return options->places
		       ? frame_names_new(options->places, source->dictionary, &source->names)
		       : NULL;
}

struct error *run_source_open_segment(const struct source_options *options,
				      const struct plan_object *object,
				      struct segment_reader *reader, struct run_source **out)
{
	g_autoptr(RunSource) source = run_source_new(options->budget);

	TRY(stored_object_open(options->objects, object->name, &source->file));
	if (object->needs_strings || options->with_dictionary || options->places) {
		reader->file = source->file;
		TRY(segment_read_dictionary(reader, &source->dictionary));
		TRY(budget_track(source->budget, &source->charged,
				 dictionary_memory(source->dictionary)));
		TRY(name_frames(options, source));
	}
	*out = g_steal_pointer(&source);
	return NULL;
}

static struct error *decode(Objects *objects, Decoder *decoder, const struct plan_run *run,
			    struct block **out)
{
	g_autoptr(GByteArray) file = g_byte_array_new();
	g_autoptr(Block) block = block_new();

	TRY(pack_read_chunk(objects, run->object->name, run->position, run->size, run->digest,
			    file));
	TRY(decoder_add(decoder, span_of_array(file), run->start_ns, run->end_ns, block));
	*out = g_steal_pointer(&block);
	return NULL;
}

struct error *run_source_open_chunks(const struct source_options *options,
				     const struct plan_run *runs, size_t count,
				     struct run_source **out)
{
	g_autoptr(RunSource) source = run_source_new(options->budget);
	size_t block_bytes = 0;

	source->dictionary = dictionary_new();

	g_autoptr(Decoder) decoder = decoder_new(source->dictionary);
	for (size_t i = 0; i < count; i++) {
		struct block *block = NULL;
		struct error *err = decode(options->objects, decoder, &runs[i], &block);

		TRY(err && err->code == ERROR_DAMAGED
			    ? options->damaged(options->context, runs[i].object, err)
			    : err);
		g_ptr_array_add(source->blocks, block);
		block_bytes += block ? block_memory(block) : 0;
		TRY(budget_track(source->budget, &source->charged,
				 block_bytes + dictionary_memory(source->dictionary)));
	}
	TRY(name_frames(options, source));
	*out = g_steal_pointer(&source);
	return NULL;
}

struct error *run_source_find_idling(struct run_source *source, Symbols *symbols,
				     struct segment_reader *reader)
{
	if (!source->dictionary) {
		reader->file = source->file;
		TRY(segment_read_dictionary_with(reader, IDLE_TASK_NAME, &source->dictionary));
		if (!source->dictionary)
			return NULL;
		TRY(budget_track(source->budget, &source->charged,
				 dictionary_memory(source->dictionary)));
	}
	return idling_new(symbols, source->dictionary, source->budget, &source->idling);
}

struct block_bounds run_source_bounds(const struct run_source *source,
				      const struct plan_stream *stream)
{
	if (source->dictionary)
		return block_bounds_of(source->dictionary, stream->event_count);
	return (struct block_bounds){ stream->event_count, UINT32_MAX, UINT32_MAX, UINT32_MAX };
}
