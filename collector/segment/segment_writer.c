#include "collector/segment/segment_writer.h"

#include "shared/files.h"
#include "shared/units.h"

/* A block is the least that a query reads at an edge, and what a download holds for each stream. */
enum {
	BLOCK_SAMPLES_MAX = 1 << 15,
	BLOCK_MEMORY_MAX = 2 << 20,
	FLEET_ROLLUP_ROWS_MAX = 3 << 18,
	FLEET_ROLLUP_SAMPLES_MAX = 1 << 30, /* a row counts its samples in 32 bits */
	SAMPLES_PER_LONG_ROW = 32,          /* so that the rows add about 1% to the bytes */
	FLUSH_SIZE = 256 << 10,
};

struct segment_writer {
	int fd;
	segment_growth_handler *on_growth; /* or NULL */
	void *growth_context;
	const struct dictionary *dictionary;
	bool for_sums;
	Codec *codec;
	GByteArray *pending;
	uint64_t flushed;
	uint64_t samples;

	struct block *block;
	Rollup *rollup;
	GArray *extents;
	uint64_t run_samples, run_chunks;

	struct fleet_rollup fleet_rollup;
	Rollup *fleet_sums;     /* NULL between fleet rollups */
	uint64_t separate_rows; /* the rows of its runs' own rollups */
	int64_t fleet_start_ns, fleet_end_ns;
	GArray *fleet_rollups;
};

static SegmentWriter *writer_new(int fd, const struct dictionary *dictionary, bool for_sums)
{
	SegmentWriter *writer = g_new0(SegmentWriter, 1);

	writer->fd = fd;
	writer->dictionary = dictionary;
	writer->for_sums = for_sums;
	writer->fleet_start_ns = INT64_MAX;
	writer->fleet_end_ns = INT64_MIN;
	writer->codec = codec_new();
	writer->pending = g_byte_array_new();
	writer->block = block_new();
	writer->rollup = rollup_new();
	writer->extents = g_array_new(false, false, sizeof(struct block_extent));
	writer->fleet_rollups = g_array_new(false, false, sizeof(struct fleet_rollup));
	put_bytes(writer->pending, for_sums ? SUMS_SEGMENT_MAGIC : SEGMENT_MAGIC,
		  strlen(SEGMENT_MAGIC));
	put_u32(writer->pending, SEGMENT_VERSION);
	return writer;
}

SegmentWriter *segment_writer_new(int fd, const struct dictionary *dictionary)
{
	return writer_new(fd, dictionary, false);
}

SegmentWriter *segment_writer_new_for_sums(int fd, const struct dictionary *dictionary)
{
	return writer_new(fd, dictionary, true);
}

void segment_writer_free(SegmentWriter *writer)
{
	if (!writer)
		return;
	codec_free(writer->codec);
	g_byte_array_unref(writer->pending);
	block_free(writer->block);
	rollup_free(writer->rollup);
	g_array_unref(writer->extents);
	rollup_free(writer->fleet_sums);
	g_array_unref(writer->fleet_rollups);
	g_free(writer);
}

void segment_writer_on_growth(SegmentWriter *writer, segment_growth_handler *handler, void *context)
{
	writer->on_growth = handler;
	writer->growth_context = context;
}

size_t segment_writer_memory(const SegmentWriter *writer)
{
	return writer->pending->len + block_memory(writer->block) + rollup_memory(writer->rollup) +
	       (writer->fleet_sums ? rollup_memory(writer->fleet_sums) : 0);
}

struct block *segment_writer_block(SegmentWriter *writer)
{
	return writer->block;
}

static uint64_t position_of(const SegmentWriter *writer)
{
	return writer->flushed + writer->pending->len;
}

static struct error *flush(SegmentWriter *writer, size_t at_least)
{
	if (writer->pending->len < at_least)
		return NULL;
	if (writer->on_growth)
		TRY(writer->on_growth(writer->growth_context, position_of(writer)));
	TRY(fd_write_all(writer->fd, span_of_array(writer->pending), "a new segment"));
	writer->flushed += writer->pending->len;
	g_byte_array_set_size(writer->pending, 0);
	return NULL;
}

/* Returns the section's size. */
static size_t seal(SegmentWriter *writer, size_t start)
{
	section_seal(writer->pending, start);
	return writer->pending->len - start;
}

static struct error *end_block(SegmentWriter *writer)
{
	struct block *block = writer->block;
	struct block_extent extent = { .position = position_of(writer) };

	if (block->chunks->len == 0)
		return NULL;
	block_time_range(block, &extent.start_ns, &extent.end_ns);

	size_t start = writer->pending->len;
	block_write_columns(writer->codec, writer->pending, block);
	extent.columns_size = seal(writer, start);
	start = writer->pending->len;
	block_write_records(writer->codec, writer->pending, block);
	extent.records_size = seal(writer, start);

	g_array_append_val(writer->extents, extent);
	writer->fleet_start_ns = MIN(writer->fleet_start_ns, extent.start_ns);
	writer->fleet_end_ns = MAX(writer->fleet_end_ns, extent.end_ns);
	rollup_add(writer->rollup, block);
	writer->run_samples += block->samples->len;
	writer->run_chunks += block->chunks->len;
	block_reset(block);
	return flush(writer, FLUSH_SIZE);
}

struct error *segment_writer_added(SegmentWriter *writer)
{
	if (writer->block->samples->len >= BLOCK_SAMPLES_MAX ||
	    block_memory(writer->block) >= BLOCK_MEMORY_MAX)
		return end_block(writer);
	return NULL;
}

