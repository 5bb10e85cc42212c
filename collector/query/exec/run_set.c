#include "collector/query/exec/run_set.h"

#include "collector/segment/decoder.h"
#include "collector/store/stored_object.h"
#include "shared/perf/idle.h"

static struct run_set *run_set_new(Budget *budget)
{
	struct run_set *set = g_new0(struct run_set, 1);

	set->blocks = g_ptr_array_new_with_free_func((GDestroyNotify)block_free);
	set->budget = budget;
	return set;
}

void run_set_free(struct run_set *set)
{
	if (!set)
		return;
	budget_release(set->budget, (int64_t)set->charged);
	idle_classifier_free(set->idle_classifier);
	frame_names_free(set->names);
	dictionary_free(set->dictionary);
	g_ptr_array_unref(set->blocks);
	object_file_close(set->file);
	g_free(set);
}

struct error *run_set_symbolize(struct run_set *set, Symbolizer *symbolizer)
{
	return symbolizer ? frame_names_new(symbolizer, set->dictionary, &set->names) : NULL;
}

struct error *run_set_open_segment(Objects *objects, Budget *budget,
				   const struct plan_object *segment, bool with_dictionary,
				   struct segment_reader *reader, struct run_set **out)
{
	g_autoptr(RunSet) set = run_set_new(budget);

	TRY(stored_object_open(objects, segment->name, &set->file));
	if (segment->needs_strings || with_dictionary) {
		reader->file = set->file;
		TRY(segment_read_dictionary(reader, &set->dictionary));
		TRY(budget_track(budget, &set->charged, dictionary_memory(set->dictionary)));
	}
	*out = g_steal_pointer(&set);
	return NULL;
}

GHashTable *damage_table_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

struct error *damage_table_add(GHashTable *damaged, const struct plan_object *object,
			       struct error *err)
{
	if (!err || err->code != ERROR_DAMAGED)
		return err;
	g_hash_table_insert(damaged, g_strdup(object->name), g_strdup(err->message));
	error_free(err);
	return NULL;
}

struct error *run_set_open_chunks(Objects *objects, Budget *budget, const struct plan_run *runs,
				  size_t count, GHashTable *damaged, struct run_set **out)
{
	g_autoptr(RunSet) set = run_set_new(budget);
	size_t block_bytes = 0;

	set->dictionary = dictionary_new();

	g_autoptr(Decoder) decoder = decoder_new(set->dictionary);
	for (size_t i = 0; i < count; i++) {
		struct block *block = NULL;
		struct error *err = plan_run_decode(&runs[i], objects, decoder, &block);

		TRY(damaged ? damage_table_add(damaged, runs[i].object, err) : err);
		g_ptr_array_add(set->blocks, block);
		block_bytes += block ? block_memory(block) : 0;
		TRY(budget_track(set->budget, &set->charged,
				 block_bytes + dictionary_memory(set->dictionary)));
	}
	*out = g_steal_pointer(&set);
	return NULL;
}

struct error *run_set_classify_idle(struct run_set *set, Symbols *symbols,
				    struct segment_reader *reader)
{
	if (!set->dictionary) {
		reader->file = set->file;
		TRY(segment_read_dictionary_with(reader, IDLE_TASK_NAME, &set->dictionary));
		if (!set->dictionary)
			return NULL;
		TRY(budget_track(set->budget, &set->charged, dictionary_memory(set->dictionary)));
	}
	return idle_classifier_new(symbols, set->dictionary, set->budget, &set->idle_classifier);
}

struct filter_input run_set_filter_input(const struct run_set *set,
					 const struct plan_stream *stream)
{
	return (struct filter_input){ stream, set->dictionary,
				      set->names ? frame_names_selected(set->names, stream->labels)
						 : NULL };
}

struct block_bounds run_set_bounds(const struct run_set *set, const struct plan_stream *stream)
{
	if (set->dictionary)
		return block_bounds_of(set->dictionary, stream->event_count);
	return (struct block_bounds){ stream->event_count, UINT32_MAX, UINT32_MAX, UINT32_MAX };
}
