#include "agent/import/sorter.h"

#include <lz4.h>
#include <stdlib.h>

#include "shared/files.h"
#include "shared/heap.h"

#define RUN_FILE_NAME "a temporary file in the spool"

/* A run is a sequence of blocks, each a u32 size and LZ4 data. Entries straddle blocks. */
enum {
	BLOCK_SIZE = 64 << 10,
	PACKED_BLOCK_SIZE = sizeof(uint32_t) + LZ4_COMPRESSBOUND(BLOCK_SIZE),
};

struct entry_header {
	uint64_t time, size;
};

struct run {
	uint64_t offset, entries;
};

/* Sorted runs in a temporary file, compressed with LZ4. */
typedef struct run_file {
	int fd;
	uint64_t size;
	GArray *runs; /* struct run */
	struct run open_run;
	size_t filled;
	char block[BLOCK_SIZE];
	char packed[PACKED_BLOCK_SIZE];
} RunFile;

struct run_reader {
	struct run left;
	struct entry_header next;
	size_t taken, filled;
	char block[BLOCK_SIZE];
};

struct merge {
	int fd;
	char packed[PACKED_BLOCK_SIZE];
};

static void run_file_free(RunFile *file)
{
	if (!file)
		return;
	fd_close(file->fd);
	g_array_unref(file->runs);
	g_free(file);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunFile, run_file_free)

static struct error *run_file_open(const char *directory, RunFile **file)
{
	int fd = -1;
	TRY(file_create_scratch(directory, &fd));
	*file = g_new0(RunFile, 1);
	(*file)->fd = fd;
	(*file)->runs = g_array_new(false, false, sizeof(struct run));
	return NULL;
}

static unsigned run_file_count(const RunFile *file)
{
	return file->runs->len;
}

static struct error *run_file_flush(RunFile *file)
{
	uint32_t size = LZ4_compress_default(file->block, file->packed + sizeof(size),
					     (int)file->filled, LZ4_COMPRESSBOUND(BLOCK_SIZE));
	memcpy(file->packed, &size, sizeof(size));
	struct span block = { (const uint8_t *)file->packed, sizeof(size) + size };
	file->size += block.size;
	file->filled = 0;
	return fd_write_all(file->fd, block, RUN_FILE_NAME);
}

static struct error *run_file_write(RunFile *file, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		if (file->filled == BLOCK_SIZE)
			TRY(run_file_flush(file));
		size_t count = MIN(size - done, BLOCK_SIZE - file->filled);
		memcpy(file->block + file->filled, (const char *)data + done, count);
		file->filled += count;
		done += count;
	}
	return NULL;
}

/* An entry_visitor that adds to the open run of a RunFile. Times must not fall within a run. */
static struct error *run_file_add(void *context, uint64_t time, struct span bytes)
{
	RunFile *file = context;
	struct entry_header header = { time, bytes.size };
	file->open_run.entries++;
	TRY(run_file_write(file, &header, sizeof(header)));
	return run_file_write(file, bytes.data, bytes.size);
}

static struct error *run_file_end_run(RunFile *file)
{
	if (file->open_run.entries == 0)
		return NULL;
	TRY(run_file_flush(file));
	g_array_append_val(file->runs, file->open_run);
	file->open_run = (struct run){ .offset = file->size };
	return NULL;
}

static struct error *merge_load_block(struct merge *merge, struct run_reader *reader)
{
	uint32_t size = 0;
	TRY(fd_read_at(merge->fd, reader->left.offset, &size, sizeof(size), RUN_FILE_NAME));
	size = MIN(size, sizeof(merge->packed));
	TRY(fd_read_at(merge->fd, reader->left.offset + sizeof(size), merge->packed, size,
		       RUN_FILE_NAME));
	int filled = LZ4_decompress_safe(merge->packed, reader->block, (int)size, BLOCK_SIZE);
	if (filled <= 0)
		return error_new(ERROR_DAMAGED, RUN_FILE_NAME " does not hold what was written");
	reader->left.offset += sizeof(size) + size;
	reader->filled = filled;
	reader->taken = 0;
	return NULL;
}

static struct error *merge_read(struct merge *merge, struct run_reader *reader, void *out,
				size_t size)
{
	for (size_t done = 0; done < size;) {
		if (reader->taken == reader->filled)
			TRY(merge_load_block(merge, reader));
		size_t count = MIN(size - done, reader->filled - reader->taken);
		memcpy((char *)out + done, reader->block + reader->taken, count);
		reader->taken += count;
		done += count;
	}
	return NULL;
}

static struct error *merge_read_header(struct merge *merge, struct run_reader *reader)
{
	return merge_read(merge, reader, &reader->next, sizeof(reader->next));
}

/* Visits the entries of count runs by time, and equal times in the order they were added. */
static struct error *run_file_merge(const RunFile *file, unsigned first, unsigned count,
				    entry_visitor *visit, void *context)
{
	g_autofree struct run_reader *readers = g_new0(struct run_reader, count);
	g_auto(Heap) heap = { 0 };
	struct merge merge = { file->fd };
	for (unsigned i = 0; i < count; i++) {
		readers[i].left = g_array_index(file->runs, struct run, first + i);
		TRY(merge_read_header(&merge, &readers[i]));
		heap_push(&heap, (struct heap_entry){ readers[i].next.time, i, &readers[i] });
	}

	g_autoptr(GByteArray) bytes = g_byte_array_new();
	while (heap.count) {
		struct heap_entry top = heap_top(&heap);
		struct run_reader *reader = top.item;
		g_byte_array_set_size(bytes, reader->next.size);
		TRY(merge_read(&merge, reader, bytes->data, bytes->len));
		if (--reader->left.entries) {
			TRY(merge_read_header(&merge, reader));
			heap_replace_top(&heap, (struct heap_entry){ reader->next.time,
								     top.tie_break, reader });
		} else {
			heap_pop(&heap);
		}
		TRY(visit(context, top.key, span_of_array(bytes)));
	}
	return NULL;
}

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
