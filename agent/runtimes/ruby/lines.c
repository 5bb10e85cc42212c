/*
 * An iseq has a list of entries with lines, and an index that tells at which words of its
 * instructions the next entry begins. For the first 54 words the index holds running counts of 7
 * bits, and for the others one bit each.
 */
#include "agent/runtimes/ruby/lines.h"

enum {
	COUNTED_WORDS = 54,
	COUNTS_PER_WORD = 9,
	COUNT_BITS = 7,
	BLOCK_BITS = 512,
	BODY_SIZE_MAX = 1 << 20,
};

struct line_table {
	uint64_t entries, positions;
	uint32_t count;
	uint64_t index;
};

struct entry {
	int32_t line;
	uint32_t node, events;
};

struct index {
	uint64_t counts[COUNTED_WORDS / COUNTS_PER_WORD];
	struct {
		uint64_t ranks[2], bits[BLOCK_BITS / 64];
	} blocks[];
};

static size_t index_size(uint32_t words)
{
	if (words <= COUNTED_WORDS)
		return (words + COUNTS_PER_WORD - 1) / COUNTS_PER_WORD * sizeof(uint64_t);
	size_t blocks = (words - COUNTED_WORDS + BLOCK_BITS - 1) / BLOCK_BITS;
	return sizeof(struct index) + blocks * sizeof(((struct index *)NULL)->blocks[0]);
}

/* How many entries have begun at that word, given the number for the word before. */
static uint32_t count_at(const struct index *index, uint32_t word, uint32_t before)
{
	if (word < COUNTED_WORDS)
		return index->counts[word / COUNTS_PER_WORD] >>
			       word % COUNTS_PER_WORD * COUNT_BITS &
		       ((1 << COUNT_BITS) - 1);
	uint32_t bit = word - COUNTED_WORDS;
	return before +
	       (index->blocks[bit / BLOCK_BITS].bits[bit % BLOCK_BITS / 64] >> bit % 64 & 1);
}

static void add_line(GArray *lines, uint32_t position, const struct entry *entry)
{
	struct ruby_line row = { position, MAX(entry->line, 0) };
	if (!lines->len || g_array_index(lines, struct ruby_line, lines->len - 1).line != row.line)
		g_array_append_val(lines, row);
}

GArray *ruby_lines_read(const struct ruby_heap *heap, uint64_t body, uint32_t body_size)
{
	struct line_table table;
	if (body_size > BODY_SIZE_MAX ||
	    !memory_read(heap->memory, body + heap->version->line_table, &table, sizeof(table)) ||
	    !table.count || table.count > body_size)
		return NULL;
	g_autofree struct entry *entries =
		memory_dup(heap->memory, table.entries, table.count * sizeof(*entries));
	g_autofree struct index *index = g_malloc0(sizeof(*index) + index_size(body_size));
	if (!entries || !memory_read(heap->memory, table.index, index, index_size(body_size)))
		return NULL;

	g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct ruby_line));
	uint32_t begun = 0;
	for (uint32_t word = 0; word < body_size; word++) {
		uint32_t count = count_at(index, word, begun);
		if (count < begun || count > table.count)
			return NULL;
		if (count > begun)
			add_line(lines, word, &entries[count - 1]);
		begun = count;
	}
	return begun == table.count ? g_steal_pointer(&lines) : NULL;
}

uint32_t ruby_lines_find(const GArray *lines, uint32_t position)
{
	const struct ruby_line *rows = (const struct ruby_line *)lines->data;
	size_t low = 0, high = lines->len;
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;
		*(rows[middle].position <= position ? &low : &high) = middle;
	}
	return rows[low].line;
}
