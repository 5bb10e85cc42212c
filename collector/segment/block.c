#include "collector/segment/block.h"

enum {
	TRAILER_TIME_FROM_END = 24,
	TASK_TIME_OFFSET = 24
};

struct block *block_new(void)
{
	struct block *block = g_new0(struct block, 1);

	block->chunks = g_array_new(false, false, sizeof(struct block_chunk));
	block->counters = interner_new(sizeof(struct block_counter));
	block->tasks = interner_new(sizeof(struct task));
	block->samples = g_array_new(false, false, sizeof(struct block_sample));
	block->sidebands = g_array_new(false, false, sizeof(struct sideband));
	block->module_loads = g_array_new(false, false, sizeof(struct module_load));
	block->unmapped = g_byte_array_new();
	block->records = g_byte_array_new();
	block->extras = g_byte_array_new();
	return block;
}

void block_free(struct block *block)
{
	if (!block)
		return;
	g_array_unref(block->chunks);
	interner_clear(&block->counters);
	interner_clear(&block->tasks);
	g_array_unref(block->samples);
	g_array_unref(block->sidebands);
	g_array_unref(block->module_loads);
	g_byte_array_unref(block->unmapped);
	g_byte_array_unref(block->records);
	g_byte_array_unref(block->extras);
	g_free(block);
}

void block_reset(struct block *block)
{
	g_array_set_size(block->chunks, 0);
	interner_reset(&block->counters);
	interner_reset(&block->tasks);
	g_array_set_size(block->samples, 0);
	g_array_set_size(block->sidebands, 0);
	g_array_set_size(block->module_loads, 0);
	g_byte_array_set_size(block->unmapped, 0);
	g_byte_array_set_size(block->records, 0);
	g_byte_array_set_size(block->extras, 0);
}

size_t block_memory(const struct block *block)
{
	return block->chunks->len * sizeof(struct block_chunk) + interner_memory(&block->counters) +
	       interner_memory(&block->tasks) + block->samples->len * sizeof(struct block_sample) +
	       block->sidebands->len * sizeof(struct sideband) +
	       block->module_loads->len * sizeof(struct module_load) + block->unmapped->len +
	       block->records->len + block->extras->len;
}

void block_time_range(const struct block *block, int64_t *start_ns, int64_t *end_ns)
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
	g_autofree uint32_t *counters = g_new(uint32_t, interner_count(&source->counters));
	g_autofree uint32_t *tasks = g_new(uint32_t, interner_count(&source->tasks));
	uint32_t first = block->samples->len;

	for (uint32_t i = 0; i < interner_count(&source->counters); i++)
		counters[i] = interner_add(&block->counters,
					   interner_at(&source->counters, struct block_counter, i));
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
			(struct block_sample){ old->time, old->period, counters[old->counter],
					       tasks[old->task], renumbering->stacks[old->stack] };
	}
	for (uint32_t i = 0; i < source->module_loads->len; i++) {
		struct module_load module_load =
			g_array_index(source->module_loads, struct module_load, i);
		module_load.sample += first;
		module_load.module = renumbering->modules[module_load.module];
		g_array_append_val(block->module_loads, module_load);
	}
	g_array_append_vals(block->chunks, source->chunks->data, source->chunks->len);
	g_array_append_vals(block->sidebands, source->sidebands->data, source->sidebands->len);
	put_span(block->unmapped, span_of_array(source->unmapped));
	put_span(block->records, span_of_array(source->records));
	put_span(block->extras, span_of_array(source->extras));
}

bool block_has_extras(const struct block *block)
{
	for (uint32_t c = 0; c < block->chunks->len; c++) {
		if (block_chunk_at(block, c)->extras_size)
			return true;
	}
	return false;
}

void block_put_extras(GByteArray *out, const struct sample *sample)
{
	const struct span spans[] = { sample->raw, sample->branches, sample->details,
				      sample->page_sizes };

	if (sample->event->attr.sample_type & PERF_SAMPLE_ADDR)
		put_u64(out, sample->addr);
	for (size_t i = 0; i < G_N_ELEMENTS(spans); i++) {
		put_varint(out, spans[i].size);
		put_span(out, spans[i]);
	}
}

void block_take_extras(struct cursor *input, struct sample *sample)
{
	struct span *spans[] = { &sample->raw, &sample->branches, &sample->details,
				 &sample->page_sizes };

	if (sample->event->attr.sample_type & PERF_SAMPLE_ADDR)
		sample->addr = cursor_u64(input);
	for (size_t i = 0; i < G_N_ELEMENTS(spans); i++)
		*spans[i] = cursor_span(input, cursor_varint(input));
}

static void toggle(uint8_t *at, uint64_t time)
{
	store_u64(at, load_u64(at) ^ time);
}

void block_toggle_record_time(uint8_t *record, size_t size, uint64_t time)
{
	uint32_t type = load_u32(record);

	if (size < RECORD_HEADER_SIZE + NORMAL_TRAILER_SIZE)
		return;
	toggle(record + size - TRAILER_TIME_FROM_END, time);
	if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT)
		toggle(record + TASK_TIME_OFFSET, time);
}
