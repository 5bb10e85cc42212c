/* An unwind table holds one binary's rules, and finds the rule for an offset in the file. */
#pragma once

#include "agent/unwind/architecture.h"
#include "agent/unwind/rule.h"
#include "shared/bytes.h"
#include "shared/prefetch.h"

/*
 * A rule holds from its row's offset to the next row's. It is packed, or an index, or 0 for none.
 */
struct row {
	uint32_t offset, rule;
};

typedef struct table {
	struct row *rows; /* the first is at offset 0, and the last has no rule */
	struct rule *rules;
	uint8_t *expressions;
	/* For each block of offsets, and one more, the row in which it begins. */
	uint32_t *blocks, block_count;
	unsigned block_bits;
	uint32_t end; /* the last row's offset */
	/* Answers for callers, by a hash of the offset, which is stored plus one. Few are hot. */
	struct row *recent;
	uint32_t recent_mask;
	size_t memory;
} Table;

/*
 * From the .eh_frame and .debug_frame of fd, and the .debug_frame of debug_fd, which may be -1. The
 * files are untrusted: code that they describe badly has no rule. NULL if fd is no such binary.
 */
Table *table_read(int fd, int debug_fd, const struct architecture *architecture);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* The rule of the row that holds offset. */
static inline uint32_t table_search(const Table *table, uint64_t offset)
{
	if (offset >= table->end)
		return 0;
	uint32_t block = offset >> table->block_bits;
	const struct row *row = &table->rows[table->blocks[block]];
	for (uint32_t count = table->blocks[block + 1] - table->blocks[block] + 1; count > 1;) {
		uint32_t half = count / 2;
		row += row[half].offset <= offset ? half : 0;
		count -= half;
	}
	return row->rule;
}

/* Starts to fetch what a search for offset will read. */
static inline void table_prefetch(const Table *table, uint64_t offset)
{
	if (offset >= table->end)
		return;
	const uint32_t *block = &table->blocks[offset >> table->block_bits];
	prefetch(table->rows, block[0] * sizeof(struct row));
	prefetch(table->rows, block[1] * sizeof(struct row));
}

static inline struct row *table_recent(const Table *table, uint64_t offset)
{
	return &table->recent[(offset ^ offset >> 11) & table->recent_mask];
}

/* The same for a call, which is likely to be asked for again. */
static inline uint32_t table_search_call(const Table *table, uint64_t offset)
{
	if (offset >= table->end)
		return 0;
	struct row *recent = table_recent(table, offset);
	if (recent->offset != offset + 1)
		*recent = (struct row){ offset + 1, table_search(table, offset) };
	return recent->rule;
}

/* What a search has found, in full. RULE_NONE if the code has no rule. */
static inline struct rule table_rule(const Table *table, uint32_t found)
{
	return found & PACKED_RULE_MARK ? rule_unpack(found) : table->rules[found];
}

static inline struct span table_expression(const Table *table, struct reg_rule reg_rule)
{
	return (struct span){ table->expressions + reg_rule.offset, reg_rule.size };
}
