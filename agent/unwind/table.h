/* One binary's rules, by offset in its file. */
#pragma once

#include "agent/unwind/architecture.h"
#include "agent/unwind/rule.h"
#include "shared/bytes.h"

/* A rule holds from its row's offset to the next row's. */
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
	size_t memory;
} Table;

/*
 * From the .eh_frame and .debug_frame of fd, and the .debug_frame of debug_fd, which may be -1. The
 * files are untrusted: code that they describe badly has no rule. NULL if fd is no such binary.
 */
Table *table_read(int fd, int debug_fd, const struct architecture *architecture);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* NULL if the code has none. */
static inline const struct rule *table_find(const Table *table, uint64_t offset)
{
	uint64_t block = offset >> table->block_bits;
	if (block >= table->block_count)
		return NULL;
	const struct row *row = &table->rows[table->blocks[block]];
	for (uint32_t count = table->blocks[block + 1] - table->blocks[block] + 1; count > 1;) {
		uint32_t half = count / 2;
		row += row[half].offset <= offset ? half : 0;
		count -= half;
	}
	return row->rule ? &table->rules[row->rule] : NULL;
}

static inline struct span table_expression(const Table *table, struct place place)
{
	return (struct span){ table->expressions + place.offset, place.size };
}
