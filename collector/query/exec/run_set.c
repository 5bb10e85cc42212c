#include "collector/query/exec/run_set.h"

#include <inttypes.h>

#include "collector/segment/decoder.h"
#include "collector/store/stored_object.h"
#include "shared/perf/idle.h"

enum {
	BATCH_BYTES_MIN = 1 << 20,
	BATCH_BYTES_MAX = 8 << 20,
	/* Decoded chunks take a few times their size, and each core works on a batch. */
	MEMORY_PER_BATCH_BYTE = 16,
	BLOCK_OVERHEAD = 1024,
};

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
	if (set->budget)
		budget_release(set->budget, (int64_t)set->charged);
	idle_classifier_free(set->idle_classifier);
	frame_names_free(set->names);
	if (set->shared)
		decode_cache_release(set->shared);
	else
		dictionary_free(set->dictionary);
	g_ptr_array_unref(set->blocks);
	object_file_close(set->file);
	g_free(set);
}

struct error *run_set_symbolize(struct run_set *set, Symbolizer *symbolizer)
{
	return symbolizer ? frame_names_new(symbolizer, set->dictionary, &set->names) : NULL;
}

static struct error *decode_dictionary(void *reader, struct decoded *decoded)
{
	struct dictionary *dictionary = NULL;

	TRY(segment_read_dictionary(reader, &dictionary));
	*decoded = (struct decoded){ dictionary, (GDestroyNotify)dictionary_free,
				     dictionary_memory(dictionary) };
	return NULL;
}

struct error *run_set_open_segment(Objects *objects, Budget *budget,
				   const struct plan_object *segment, bool with_dictionary,
				   struct segment_reader *reader, struct run_set **out)
{
	g_autoptr(RunSet) set = run_set_new(budget);

