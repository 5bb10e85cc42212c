#include "collector/export/perf_data/spill.h"

#include <lz4.h>

#include "collector/export/perf_data/chunk_cursor.h"
#include "collector/store/scratch.h"

enum {
	/* Divisors of the budget. */
	BLOCKS_SHARE = 6,   /* for one decompressed block of each run */
	RUNS_SHARE = 4,     /* for whole runs */
	CUT_RUNS_SHARE = 8, /* for the starts of runs that have no room */
	WRITTEN_SHARE = 16, /* for a run that is being written */
	BLOCK_SIZE_MIN = 1 << 10,
	BLOCK_SIZE_MAX = 64 << 10,
	HEADER_SIZE = sizeof(struct spill_block),
};

struct spill {
	Budget *budget;
	ScratchFile *file;
	size_t block_size, cut_run_size;
	size_t runs_memory, charged;
	GByteArray *compressed; /* a block from the file */
};

Spill *spill_new(Store *store, Budget *budget, uint32_t read_runs, uint32_t kept_runs)
{
	Spill *spill = g_new0(Spill, 1);

	spill->budget = budget;
	spill->file = scratch_file_new(store);
	spill->block_size =
		CLAMP(budget->limit / BLOCKS_SHARE / read_runs, BLOCK_SIZE_MIN, BLOCK_SIZE_MAX);
	spill->cut_run_size = budget->limit / CUT_RUNS_SHARE / kept_runs;
	spill->compressed = g_byte_array_new();
	return spill;
}

void spill_free(Spill *spill)
{
	if (!spill)
		return;
	budget_release(spill->budget, (int64_t)spill->charged);
	scratch_file_free(spill->file);
	g_byte_array_unref(spill->compressed);
	g_free(spill);
}

SpillWriter spill_writer_new(const Spill *spill)
{
	return (SpillWriter){ spill, g_byte_array_new(), g_byte_array_new() };
}

void spill_writer_clear(SpillWriter *writer)
{
	g_byte_array_unref(writer->written);
	g_byte_array_unref(writer->block);
}

static int64_t first_time(struct span records)
{
	const struct record record = normal_record_at(records.data);

	return (int64_t)normal_record_time(&record);
}

static void compress_block(SpillWriter *writer)
{
	const struct span records = span_of_array(writer->block);
	const size_t start = writer->written->len;
	int room = LZ4_compressBound((int)records.size);
	uint8_t *at = put_space(writer->written, HEADER_SIZE + room);
	struct spill_block header = { first_time(records), records.size };

	header.compressed_size = LZ4_compress_default(
		(const char *)records.data, (char *)at + HEADER_SIZE, (int)records.size, room);
	memcpy(at, &header, HEADER_SIZE);
	g_byte_array_set_size(writer->written, start + HEADER_SIZE + header.compressed_size);
	g_byte_array_set_size(writer->block, 0);
}

bool spill_write(SpillWriter *writer, struct span records)
{
	const Spill *spill = writer->spill;
	size_t taken = 0;

	for (size_t at = 0; at < records.size && !writer->is_cut;) {
		size_t size = normal_record_at(records.data + at).bytes.size;
		size_t filled = writer->block->len + at - taken;

		if (filled && filled + size > spill->block_size) {
			put_bytes(writer->block, records.data + taken, at - taken);
			compress_block(writer);
			taken = at;
			writer->is_cut =
				writer->written->len > spill->budget->limit / WRITTEN_SHARE;
		}
		at += size;
	}
	put_bytes(writer->block, records.data + taken, records.size - taken);
	return !writer->is_cut;
}

static size_t page_count(size_t size)
{
	return (size + SCRATCH_PAGE_SIZE - 1) / SCRATCH_PAGE_SIZE;
}

static void release_pages(Spill *spill, const uint64_t *pages, size_t first, size_t past)
{
	for (size_t i = first; i < past; i++)
		scratch_file_release(spill->file, pages[i]);
}

/* NULL unless all of it finds room. */
static uint64_t *put_pages(Spill *spill, struct span bytes)
{
	g_autofree uint64_t *pages = g_new(uint64_t, page_count(bytes.size));
	struct cursor rest = cursor_over(bytes);

	for (size_t i = 0; cursor_left(&rest); i++) {
		struct span page = cursor_span(&rest, MIN(cursor_left(&rest), SCRATCH_PAGE_SIZE));

		if (!scratch_file_put(spill->file, page, &pages[i])) {
			release_pages(spill, pages, 0, i);
			return NULL;
		}
	}
	return g_steal_pointer(&pages);
}

