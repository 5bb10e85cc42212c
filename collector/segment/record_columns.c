#include "collector/segment/record_columns.h"

#include "shared/perf/record.h"

enum column {
	PIDS,
	TIDS,
	PARENTS,
	TIMES,
	PAGES,
	COLUMN_COUNT
};

enum {
	WORD = sizeof(uint64_t),
	ID_BITS = 32,
	PAGE_SHIFT = 12,
	/* The bits above tell programs from libraries, and stay in the record. */
	AREA_SHIFT = 42,
	AREAS = 64,
	SIZE_BUCKETS = 251,
};

/* Encoding and decoding share one walk over the records, so that they cannot disagree. */
typedef struct walk {
	bool storing;
	GArray *columns[COLUMN_COUNT];
	size_t used[COLUMN_COUNT];

	uint64_t pid, parent;
	uint64_t pages[AREAS];        /* where the area's latest mapping starts */
	uint64_t steps[SIZE_BUCKETS]; /* for each size of mapping, the last one's distance from its
					 predecessor */
} Walk;

static const struct field whole_value[] = { { 0, sizeof(uint64_t), false }, { 0 } };

static struct walk walk_new(bool storing)
{
	struct walk walk = { .storing = storing };

	for (unsigned i = 0; i < COLUMN_COUNT; i++)
		walk.columns[i] = g_array_new(false, false, sizeof(uint64_t));
	return walk;
}

static void walk_clear(struct walk *walk)
{
	for (unsigned i = 0; i < COLUMN_COUNT; i++)
		g_array_unref(walk->columns[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Walk, walk_clear)

/* Moves some bits of the word at into a column, or back. Returns their value. */
static uint64_t move(struct walk *walk, enum column column, uint8_t *at, unsigned shift,
		     unsigned bits, uint64_t predicted)
{
	GArray *codes = walk->columns[column];
	size_t index = walk->used[column]++;
	uint64_t mask = (UINT64_C(1) << bits) - 1;
	uint64_t value = 0;

	if (walk->storing) {
		value = load_u64(at) >> shift & mask;

		uint64_t code = zigzag(value - predicted);
		g_array_append_val(codes, code);
	} else if (index < codes->len) {
		value = (predicted + unzigzag(g_array_index(codes, uint64_t, index))) & mask;
	}
	store_u64(at, load_u64(at) ^ value << shift);
	return value;
}

/* The trailer repeats the ids of the thread that caused the record. */
static void toggle_ids(uint8_t *trailer, uint64_t pid, uint64_t tid)
{
	store_u64(trailer, load_u64(trailer) ^ (pid | tid << ID_BITS));
}

static void move_thread(struct walk *walk, uint8_t *ids, uint8_t *trailer)
{
	walk->pid = move(walk, PIDS, ids, 0, ID_BITS, walk->pid);
	toggle_ids(trailer, walk->pid, move(walk, TIDS, ids, ID_BITS, ID_BITS, walk->pid));
}

static void move_task(struct walk *walk, uint32_t type, uint8_t *pids, uint8_t *trailer)
{
	uint8_t *tids = pids + WORD;

	walk->pid = move(walk, PIDS, pids, 0, ID_BITS, walk->pid);
	walk->parent = move(walk, PARENTS, pids, ID_BITS, ID_BITS, walk->parent);

	uint64_t tid = move(walk, TIDS, tids, 0, ID_BITS, walk->pid);
	uint64_t parent_tid = move(walk, TIDS, tids, ID_BITS, ID_BITS, walk->parent);
	if (type == PERF_RECORD_FORK)
		toggle_ids(trailer, walk->parent, parent_tid);
	else
		toggle_ids(trailer, walk->pid, tid);
	move(walk, TIMES, tids + WORD, 0, ID_BITS, 0);
}

/* A process's first library lies at a random address. The others keep their distances from it. */
static void move_address(struct walk *walk, uint8_t *address)
{
	uint64_t *before = &walk->pages[(load_u64(address) >> AREA_SHIFT) % AREAS];
	uint64_t *step = &walk->steps[load_u64(address + WORD) % SIZE_BUCKETS];
	uint64_t page =
		move(walk, PAGES, address, PAGE_SHIFT, AREA_SHIFT - PAGE_SHIFT, *before + *step);

	*step = page - *before;
	*before = page;
}

static void move_fields(struct walk *walk, uint8_t *record, size_t size)
{
	uint32_t type = load_u32(record);

	if (size < RECORD_HEADER_SIZE + 2 * WORD + NORMAL_TRAILER_SIZE)
		return;

	uint8_t *fields = record + RECORD_HEADER_SIZE;
	uint8_t *trailer = record + size - NORMAL_TRAILER_SIZE;
	bool has_three_words = trailer - fields >= 3L * WORD;
	if (type == PERF_RECORD_COMM) {
		move_thread(walk, fields, trailer);
	} else if ((type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2) && has_three_words) {
		move_thread(walk, fields, trailer);
		move_address(walk, fields + WORD);
	} else if ((type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT) && has_three_words) {
		move_task(walk, type, fields, trailer);
	}
}

/* Sizes stay in the records, so this fails at the same record in both directions. */
static struct error *walk_records(struct walk *walk, const struct block *block, GByteArray *records)
{
	struct cursor all = cursor_over(span_of_array(records));

	for (unsigned i = 0; i < block->chunks->len; i++) {
		const struct block_chunk *chunk = block_chunk_at(block, i);

		cursor_span(&all, (uint64_t)chunk->envelope_size + chunk->preamble_size);

		struct cursor own = cursor_over(
			cursor_span(&all, (uint64_t)chunk->head_size + chunk->sidebands_size));
		for (struct record record; cursor_left(&own);) {
			TRY(record_next(&own, &record));
			move_fields(walk, records->data + (record.bytes.data - records->data),
				    record.bytes.size);
		}
		cursor_span(&all, chunk->foreign_size);
	}
	return NULL;
}

void record_columns_write(Codec *codec, GByteArray *out, const struct block *block)
{
	g_autoptr(GByteArray) rest = g_byte_array_sized_new(block->records->len);
	g_auto(Walk) walk = walk_new(true);

	put_span(rest, span_of_array(block->records));
	error_free(walk_records(&walk, block, rest));
	blob_put(codec, out, span_of_array(rest));
	for (unsigned i = 0; i < COLUMN_COUNT; i++)
		table_put(codec, out, walk.columns[i], whole_value);
}

struct error *record_columns_read(Codec *codec, struct cursor *input, struct block *block)
{
	g_auto(Walk) walk = walk_new(false);

	TRY(blob_take(codec, input, block->records));
	for (unsigned i = 0; i < COLUMN_COUNT; i++)
		TRY(table_take(codec, input, walk.columns[i], whole_value));
	error_free(walk_records(&walk, block, block->records));
	for (unsigned i = 0; i < COLUMN_COUNT; i++) {
		if (walk.used[i] != walk.columns[i]->len)
			return segment_malformed("a block's records");
	}
	return NULL;
}
