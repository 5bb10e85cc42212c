#include "agent/unwind/table_builder.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
	ROWS_IN_A_BLOCK = 8, /* on average: one cache line */
	/* Sound ranges hardly overlap. */
	COVERED_BYTES_MAX = 16 * TABLE_PAGE_SIZE,
};

struct numbered_rule {
	struct rule rule;
	uint32_t number;
};

struct table_builder {
	uint32_t start;
	size_t covered_bytes;
	GHashTable *rules; /* struct numbered_rule, as a set by rule. Number 0 is no rule. */
	GByteArray *expressions;
	uint32_t cells[TABLE_PAGE_SIZE]; /* the rule of each byte, as in a row */
};

static guint rule_hash(gconstpointer rule)
{
	return XXH3_64bits(rule, sizeof(struct rule));
}

static gboolean rule_equal(gconstpointer a, gconstpointer b)
{
	return memcmp(a, b, sizeof(struct rule)) == 0;
}

TableBuilder *table_builder_new(uint32_t page)
{
	TableBuilder *builder = g_new0(TableBuilder, 1);
	builder->start = page << TABLE_PAGE_BITS;
	builder->rules = g_hash_table_new_full(rule_hash, rule_equal, g_free, NULL);
	builder->expressions = g_byte_array_new();
	return builder;
}

static uint32_t number_rule(TableBuilder *builder, const struct rule *rule)
{
	uint32_t packed = rule_pack(rule);
	if (packed)
		return packed;
	const struct numbered_rule *known = g_hash_table_lookup(builder->rules, rule);
	if (known)
		return known->number;
	struct numbered_rule added = { *rule, g_hash_table_size(builder->rules) + 1 };
	if (added.number > TABLE_RULES_MAX)
		return 0;
	g_hash_table_add(builder->rules, g_memdup2(&added, sizeof(added)));
	return added.number;
}

static uint32_t cell_of(const TableBuilder *builder, int64_t offset)
{
	return CLAMP(offset - builder->start, 0, TABLE_PAGE_SIZE);
}

static void cover(TableBuilder *builder, uint32_t cell, uint32_t end, uint32_t rule)
{
	builder->covered_bytes += end - cell;
	if (builder->covered_bytes > COVERED_BYTES_MAX)
		return;
	for (; cell < end; cell++)
		builder->cells[cell] = builder->cells[cell] ?: rule;
}

void table_builder_add(TableBuilder *builder, int64_t start, int64_t end, const struct rule *rule)
{
	uint32_t first = cell_of(builder, start), last = cell_of(builder, end);
	if (first < last)
		cover(builder, first, last, number_rule(builder, rule));
}

void table_builder_extend(TableBuilder *builder, int64_t start, int64_t end)
{
	uint32_t first = cell_of(builder, start), last = cell_of(builder, end);
	if (first > 0 && first < last)
		cover(builder, first, last, builder->cells[first - 1]);
}

bool table_builder_find_gap(const TableBuilder *builder, uint32_t limit, uint32_t *start,
			    uint32_t *end)
{
	uint32_t cell = cell_of(builder, *start), last = cell_of(builder, limit);
	while (cell < last && builder->cells[cell])
		cell++;
	*start = builder->start + cell;
	while (cell < last && !builder->cells[cell])
		cell++;
	*end = builder->start + cell;
	return *start != *end;
}

struct reg_rule table_builder_add_expression(TableBuilder *builder, enum reg_rule_kind kind,
					     struct span expression)
{
	size_t offset = builder->expressions->len;
	if (expression.size == 0 || expression.size > EXPRESSION_SIZE_MAX ||
	    offset > TABLE_EXPRESSIONS_SIZE_MAX)
		return (struct reg_rule){ REG_RULE_UNKNOWN };
	put_span(builder->expressions, expression);
	return (struct reg_rule){ kind, .size = expression.size, .offset = (int32_t)offset };
}

static GArray *list_rows(const TableBuilder *builder)
{
	GArray *rows = g_array_new(false, false, sizeof(struct row));
	for (uint32_t cell = 0; cell < TABLE_PAGE_SIZE;) {
		struct row row = { builder->start + cell, builder->cells[cell] };
		g_array_append_val(rows, row);
		while (cell < TABLE_PAGE_SIZE && builder->cells[cell] == row.rule)
			cell++;
	}
	return rows;
}

static Table *index_rows(const struct row *rows, uint32_t row_count)
{
	unsigned block_bits = 0;
	while ((uint32_t)TABLE_PAGE_SIZE >> block_bits > row_count / ROWS_IN_A_BLOCK + 1)
		block_bits++;
	uint32_t block_count = TABLE_PAGE_SIZE >> block_bits;
	size_t size = sizeof(Table) + (block_count + 1) * sizeof(uint16_t);
	Table *table = g_malloc(size);
	*table = (Table){ .rows = g_memdup2(rows, row_count * sizeof(*rows)),
			  .row_count = row_count,
			  .block_bits = block_bits,
			  .memory = size + row_count * sizeof(*rows) };
	for (uint32_t block = 0, row = 0; block <= block_count; block++) {
		while (row + 1 < row_count &&
		       rows[row + 1].offset - rows[0].offset <= block << block_bits)
			row++;
		table->blocks[block] = row;
	}
	return table;
}

Table *table_builder_finish(TableBuilder *builder)
{
	size_t rule_count = g_hash_table_size(builder->rules) + 1;
	g_autoptr(GArray) rows = list_rows(builder);
	Table *table = index_rows(&g_array_index(rows, struct row, 0), rows->len);
	table->rules = g_new0(struct rule, rule_count);
	table->expressions = g_memdup2(builder->expressions->data, builder->expressions->len);
	table->memory += rule_count * sizeof(struct rule) + builder->expressions->len;

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, builder->rules);
	for (struct numbered_rule *rule; g_hash_table_iter_next(&iterator, (void **)&rule, NULL);)
		table->rules[rule->number] = rule->rule;
	g_hash_table_unref(builder->rules);
	g_byte_array_unref(builder->expressions);
	g_free(builder);
	return table;
}

void table_free(Table *table)
{
	if (!table)
		return;
	g_free(table->rows);
	g_free(table->rules);
	g_free(table->expressions);
	g_free(table);
}