/* Ends the run that has been written after so many bytes, or after its first block. */
static void cut_written(SpillWriter *writer, size_t size)
{
	struct spill_block header;

	for (size_t at = 0;; at += HEADER_SIZE + header.compressed_size) {
		memcpy(&header, writer->written->data + at, HEADER_SIZE);
		if (header.size == 0)
			return;
		if (at && at + header.compressed_size > size) {
			put_bytes(g_byte_array_set_size(writer->written, at),
				  &(struct spill_block){ .time = header.time }, HEADER_SIZE);
			writer->is_cut = true;
			return;
		}
	}
}

static struct span written_after_header(const SpillWriter *writer)
{
	return (struct span){ writer->written->data + HEADER_SIZE,
			      writer->written->len - HEADER_SIZE };
}

static size_t run_memory(const struct spill_run *run)
{
	return run->pages ? page_count(run->size) * sizeof(*run->pages) : run->size;
}

/* Other queries come first, since a run is nearly as quick to read from the file. */
static bool fits_in_memory(const Spill *spill, size_t size)
{
	const Budget *budget = spill->budget;

	return size <= spill->cut_run_size ||
	       ((int64_t)(spill->runs_memory + size) <= budget->limit / RUNS_SHARE &&
		budget->pool->used < budget->pool->size / 2);
}

struct error *spill_finish(Spill *spill, SpillWriter *writer, bool in_memory, struct spill_run *run)
{
	struct spill_block end = { 0 };

	if (writer->is_cut)
		end.time = first_time(span_of_array(writer->block));
	else if (writer->block->len)
		compress_block(writer);
	put_bytes(writer->written, &end, HEADER_SIZE);
	*run = (struct spill_run){ 0 };
	if (!fits_in_memory(spill, writer->written->len)) {
		run->pages = in_memory ? NULL : put_pages(spill, written_after_header(writer));
		if (!run->pages)
			cut_written(writer, spill->cut_run_size);
	}
	memcpy(&run->next, writer->written->data, HEADER_SIZE);
	run->is_cut = writer->is_cut;
	run->size = written_after_header(writer).size;
	run->memory = run->pages ? NULL : g_memdup2(written_after_header(writer).data, run->size);
	spill->runs_memory += run_memory(run);
	return budget_track(spill->budget, &spill->charged, spill->runs_memory);
}

/* Reads on, and gives back the pages that it has finished. NULL if they are gone. */
static const uint8_t *read_pages(Spill *spill, struct spill_run *run, size_t size)
{
	uint8_t *out = g_byte_array_set_size(spill->compressed, size)->data;

	for (size_t done = 0; done < size;) {
		size_t page = run->offset / SCRATCH_PAGE_SIZE;
		size_t offset = run->offset % SCRATCH_PAGE_SIZE;
		size_t piece = MIN(size - done, SCRATCH_PAGE_SIZE - offset);

		if (offset == 0 && page + 1 < page_count(run->size))
			scratch_file_prefetch(spill->file, run->pages[page + 1]);
		if (!scratch_file_read(spill->file, run->pages[page], offset, out + done, piece))
			return NULL;
		done += piece;
		run->offset += piece;
		release_pages(spill, run->pages, page, run->offset / SCRATCH_PAGE_SIZE);
	}
	return out;
}

static const uint8_t *read_bytes(Spill *spill, struct spill_run *run, size_t size)
{
	if (run->pages)
		return read_pages(spill, run, size);
	run->offset += size;
	return run->memory + run->offset - size;
}

uint8_t *spill_read(Spill *spill, struct spill_run *run, uint32_t *size)
{
	const struct spill_block block = run->next;

	if (block.size == 0)
		return NULL;

	const uint8_t *bytes = read_bytes(spill, run, block.compressed_size + HEADER_SIZE);
	g_autofree uint8_t *records = g_malloc(block.size);
	if (!bytes ||
	    LZ4_decompress_safe((const char *)bytes, (char *)records, (int)block.compressed_size,
				(int)block.size) != (int)block.size) {
		run->next.size = 0;
		run->is_cut = true;
		return NULL;
	}
	memcpy(&run->next, bytes + block.compressed_size, HEADER_SIZE);
	*size = block.size;
	return g_steal_pointer(&records);
}

void spill_run_clear(Spill *spill, struct spill_run *run)
{
	if (run->pages)
		release_pages(spill, run->pages, run->offset / SCRATCH_PAGE_SIZE,
			      page_count(run->size));
	spill->runs_memory -= run_memory(run);
	g_free(run->pages);
	g_free(run->memory);
	*run = (struct spill_run){ 0 };
}
