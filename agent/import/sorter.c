#include "agent/import/sorter.h"

#include <stdlib.h>

enum {
	DEFAULT_BATCH_BYTES = 16 << 20,
	DEFAULT_FAN_IN = 256,
};

struct key {
	uint64_t time;
	uint32_t offset, size; /* in the batch */
};

struct sorter {
	struct sorter_options options;
	GByteArray *batch;
	GArray *keys;
	RunFile *runs; /* NULL while all fits in one batch */
};

Sorter *sorter_new(const struct sorter_options *options)
{
	Sorter *sorter = g_new0(Sorter, 1);
	sorter->options = *options;
	if (!options->batch_bytes)
		sorter->options.batch_bytes = DEFAULT_BATCH_BYTES;
	if (!options->fan_in)
		sorter->options.fan_in = DEFAULT_FAN_IN;
	sorter->batch = g_byte_array_new();
	sorter->keys = g_array_new(false, false, sizeof(struct key));
	return sorter;
}

static void sorter_release_batch(Sorter *sorter)
{
	g_clear_pointer(&sorter->batch, g_byte_array_unref);
	g_clear_pointer(&sorter->keys, g_array_unref);
}

void sorter_free(Sorter *sorter)
{
	if (!sorter)
		return;
	sorter_release_batch(sorter);
	run_file_free(sorter->runs);
	g_free(sorter);
}

static int key_compare(const void *left, const void *right)
{
	const struct key *a = left;
	const struct key *b = right;
	return (a->time > b->time) - (a->time < b->time);
}

static struct error *sorter_drain_batch(Sorter *sorter, entry_visitor *visit, void *context)
{
	g_array_sort(sorter->keys, key_compare); /* stable */
	for (unsigned i = 0; i < sorter->keys->len; i++) {
		struct key key = g_array_index(sorter->keys, struct key, i);
		TRY(visit(context, key.time,
			  (struct span){ sorter->batch->data + key.offset, key.size }));
	}
	g_byte_array_set_size(sorter->batch, 0);
	g_array_set_size(sorter->keys, 0);
	return NULL;
}

static struct error *sorter_spill(Sorter *sorter)
{
	if (!sorter->runs)
		TRY(run_file_open(sorter->options.directory, &sorter->runs));
	TRY(sorter_drain_batch(sorter, run_file_add, sorter->runs));
	return run_file_end_run(sorter->runs);
}

struct error *sorter_add(Sorter *sorter, uint64_t time, struct span bytes)
{
	size_t used = sorter->batch->len + sorter->keys->len * sizeof(struct key);
	if (used + bytes.size > sorter->options.batch_bytes)
		TRY(sorter_spill(sorter));
	struct key key = { time, sorter->batch->len, bytes.size };
	g_array_append_val(sorter->keys, key);
	put_span(sorter->batch, bytes);
	return NULL;
}

/* Merges neighbours only, which keeps equal times in their order. */
static struct error *sorter_reduce_runs(Sorter *sorter)
{
	g_autoptr(RunFile) longer = NULL;
	TRY(run_file_open(sorter->options.directory, &longer));
	unsigned count = run_file_count(sorter->runs);
	unsigned fan_in = sorter->options.fan_in;
	for (unsigned first = 0; first < count; first += fan_in) {
		TRY(run_file_merge(sorter->runs, first, MIN(fan_in, count - first), run_file_add,
				   longer));
		TRY(run_file_end_run(longer));
	}
	run_file_free(sorter->runs);
	sorter->runs = g_steal_pointer(&longer);
	return NULL;
}

struct error *sorter_drain(Sorter *sorter, entry_visitor *visit, void *context)
{
	if (!sorter->runs)
		return sorter_drain_batch(sorter, visit, context);

	TRY(sorter_spill(sorter));
	sorter_release_batch(sorter);
	while (run_file_count(sorter->runs) > sorter->options.fan_in)
		TRY(sorter_reduce_runs(sorter));
	return run_file_merge(sorter->runs, 0, run_file_count(sorter->runs), visit, context);
}
