/* Segments give back every chunk as it was, and notice every damaged byte. */
#include <sys/mman.h>

#include "collector/segment/decoder.h"
#include "collector/segment/radix_sort.h"
#include "collector/segment/rebuilder.h"
#include "collector/segment/record_columns.h"
#include "collector/segment/segment_writer.h"
#include "collector/segment/unmapped_columns.h"
#include "shared/files.h"
#include "tests/unit/pipeline_rig.h"
#include "tests/unit/unit.h"

enum {
	SEEDS = 30,
	PIDS = 6,
	SLOTS = 4,
	SLOT_SIZE = 0x10000,
	FIRST_SLOT = 0x400000
};

static uint32_t below(GRand *random, uint32_t limit)
{
	return g_rand_int_range(random, 0, (int32_t)limit);
}

static uint64_t any_number(GRand *random)
{
	return ((uint64_t)g_rand_int(random) << 32 | g_rand_int(random)) >> below(random, 64);
}

static void columns_keep_every_value(void **state)
{
	g_autoptr(Codec) codec = codec_new();

	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		g_autoptr(GByteArray) out = g_byte_array_new();
		size_t count = (size_t)seed * seed * 3;
		uint64_t *values = codec_values(codec, count);

		for (size_t i = 0; i < count; i++)
			values[i] = i % 7 ? any_number(random) : UINT64_MAX >> i % 64;

		g_autofree uint64_t *expected = g_memdup2(values, count * sizeof(*values));
		column_put(codec, out, count);
		struct cursor input = cursor_over(span_of_array(out));
		assert_ok(column_take(codec, &input, count, &values));
		assert_int_equal(cursor_left(&input), 0);
		for (size_t i = 0; i < count; i++)
			assert_int_equal(values[i], expected[i]);
	}
}

static void sorting_is_stable(void **state)
{
	enum {
		COUNT = 5000
	};
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autofree struct sort_entry *rows = g_new(struct sort_entry, COUNT);

	for (uint32_t i = 0; i < COUNT; i++)
		rows[i] = (struct sort_entry){ any_number(random), i };
	radix_sort(rows, COUNT);
	for (uint32_t i = 1; i < COUNT; i++)
		assert_true(rows[i - 1].key < rows[i].key ||
			    (rows[i - 1].key == rows[i].key && rows[i - 1].item < rows[i].item));
}

static void put_record(GByteArray *out, uint32_t type, const uint64_t *words, size_t count)
{
	put_u32(out, type);
	put_u32(out, (RECORD_HEADER_SIZE + count * sizeof(*words)) << 16);
	put_bytes(out, words, count * sizeof(*words));
}

/* Returns the stored size of the block's records, which it takes for those of one chunk. */
static size_t assert_records_come_back(struct block *block)
{
	g_autoptr(Codec) codec = codec_new();
	g_autoptr(GByteArray) out = g_byte_array_new();
	g_autoptr(Block) read = block_new();
	struct block_chunk chunk = { .sidebands_size = block->records->len };

	g_array_append_val(block->chunks, chunk);
	g_array_append_val(read->chunks, chunk);
	record_columns_write(codec, out, block);

	struct cursor input = cursor_over(span_of_array(out));
	assert_ok(record_columns_read(codec, &input, read));
	assert_true(span_equal(span_of_array(read->records), span_of_array(block->records)));
	return out->len;
}

static void records_of_any_content_come_back(void **state)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		g_autoptr(Block) block = block_new();
		uint64_t words[12];

		for (unsigned i = 0; i < 300; i++) {
			for (size_t w = 0; w < G_N_ELEMENTS(words); w++)
				words[w] = below(random, 8) ? any_number(random) : UINT64_MAX;
			put_record(block->records, 1 + below(random, PERF_RECORD_MMAP2), words,
				   below(random, G_N_ELEMENTS(words) + 1));
		}
		put_zeros(block->records, seed % 2 * RECORD_HEADER_SIZE); /* no record */
		assert_records_come_back(block);
	}
}

/* Of a run with 8 libraries, only where the first one lies is new: 28 bits. */
static void runs_of_a_program_take_less_than_with_zstd_alone(void **state)
{
	enum {
		RUNS = 1000
	};
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autoptr(Block) block = block_new();
	g_autoptr(Codec) codec = codec_new();
	g_autoptr(GByteArray) plain = g_byte_array_new();

	for (uint64_t pid = 1000; pid < 1000 + RUNS; pid++) {
		uint64_t ids = pid << 32 | pid;
		uint64_t address = 0x7f0000000000 + ((uint64_t)below(random, 1 << 28) << 12);

		for (uint64_t size = 0x1000; size <= 0x8000; size += 0x1000) {
			uint64_t words[] = { ids, address -= size, size, 0, 'a', ids, 0, 0, 0 };
			put_record(block->records, PERF_RECORD_MMAP, words, G_N_ELEMENTS(words));
		}
	}
	blob_put(codec, plain, span_of_array(block->records));
	assert_in_range(assert_records_come_back(block), 3 * RUNS, plain->len / 3);
}

