#include "collector/segment/block.h"

struct block *block_new(void)
{
	struct block *block = g_new0(struct block, 1);

	block->chunks = g_array_new(false, false, sizeof(struct block_chunk));
	block->lanes = interner_new(sizeof(struct lane));
	block->tasks = interner_new(sizeof(struct task));
	block->samples = g_array_new(false, false, sizeof(struct block_sample));
	block->notes = g_array_new(false, false, sizeof(struct note));
	block->bindings = g_array_new(false, false, sizeof(struct binding));
	block->strays = g_byte_array_new();
	block->records = g_byte_array_new();
	block->extras = g_byte_array_new();
	return block;
}

void block_free(struct block *block)
{
	if (!block)
		return;
	g_array_unref(block->chunks);
	interner_clear(&block->lanes);
	interner_clear(&block->tasks);
	g_array_unref(block->samples);
	g_array_unref(block->notes);
	g_array_unref(block->bindings);
	g_byte_array_unref(block->strays);
	g_byte_array_unref(block->records);
	g_byte_array_unref(block->extras);
	g_free(block);
}

void block_reset(struct block *block)
{
	g_array_set_size(block->chunks, 0);
	interner_reset(&block->lanes);
	interner_reset(&block->tasks);
	g_array_set_size(block->samples, 0);
	g_array_set_size(block->notes, 0);
	g_array_set_size(block->bindings, 0);
	g_byte_array_set_size(block->strays, 0);
	g_byte_array_set_size(block->records, 0);
	g_byte_array_set_size(block->extras, 0);
}

size_t block_memory(const struct block *block)
{
	return block->chunks->len * sizeof(struct block_chunk) + interner_memory(&block->lanes) +
	       interner_memory(&block->tasks) + block->samples->len * sizeof(struct block_sample) +
	       block->notes->len * sizeof(struct note) +
	       block->bindings->len * sizeof(struct binding) + block->strays->len +
	       block->records->len + block->extras->len;
}

void block_span(const struct block *block, int64_t *start_ns, int64_t *end_ns)
{
	*start_ns = INT64_MAX;
	*end_ns = INT64_MIN;
	for (unsigned i = 0; i < block->chunks->len; i++) {
		*start_ns = MIN(*start_ns, block_chunk_at(block, i)->map.fleet_start);
		*end_ns = MAX(*end_ns, block_chunk_at(block, i)->map.fleet_end);
	}
}

struct block_bounds block_bounds_of(const struct dictionary *dictionary, uint32_t events)
{
	return (struct block_bounds){ events, dictionary->strings->len,
				      interner_count(&dictionary->modules),
				      interner_count(&dictionary->stacks) };
}

void block_append(struct block *block, const struct block *source,
		  const struct renumbering *renumbering)
{
	g_autofree uint32_t *lanes = g_new(uint32_t, interner_count(&source->lanes));
	g_autofree uint32_t *tasks = g_new(uint32_t, interner_count(&source->tasks));
	uint32_t first = block->samples->len;

	for (uint32_t i = 0; i < interner_count(&source->lanes); i++)
		lanes[i] = interner_add(&block->lanes, interner_at(&source->lanes, struct lane, i));
	for (uint32_t i = 0; i < interner_count(&source->tasks); i++) {
		struct task task = *interner_at(&source->tasks, struct task, i);
		task.comm = renumbering->strings[task.comm];
		task.cgroup = renumbering->strings[task.cgroup];
		tasks[i] = interner_add(&block->tasks, &task);
	}

	g_array_set_size(block->samples, first + source->samples->len);
	for (uint32_t i = 0; i < source->samples->len; i++) {
		const struct block_sample *old = &block_samples(source)[i];
		block_samples(block)[first + i] =
			(struct block_sample){ old->time, old->period, lanes[old->lane],
					       tasks[old->task], renumbering->stacks[old->stack] };
	}
	for (uint32_t i = 0; i < source->bindings->len; i++) {
		struct binding binding = g_array_index(source->bindings, struct binding, i);
		binding.sample += first;
		binding.module = renumbering->modules[binding.module];
		g_array_append_val(block->bindings, binding);
	}
	g_array_append_vals(block->chunks, source->chunks->data, source->chunks->len);
	g_array_append_vals(block->notes, source->notes->data, source->notes->len);
	put_span(block->strays, span_of_array(source->strays));
	put_span(block->records, span_of_array(source->records));
	put_span(block->extras, span_of_array(source->extras));
}
