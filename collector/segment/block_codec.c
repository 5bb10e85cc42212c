#include "collector/segment/block.h"
#include "collector/segment/record_columns.h"
#include "collector/segment/sample_columns.h"
#include "collector/segment/stray_columns.h"

static const struct field chunk_fields[] = {
	RELATIVE_FIELD(struct block_chunk, map.perf_start),
	RELATIVE_FIELD(struct block_chunk, map.perf_end),
	RELATIVE_FIELD(struct block_chunk, map.fleet_start),
	RELATIVE_FIELD(struct block_chunk, map.fleet_end),
	RELATIVE_FIELD(struct block_chunk, samples),
	FIELD(struct block_chunk, notes),
	FIELD(struct block_chunk, strays_size),
	RELATIVE_FIELD(struct block_chunk, envelope_size),
	RELATIVE_FIELD(struct block_chunk, preamble_size),
	RELATIVE_FIELD(struct block_chunk, head_size),
	FIELD(struct block_chunk, others_size),
	FIELD(struct block_chunk, foreign_size),
	FIELD(struct block_chunk, extras_size),
	{ 0 },
};

static const struct field note_fields[] = {
	RELATIVE_FIELD(struct note, time), FIELD(struct note, lost), FIELD(struct note, type),
	FIELD(struct note, event),         FIELD(struct note, gap),  { 0 },
};

static const struct field lane_fields[] = {
	RELATIVE_FIELD(struct lane, id),
	FIELD(struct lane, event),
	RELATIVE_FIELD(struct lane, cpu),
	FIELD(struct lane, misc),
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

static const struct field binding_fields[] = {
	FIELD(struct binding, bias),
	RELATIVE_FIELD(struct binding, sample),
	RELATIVE_FIELD(struct binding, pid),
	FIELD(struct binding, module),
	{ 0 },
};

void block_write_columns(Codec *codec, GByteArray *out, const struct block *block)
{
	table_put(codec, out, block->chunks, chunk_fields);
	table_put(codec, out, block->notes, note_fields);
	table_put(codec, out, block->lanes.items, lane_fields);
	table_put(codec, out, block->tasks.items, task_fields);
	sample_columns_write(codec, out, block);
}

/*
 * A bias is stored as its difference from the module's one before, turned so that the page offset,
 * which is nearly always 0, comes highest.
 */
static void recode_biases(GArray *bindings, bool to_stored)
{
	enum {
		PAGE_BITS = 12
	};
	g_auto(Interner) modules = interner_new(sizeof(uint32_t));
	g_autofree uint64_t *latest = g_new0(uint64_t, bindings->len);

	for (uint32_t i = 0; i < bindings->len; i++) {
		struct binding *binding = &g_array_index(bindings, struct binding, i);
		uint64_t *before = &latest[interner_add(&modules, &binding->module)];

		if (to_stored) {
			uint64_t changed = binding->bias ^ *before;
			*before = binding->bias;
			binding->bias = changed >> PAGE_BITS | changed << (64 - PAGE_BITS);
		} else {
			*before ^= binding->bias << PAGE_BITS | binding->bias >> (64 - PAGE_BITS);
			binding->bias = *before;
		}
	}
}

void block_write_records(Codec *codec, GByteArray *out, const struct block *block)
{
	g_autoptr(GArray) bindings = g_array_copy(block->bindings);

	recode_biases(bindings, true);
	table_put(codec, out, bindings, binding_fields);
	record_columns_write(codec, out, block);
	blob_put(codec, out, span_of_array(block->extras));
	stray_columns_write(codec, out, block->strays);
}

static struct error *read_notes(Codec *codec, struct cursor *input, uint32_t events,
				struct block *block)
{
	uint64_t expected = 0;

	TRY(table_take(codec, input, block->notes, note_fields));
	for (uint32_t i = 0; i < block->chunks->len; i++)
		expected += block_chunk_at(block, i)->notes;
	for (uint32_t i = 0; i < block->notes->len; i++) {
		if (g_array_index(block->notes, struct note, i).event >= events)
			return segment_malformed("a record's event");
	}
	return expected == block->notes->len ? NULL : segment_malformed("the list of records");
}

static struct error *read_lanes_and_tasks(Codec *codec, struct cursor *input,
					  const struct block_bounds *bounds, struct block *block)
{
	TRY(table_take(codec, input, block->lanes.items, lane_fields));
	for (uint32_t i = 0; i < interner_count(&block->lanes); i++) {
		struct lane *lane = interner_at(&block->lanes, struct lane, i);
		if (lane->event >= bounds->events)
			return segment_malformed("a sample's event");
		lane->unused = 0;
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
	TRY(read_notes(codec, input, bounds->events, block));
	if (!(parts & BLOCK_SAMPLES))
		return NULL;
	for (uint32_t i = 0; i < block->chunks->len; i++)
		samples += block_chunk_at(block, i)->samples;
	TRY(read_lanes_and_tasks(codec, input, bounds, block));
	return sample_columns_read(codec, input, samples, parts, bounds->stacks, block);
}

struct error *block_read_records(Codec *codec, struct cursor *input,
				 const struct block_bounds *bounds, struct block *block)
{
	TRY(table_take(codec, input, block->bindings, binding_fields));
	recode_biases(block->bindings, false);
	for (uint32_t i = 0; i < block->bindings->len; i++) {
		if (g_array_index(block->bindings, struct binding, i).module >= bounds->modules)
			return segment_malformed("a binding");
	}
	TRY(record_columns_read(codec, input, block));
	TRY(blob_take(codec, input, block->extras));
	/* They come last, because a reader that has left the samples out needs none. */
	return block->samples->len ? stray_columns_read(codec, input, block->strays) : NULL;
}