bool segment_writer_run_is_full(const SegmentWriter *writer)
{
	return writer->run_samples >= RUN_SAMPLES_MAX || writer->run_chunks >= RUN_CHUNKS_MAX;
}

static size_t write_index_of(SegmentWriter *writer, Rollup *rollup, bool with_rows,
			     const GArray *extents, uint64_t *position)
{
	g_autoptr(GByteArray) totals = g_byte_array_new();
	size_t start = writer->pending->len;

	rollup_write(rollup, writer->codec, totals, with_rows ? writer->pending : NULL);
	size_t rows_size = writer->pending->len > start ? seal(writer, start) : 0;

	*position = position_of(writer);
	start = writer->pending->len;
	put_varint(writer->pending, rows_size);
	table_put(writer->codec, writer->pending, extents, block_extent_fields);
	put_span(writer->pending, span_of_array(totals));
	return seal(writer, start);
}

/* Writes the rollup's rows, and then an index of the blocks so far. Returns the index's size. */
static size_t write_index(SegmentWriter *writer, Rollup *rollup, uint64_t *position)
{
	/* Where few stacks repeat, rows would be little quicker to read than a run's blocks. */
	bool with_rows =
		!writer->for_sums &&
		(rollup != writer->rollup || rollup_row_count(rollup) < rollup_samples(rollup) / 3);
	size_t size = write_index_of(writer, rollup, with_rows, writer->extents, position);

	g_array_set_size(writer->extents, 0);
	return size;
}

struct error *segment_writer_add_piece(SegmentWriter *writer, Rollup *sums, int64_t start_ns,
				       int64_t end_ns)
{
	g_autoptr(GArray) no_blocks = g_array_new(false, false, sizeof(struct block_extent));
	struct block_extent piece = { start_ns, end_ns };

	piece.columns_size = write_index_of(writer, sums, true, no_blocks, &piece.position);
	g_array_append_val(writer->extents, piece);
	rollup_merge(writer->rollup, sums);
	writer->run_samples += rollup_samples(sums);
	return flush(writer, FLUSH_SIZE);
}

/*
 * The runs must share most of their stacks. Rollup files answer for whole hours, so a fleet rollup
 * that is longer serves only the few queries that they cannot, and has to be very small.
 */
static bool is_worth_its_bytes(const SegmentWriter *writer, const Rollup *sums)
{
	bool is_long =
		(double)writer->fleet_end_ns - (double)writer->fleet_start_ns > (double)NS_PER_HOUR;

	return rollup_row_count(sums) < writer->separate_rows / 2 &&
	       (!is_long || rollup_row_count(sums) < rollup_samples(sums) / SAMPLES_PER_LONG_ROW);
}

void segment_writer_end_fleet_rollup(SegmentWriter *writer)
{
	g_autoptr(Rollup) rollup = g_steal_pointer(&writer->fleet_sums);
	bool is_wanted = rollup && is_worth_its_bytes(writer, rollup);

	writer->fleet_start_ns = INT64_MAX;
	writer->fleet_end_ns = INT64_MIN;
	if (!is_wanted)
		return;
	writer->fleet_rollup.size = write_index(writer, rollup, &writer->fleet_rollup.position);
	g_array_append_val(writer->fleet_rollups, writer->fleet_rollup);
}

/* Takes the rollup of the run whose index is at position. */
static void add_to_fleet_rollup(SegmentWriter *writer, Rollup *taken, uint64_t position)
{
	g_autoptr(Rollup) rollup = taken;

	if (writer->fleet_sums) {
		writer->separate_rows += rollup_row_count(rollup);
		writer->fleet_rollup.runs++;
		rollup_merge(writer->fleet_sums, rollup);
	} else {
		writer->separate_rows = rollup_row_count(rollup);
		writer->fleet_rollup = (struct fleet_rollup){ .first_run = position, .runs = 1 };
		writer->fleet_sums = g_steal_pointer(&rollup);
	}
	if (rollup_row_count(writer->fleet_sums) >= FLEET_ROLLUP_ROWS_MAX ||
	    rollup_samples(writer->fleet_sums) >= FLEET_ROLLUP_SAMPLES_MAX)
		segment_writer_end_fleet_rollup(writer);
}

struct error *segment_writer_end_run(SegmentWriter *writer, uint64_t *position, uint64_t *size)
{
	TRY(end_block(writer));
	*size = write_index(writer, writer->rollup, position);
	if (writer->for_sums)
		rollup_free(writer->rollup);
	else
		add_to_fleet_rollup(writer, writer->rollup, *position);
	writer->rollup = rollup_new();
	writer->samples += writer->run_samples;
	writer->run_samples = writer->run_chunks = 0;
	return flush(writer, FLUSH_SIZE);
}

struct error *segment_writer_finish(SegmentWriter *writer, uint64_t *size, uint64_t *samples)
{
	segment_writer_end_fleet_rollup(writer);

	size_t start = writer->pending->len;
	table_put(writer->codec, writer->pending, writer->fleet_rollups, fleet_rollup_fields);
	size_t fleet_rollups_size = seal(writer, start);

	start = writer->pending->len;
	dictionary_write(writer->codec, writer->pending, writer->dictionary);
	size_t dictionary_size = seal(writer, start);

	put_u64(writer->pending, fleet_rollups_size);
	put_u64(writer->pending, dictionary_size);
	*size = position_of(writer);
	*samples = writer->samples;
	return flush(writer, 0);
}
