#include "agent/import/sorted_run.h"

#include <lz4.h>

#include "agent/import/input.h"
#include "shared/files.h"

#define RUN_FILE_NAME "a temporary file in the spool"

/* A run is a row of blocks, each a u32 size and LZ4 data. Entries straddle blocks. */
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

struct run_file {
	int fd;
	uint64_t size;
	GArray *runs; /* struct run */
	struct run open_run;
	size_t filled;
	char block[BLOCK_SIZE];
	char packed[PACKED_BLOCK_SIZE];
};

struct run_reader {
	struct run left;
	struct entry_header next;
	size_t taken, filled;
	char block[BLOCK_SIZE];
};

struct merge {
	int fd;
	struct run_reader **heap; /* the reader with the earliest next entry is first */
	unsigned count;
	char packed[PACKED_BLOCK_SIZE];
};

struct error *run_file_open(const char *directory, RunFile **file)
{
	int fd = -1;
	TRY(scratch_file_open(directory, &fd));
	*file = g_new0(RunFile, 1);
	(*file)->fd = fd;
	(*file)->runs = g_array_new(false, false, sizeof(struct run));
	return NULL;
}

void run_file_free(RunFile *file)
{
	if (!file)
		return;
	fd_close(file->fd);
	g_array_unref(file->runs);
	g_free(file);
}

unsigned run_file_count(const RunFile *file)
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

struct error *run_file_add(void *context, uint64_t time, struct span bytes)
{
	RunFile *file = context;
	struct entry_header header = { time, bytes.size };
	file->open_run.entries++;
	TRY(run_file_write(file, &header, sizeof(header)));
	return run_file_write(file, bytes.data, bytes.size);
}

struct error *run_file_end_run(RunFile *file)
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

/* The readers lie in one array, in the order of their runs. */
static bool reader_precedes(const struct run_reader *a, const struct run_reader *b)
{
	return a->next.time != b->next.time ? a->next.time < b->next.time : a < b;
}

static void merge_sift_down(struct merge *merge, unsigned at)
{
	struct run_reader **heap = merge->heap;
	for (unsigned child; (child = 2 * at + 1) < merge->count; at = child) {
		if (child + 1 < merge->count && reader_precedes(heap[child + 1], heap[child]))
			child++;
		if (reader_precedes(heap[at], heap[child]))
			return;
		struct run_reader *parent = heap[at];
		heap[at] = heap[child];
		heap[child] = parent;
	}
}

/* Moves the earliest entry to bytes. */
static struct error *merge_pop(struct merge *merge, GByteArray *bytes)
{
	struct run_reader *reader = merge->heap[0];
	g_byte_array_set_size(bytes, reader->next.size);
	TRY(merge_read(merge, reader, bytes->data, bytes->len));
	if (--reader->left.entries)
		TRY(merge_read(merge, reader, &reader->next, sizeof(reader->next)));
	else
		merge->heap[0] = merge->heap[--merge->count];
	merge_sift_down(merge, 0);
	return NULL;
}

struct error *run_file_merge(const RunFile *file, unsigned first, unsigned count,
			     entry_visitor *visit, void *context)
{
	g_autofree struct run_reader *readers = g_new0(struct run_reader, count);
	g_autofree struct run_reader **heap = g_new(struct run_reader *, count);
	struct merge merge = { file->fd, heap, count };
	for (unsigned i = count; i-- > 0;) {
		heap[i] = &readers[i];
		readers[i].left = g_array_index(file->runs, struct run, first + i);
		TRY(merge_read(&merge, heap[i], &readers[i].next, sizeof(readers[i].next)));
		merge_sift_down(&merge, i);
	}

	g_autoptr(GByteArray) bytes = g_byte_array_new();
	while (merge.count) {
		uint64_t time = heap[0]->next.time;
		TRY(merge_pop(&merge, bytes));
		TRY(visit(context, time, span_of_array(bytes)));
	}
	return NULL;
}