static void unmapped_addresses_come_back(void **state)
{
	g_autoptr(Codec) codec = codec_new();

	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		g_autoptr(GByteArray) unmapped = g_byte_array_new();
		g_autoptr(GByteArray) read = g_byte_array_new();
		g_autoptr(GByteArray) out = g_byte_array_new();

		for (uint32_t i = 0; i < seed * seed; i++)
			put_u64(unmapped, i % 5 ? any_number(random) : ~any_number(random));
		unmapped_columns_write(codec, out, unmapped);

		struct cursor input = cursor_over(span_of_array(out));
		assert_ok(unmapped_columns_read(codec, &input, read));
		assert_true(span_equal(span_of_array(read), span_of_array(unmapped)));
	}
}

/* Markers in any order, and addresses in mappings, in the kernel and nowhere. */
static uint64_t any_entry(GRand *random)
{
	static const uint64_t markers[] = { PERF_CONTEXT_USER, PERF_CONTEXT_USER,
					    PERF_CONTEXT_KERNEL, PERF_CONTEXT_GUEST };
	uint32_t kind = below(random, 10);

	if (kind < 2)
		return markers[below(random, G_N_ELEMENTS(markers))];
	if (kind < 8)
		return FIRST_SLOT + (uint64_t)below(random, SLOTS) * SLOT_SIZE + below(random, 4);
	return kind == 8 ? KERNEL_TEXT + below(random, 4) : any_number(random) >> 1;
}

static void add_sample(Rig *rig, GRand *random, uint32_t pid)
{
	uint64_t chain[8];
	uint32_t raw[2] = { g_rand_int(random) };
	size_t depth = below(random, G_N_ELEMENTS(chain) + 1);

	for (size_t i = 0; i < depth; i++)
		chain[i] = any_entry(random);
	rig_sample(rig, (struct rig_sample){
				.event = below(random, 2),
				.pid = pid,
				.period = any_number(random) >> 16,
				.cgroup = below(random, 3),
				.callchain = { (const uint8_t *)chain, depth * sizeof(*chain) },
				.raw = { (const uint8_t *)raw, sizeof(raw) } });
}

/* Few files and places, so that a process has one file at several addresses, and reuses them. */
static void add_record(Rig *rig, GRand *random)
{
	static const char *const names[] = { "/lib/a", "/lib/b", "//anon" };
	uint32_t pid = 10 + below(random, PIDS);
	uint32_t kind = below(random, 20);

	rig->time += below(random, 2) ? 1000 : any_number(random) >> 44;
	rig->cpu = below(random, 3);
	if (kind == 0)
		rig_comm(rig, pid, pid, names[below(random, 2)], below(random, 2));
	else if (kind == 1)
		rig_fork(rig, pid, pid, 10 + (pid + 1) % PIDS, 10 + (pid + 1) % PIDS);
	else if (kind == 2)
		rig_exit(rig, pid, pid);
	else if (kind == 3)
		rig_cgroup(rig, below(random, 3), names[below(random, 2)]);
	else if (kind == 4)
		rig_record(rig, 200, 0, pid, WORDS(any_number(random)));
	else if (kind < 8)
		rig_mmap(rig, pid, FIRST_SLOT + (uint64_t)below(random, SLOTS) * SLOT_SIZE,
			 SLOT_SIZE, names[below(random, 3)]);
	else
		add_sample(rig, random, pid);
}

static Rig *record_randomly(uint32_t seed, unsigned steps)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	Rig *rig = rig_new(500 + below(random, 20000), UINT32_MAX);

	rig_add_event(rig, "clock",
		      (struct perf_event_attr){ .sample_type = RIG_FIELDS | PERF_SAMPLE_PERIOD |
							       PERF_SAMPLE_CGROUP });
	rig_add_event(rig, "trace",
		      (struct perf_event_attr){ .sample_type = RIG_FIELDS | PERF_SAMPLE_RAW,
						.sample_period = 1 });
	rig_start(rig);
	for (unsigned i = 0; i < steps; i++)
		add_record(rig, random);
	rig_finish(rig);
	return rig;
}

typedef struct stored {
	int fd;
	uint64_t position, size, file_size;
} Stored;

