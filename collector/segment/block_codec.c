/* Writes a block as the two sections of a segment, and reads it back. */
#include "collector/segment/block.h"
#include "collector/segment/record_columns.h"
#include "collector/segment/sample_columns.h"
#include "collector/segment/unmapped_columns.h"

static const struct field chunk_fields[] = {
	RELATIVE_FIELD(struct block_chunk, map.perf_start),
	RELATIVE_FIELD(struct block_chunk, map.perf_end),
	RELATIVE_FIELD(struct block_chunk, map.fleet_start),
	RELATIVE_FIELD(struct block_chunk, map.fleet_end),
	RELATIVE_FIELD(struct block_chunk, samples),
	FIELD(struct block_chunk, sidebands),
	FIELD(struct block_chunk, unmapped_size),
	RELATIVE_FIELD(struct block_chunk, envelope_size),
	RELATIVE_FIELD(struct block_chunk, preamble_size),
	RELATIVE_FIELD(struct block_chunk, head_size),
	FIELD(struct block_chunk, sidebands_size),
	FIELD(struct block_chunk, foreign_size),
	FIELD(struct block_chunk, extras_size),
	{ 0 },
};

static const struct field sideband_fields[] = {
	RELATIVE_FIELD(struct sideband, time),  FIELD(struct sideband, lost),
	FIELD(struct sideband, type),           FIELD(struct sideband, event),
	FIELD(struct sideband, samples_before), { 0 },
};

static const struct field counter_fields[] = {
	RELATIVE_FIELD(struct block_counter, id),
	FIELD(struct block_counter, event),
	RELATIVE_FIELD(struct block_counter, cpu),
	FIELD(struct block_counter, misc),
	{ 0 },
};

static const struct field task_fields[] = {
	RELATIVE_FIELD(struct task, cgroup_id),
	RELATIVE_FIELD(struct task, pid),
	RELATIVE_FIELD(struct task, tid),
	FIELD(struct task, comm),
	FIELD(struct task, cgroup),
	{ 0 },
};

static const struct field module_load_fields[] = {
	FIELD(struct module_load, bias),
	RELATIVE_FIELD(struct module_load, sample),
	RELATIVE_FIELD(struct module_load, pid),
	FIELD(struct module_load, module),
	{ 0 },
};

void block_write_columns(Codec *codec, GByteArray *out, const struct block *block)
{
	table_put(codec, out, block->chunks, chunk_fields);
	table_put(codec, out, block->sidebands, sideband_fields);
	table_put(codec, out, block->counters.items, counter_fields);
	table_put(codec, out, block->tasks.items, task_fields);
	sample_columns_write(codec, out, block);
}

/*
 * A bias is stored XORed with its module's previous one, and rotated so that the page offset, which
 * is nearly always 0, takes the highest bits.
 */
static void recode_biases(GArray *module_loads, bool to_stored)
{
	enum {
		PAGE_BITS = 12
	};
	g_auto(Interner) modules = interner_new(sizeof(uint32_t));
	g_autofree uint64_t *latest = g_new0(uint64_t, module_loads->len);

	for (uint32_t i = 0; i < module_loads->len; i++) {
		struct module_load *module_load =
			&g_array_index(module_loads, struct module_load, i);
		uint64_t *before = &latest[interner_add(&modules, &module_load->module)];

		if (to_stored) {
			uint64_t changed = module_load->bias ^ *before;
			*before = module_load->bias;
			module_load->bias = changed >> PAGE_BITS | changed << (64 - PAGE_BITS);
		} else {
			*before ^= module_load->bias << PAGE_BITS |
				   module_load->bias >> (64 - PAGE_BITS);
			module_load->bias = *before;
		}
	}
}

void block_write_records(Codec *codec, GByteArray *out, const struct block *block)
{
	g_autoptr(GArray) module_loads = g_array_copy(block->module_loads);

	recode_biases(module_loads, true);
	table_put(codec, out, module_loads, module_load_fields);
	record_columns_write(codec, out, block);
	blob_put(codec, out, span_of_array(block->extras));
	unmapped_columns_write(codec, out, block->unmapped);
}

static struct error *read_sidebands(Codec *codec, struct cursor *input, uint32_t events,
				    struct block *block)
{
	uint64_t expected = 0;

	TRY(table_take(codec, input, block->sidebands, sideband_fields));
	for (uint32_t i = 0; i < block->chunks->len; i++)
		expected += block_chunk_at(block, i)->sidebands;
	for (uint32_t i = 0; i < block->sidebands->len; i++) {
		if (g_array_index(block->sidebands, struct sideband, i).event >= events)
			return segment_malformed("a record's event");
	}
	return expected == block->sidebands->len ? NULL : segment_malformed("the list of records");
}

static struct error *read_counters_and_tasks(Codec *codec, struct cursor *input,
					     const struct block_bounds *bounds, struct block *block)
{
	TRY(table_take(codec, input, block->counters.items, counter_fields));
	for (uint32_t i = 0; i < interner_count(&block->counters); i++) {
		struct block_counter *counter =
			interner_at(&block->counters, struct block_counter, i);
		if (counter->event >= bounds->events)
			return segment_malformed("a sample's event");
		counter->unused = 0;
	}
	TRY(table_take(codec, input, block->tasks.items, task_fields));
	for (uint32_t i = 0; i < interner_count(&block->tasks); i++) {
		const struct task *task = interner_at(&block->tasks, struct task, i);
		if (task->comm >= bounds->strings || task->cgroup >= bounds->strings)
			return segment_malformed("a task");
	}
	return NULL;
}

struct error *block_read_columns(Codec *codec, struct cursor *input, unsigned parts,
				 const struct block_bounds *bounds, struct block *block)
{
	size_t samples = 0;

	block_reset(block);
	TRY(table_take(codec, input, block->chunks, chunk_fields));
	TRY(read_sidebands(codec, input, bounds->events, block));
	if (!(parts & BLOCK_SAMPLES))
		return NULL;
	for (uint32_t i = 0; i < block->chunks->len; i++)
		samples += block_chunk_at(block, i)->samples;
	TRY(read_counters_and_tasks(codec, input, bounds, block));
	return sample_columns_read(codec, input, samples, parts, bounds->stacks, block);
}

struct error *block_read_records(Codec *codec, struct cursor *input,
				 const struct block_bounds *bounds, struct block *block)
{
	TRY(table_take(codec, input, block->module_loads, module_load_fields));
	recode_biases(block->module_loads, false);
	for (uint32_t i = 0; i < block->module_loads->len; i++) {
		if (g_array_index(block->module_loads, struct module_load, i).module >=
		    bounds->modules)
			return segment_malformed("a binding");
	}
	TRY(record_columns_read(codec, input, block));
	TRY(blob_take(codec, input, block->extras));
	/* The unmapped addresses come last, since a reader that skips the samples needs none. */
	return block->samples->len ? unmapped_columns_read(codec, input, block->unmapped) : NULL;
}
