/* An unwind table holds the rules for one page of a binary's code, by offset in the file. */
#pragma once

#include "agent/unwind/architecture.h"
#include "agent/unwind/rule.h"
#include "shared/bytes.h"
#include "shared/prefetch.h"

enum {
	TABLE_PAGE_BITS = 16,
	TABLE_PAGE_SIZE = 1 << TABLE_PAGE_BITS,
};

/*
 * A rule holds from its row's offset to the next row's. It is packed, or an index, or 0 for none.
 */
struct row {
	uint32_t offset, rule;
};

typedef struct table {
	struct row *rows; /* the first is at the start of the page */
	struct rule *rules;
	uint8_t *expressions;
	uint32_t row_count;
	unsigned block_bits;
	bool is_rough; /* it has RULE_UNANALYSED */
	size_t memory;
	GList in_cache;    /* for its owner */
	uint16_t blocks[]; /* for each block of offsets, and one more, the row in which it begins */
} Table;

void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

static inline const uint16_t *table_block(const Table *table, uint32_t offset)
{
	return &table->blocks[offset % TABLE_PAGE_SIZE >> table->block_bits];
}

/* The row that holds offset, which lies in the table's page. */
static inline const struct row *table_search(const Table *table, uint32_t offset)
{
	const uint16_t *block = table_block(table, offset);
	const struct row *row = &table->rows[block[0]];
	for (uint32_t count = block[1] - block[0] + 1; count > 1;) {
		uint32_t half = count / 2;
		row += row[half].offset <= offset ? half : 0;
		count -= half;
	}
	return row;
}

/* Starts to fetch what a search for offset will read. */
static inline void table_prefetch(const Table *table, uint32_t offset)
{
	const uint16_t *block = table_block(table, offset);
	prefetch(table->rows, block[0] * sizeof(struct row));
	prefetch(table->rows, block[1] * sizeof(struct row));
}

/* A row's rule in full. RULE_NONE if the code has no rule. */
static inline struct rule table_rule(const Table *table, uint32_t found)
{
	return found & PACKED_RULE_MARK ? rule_unpack(found) : table->rules[found];
}

static inline struct span table_expression(const Table *table, struct reg_rule reg_rule)
{
	return (struct span){ table->expressions + reg_rule.offset, reg_rule.size };
}