static void stored_clear(struct stored *stored)
{
	fd_close(stored->fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Stored, stored_clear)

/* Each chunk goes through a dictionary of its own first, as when segments are merged. */
static struct stored store(const Rig *rig)
{
	struct stored stored = { memfd_create("segment", MFD_CLOEXEC) };
	g_autoptr(Dictionary) dictionary = dictionary_new();
	g_autoptr(SegmentWriter) writer = segment_writer_new(stored.fd, dictionary);
	uint64_t samples = 0;

	for (unsigned i = 0; i < rig->chunks->len; i++) {
		g_autoptr(GByteArray) file = g_byte_array_new();
		g_autoptr(Dictionary) own = dictionary_new();
		g_autoptr(Decoder) decoder = decoder_new(own);
		g_autoptr(Block) block = block_new();

		assert_ok(
			chunk_write(file, rig_chunk(rig, i)->envelope, &rig_chunk(rig, i)->parts));
		assert_ok(decoder_add(decoder, span_of_array(file), i, i + 1, block));

		g_autoptr(Renumbering) renumbering = dictionary_merge(dictionary, own);
		block_append(segment_writer_block(writer), block, renumbering);
		assert_ok(segment_writer_added(writer));
	}
	assert_ok(segment_writer_end_run(writer, &stored.position, &stored.size));
	assert_ok(segment_writer_finish(writer, &stored.file_size, &samples));
	assert_int_equal(samples, rig_totals(rig, 0).samples + rig_totals(rig, 1).samples);
	return stored;
}

static struct error *rebuild(const struct stored *stored, GPtrArray *chunks)
{
	g_auto(SegmentReader) reader = segment_reader_new();
	g_autoptr(Dictionary) dictionary = NULL;
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(Block) block = block_new();
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct stack_sum));

	g_autoptr(GArray) fleet_rollups = g_array_new(false, false, sizeof(struct fleet_rollup));

	g_autoptr(ObjectFile) file = NULL;

	TRY(object_file_from_fd(dup(stored->fd), &file));
	reader.file = file;
	TRY(segment_read_fleet_rollups(&reader, fleet_rollups));
	TRY(segment_read_dictionary(&reader, &dictionary));

	struct block_bounds bounds = block_bounds_of(dictionary, 2);
	TRY(segment_read_index(&reader, stored->position, stored->size, &bounds, index));
	for (unsigned b = 0; b < index->blocks->len; b++) {
		TRY(segment_read_block(&reader,
				       &g_array_index(index->blocks, struct block_extent, b),
				       BLOCK_WHOLE, &bounds, block));

		g_autoptr(Rebuilder) rebuilder = rebuilder_new(dictionary, block);
		for (unsigned c = 0; c < block->chunks->len; c++) {
			struct chunk *chunk = NULL;

			TRY(rebuilder_next(rebuilder, NULL, &chunk));
			g_ptr_array_add(chunks, chunk);
		}
	}
	return index->rows_size ? segment_read_rows(&reader, index, &bounds, rows) : NULL;
}

static void chunks_come_back_byte_for_byte(void **state)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		g_autoptr(Rig) rig = record_randomly(seed, seed ? 1500 : 60000);
		g_auto(Stored) stored = store(rig);
		g_autoptr(GPtrArray) chunks =
			g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);

		assert_ok(rebuild(&stored, chunks));
		assert_int_equal(chunks->len, rig->chunks->len);
		for (unsigned i = 0; i < chunks->len; i++) {
			const struct chunk *before = rig_chunk(rig, i);
			const struct chunk *after = g_ptr_array_index(chunks, i);

			assert_int_equal(after->envelope->sequence, i);
			assert_true(span_equal(after->parts.preamble, before->parts.preamble));
			assert_true(span_equal(after->parts.head, before->parts.head));
			assert_true(span_equal(after->parts.body, before->parts.body));
			assert_true(span_equal(after->parts.foreign, before->parts.foreign));
		}
	}
}

static void flip(int fd, off_t position)
{
	uint8_t byte = 0;

	assert_int_equal(pread(fd, &byte, 1, position), 1);
	byte ^= 1 << position % 8;
	assert_int_equal(pwrite(fd, &byte, 1, position), 1);
}

static void every_damaged_byte_is_noticed(void **state)
{
	g_autoptr(Rig) rig = record_randomly(3, 40);
	g_auto(Stored) stored = store(rig);

	for (off_t position = 0; position < (off_t)stored.file_size; position++) {
		g_autoptr(GPtrArray) chunks =
			g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);

		flip(stored.fd, position);
		assert_fails(rebuild(&stored, chunks), ERROR_DAMAGED, "");
		flip(stored.fd, position);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(columns_keep_every_value),
		cmocka_unit_test(sorting_is_stable),
		cmocka_unit_test(records_of_any_content_come_back),
		cmocka_unit_test(runs_of_a_program_take_less_than_with_zstd_alone),
		cmocka_unit_test(unmapped_addresses_come_back),
		cmocka_unit_test(chunks_come_back_byte_for_byte),
		cmocka_unit_test(every_damaged_byte_is_noticed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