	TRY(budget_check(budget));
	TRY(stored_object_open(objects, segment->name, &set->file));
	if (segment->needs_strings || with_dictionary) {
		g_autoptr(GPtrArray) keys = g_ptr_array_new();
		unsigned place;

		g_ptr_array_add(keys, segment->name);
		reader->file = set->file;
		TRY(decode_cache_get(budget->pool->cache, keys, decode_dictionary, reader, &place,
				     &set->shared));
		set->dictionary = set->shared->value;
		TRY(budget_track(budget, &set->charged, set->shared->bytes));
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

struct chunk_source {
	Objects *objects;
	Budget *budget;
	const struct plan_run *runs;
	size_t count;
	GHashTable *damaged;
	bool drops_records;
};

static void drop_bytes(GByteArray *array)
{
	g_free(g_byte_array_steal(array, NULL));
}

static struct error *decode_chunks(const struct chunk_source *source, struct run_set **out)
{
	g_autoptr(RunSet) set = run_set_new(source->budget);
	size_t block_bytes = 0;

	set->dictionary = dictionary_new();

	g_autoptr(Decoder) decoder = decoder_new(set->dictionary);
	for (const struct plan_run *run = source->runs; run < source->runs + source->count; run++) {
		struct block *block = NULL;
		struct error *err = plan_run_decode(run, source->objects, decoder, &block);

		TRY(source->damaged ? damage_table_add(source->damaged, run->object, err) : err);
		g_ptr_array_add(set->blocks, block);
		if (block && source->drops_records) {
			drop_bytes(block->unmapped);
			/* Records say how to read extras, and when a waiting thread lived. */
			if (block->extras->len == 0 && run->stream->waits_event < 0)
				drop_bytes(block->records);
		}
		block_bytes += block ? block_memory(block) + BLOCK_OVERHEAD : 0;
		TRY(budget_track(set->budget, &set->charged,
				 block_bytes + dictionary_memory(set->dictionary)));
	}
	*out = g_steal_pointer(&set);
	return NULL;
}

struct error *run_set_open_chunks(Objects *objects, Budget *budget, const struct plan_run *runs,
				  size_t count, GHashTable *damaged, struct run_set **set)
{
	return decode_chunks(&(struct chunk_source){ objects, budget, runs, count, damaged }, set);
}

/* A block holds its chunk's fleet times, which change when the host's clock is measured better. */
static char *chunk_key(const struct plan_run *run)
{
	return g_strdup_printf("%s %" PRIx64 " %" PRIx64 " %" PRIx64, run->object->name,
			       run->position, (uint64_t)run->start_ns, (uint64_t)run->end_ns);
}

/* The entry is a run set that no budget pays for. */
static struct error *decode_batch(void *source, struct decoded *decoded)
{
	struct run_set *set = NULL;

	TRY(decode_chunks(source, &set));
	budget_release(g_steal_pointer(&set->budget), (int64_t)set->charged);
	/* Each query has to hear of damage. */
	*decoded = (struct decoded){ set, (GDestroyNotify)run_set_free, set->charged,
				     .is_private = g_ptr_array_find(set->blocks, NULL, NULL) };
	return NULL;
}

struct error *run_set_share_chunks(Objects *objects, Budget *budget, const GArray *batch,
				   GHashTable *damaged, struct run_set **out)
{
	const struct plan_run *runs = &g_array_index(batch, struct plan_run, 0);
	struct chunk_source source = { objects, budget, runs, batch->len, damaged, true };
	g_autoptr(GPtrArray) keys = g_ptr_array_new_full(batch->len, g_free);
	g_autofree unsigned *places = g_new(unsigned, batch->len);
	g_autoptr(RunSet) set = run_set_new(budget);

	for (unsigned i = 0; i < batch->len; i++)
		g_ptr_array_add(keys, chunk_key(&runs[i]));
	TRY(decode_cache_get(budget->pool->cache, keys, decode_batch, &source, places,
			     &set->shared));

	const struct run_set *decoded = set->shared->value;
	set->dictionary = decoded->dictionary;
	g_ptr_array_set_free_func(set->blocks, NULL);
	for (unsigned i = 0; i < batch->len; i++)
		g_ptr_array_add(set->blocks, g_ptr_array_index(decoded->blocks, places[i]));
	TRY(budget_track(budget, &set->charged, set->shared->bytes));
	*out = g_steal_pointer(&set);
	return NULL;
}

struct listed_chunk {
	const struct plan_run *run;
	uint64_t entry; /* of the cache, or 0 */
};

/*
 * The rest are in order of arrival, which the names of packs give. Queries that start a moment
 * apart then make the same batches, except for the last, and each is decoded once.
 */
static int compare_chunks(const void *first, const void *second)
{
	const struct listed_chunk *a = first;
	const struct listed_chunk *b = second;

	if (a->entry != b->entry)
		return a->entry > b->entry ? -1 : 1;
	if (a->run->object != b->run->object)
		return strcmp(a->run->object->name, b->run->object->name);
	return (a->run->position > b->run->position) - (a->run->position < b->run->position);
}

static GArray *list_chunks(const struct query_plan *plan)
{
	GArray *chunks = g_array_new(false, false, sizeof(struct listed_chunk));

	for (unsigned i = 0; i < plan->objects->len; i++) {
		const struct plan_object *object = g_ptr_array_index(plan->objects, i);

		for (unsigned r = 0; object->is_pack && r < object->runs->len; r++) {
			struct listed_chunk chunk = { g_ptr_array_index(object->runs, r) };
			g_autofree char *key = chunk_key(chunk.run);

			chunk.entry = decode_cache_peek(plan->budget->pool->cache, key);
			g_array_append_val(chunks, chunk);
		}
	}
	g_array_sort(chunks, compare_chunks);
	return chunks;
}

/* A larger batch has its stacks in one dictionary, where a query walks them once. */
static uint64_t batch_bytes_max(const struct memory_pool *pool)
{
	int64_t for_each_core = memory_pool_query_limit(pool) / g_get_num_processors();

	return CLAMP(for_each_core / MEMORY_PER_BATCH_BYTE, BATCH_BYTES_MIN, BATCH_BYTES_MAX);
}

GPtrArray *run_set_batch_chunks(const struct query_plan *plan)
{
	uint64_t bytes_max = batch_bytes_max(plan->budget->pool);
	g_autoptr(GArray) chunks = list_chunks(plan);
	GPtrArray *batches = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	GArray *batch = NULL;
	uint64_t bytes = 0;

	for (unsigned i = 0; i < chunks->len; i++) {
		const struct listed_chunk *chunk = &g_array_index(chunks, struct listed_chunk, i);

		if (!batch || chunk->entry != chunk[-1].entry ||
		    bytes + chunk->run->size > bytes_max) {
			batch = g_array_new(false, false, sizeof(struct plan_run));
			bytes = 0;
			g_ptr_array_add(batches, batch);
		}
		g_array_append_vals(batch, chunk->run, 1);
		bytes += chunk->run->size;
	}
	return batches;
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
						 : NULL,
				      stream->times, .names = set->names };
}

struct block_bounds run_set_bounds(const struct run_set *set, const struct plan_stream *stream)
{
	if (set->dictionary)
		return block_bounds_of(set->dictionary, stream->event_count);
	return (struct block_bounds){ stream->event_count, UINT32_MAX, UINT32_MAX, UINT32_MAX };
}
