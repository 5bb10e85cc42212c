#include "agent/unwind/table_builder.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
	ROWS_IN_A_BLOCK = 8, /* on average: one cache line */
	RECENT_BITS_MAX = 12,
};

struct numbered_rule {
	struct rule rule;
	uint32_t number;
};

struct table_builder {
	struct row *rows;
	uint32_t row_count, row_capacity;
	GHashTable *rules; /* struct numbered_rule, as a set by rule. Number 0 is no rule. */
	GByteArray *expressions;
};

static guint rule_hash(gconstpointer rule)
{
	return XXH3_64bits(rule, sizeof(struct rule));
}

static gboolean rule_equal(gconstpointer a, gconstpointer b)
{
	return memcmp(a, b, sizeof(struct rule)) == 0;
}

TableBuilder *table_builder_new(void)
{
	TableBuilder *builder = g_new(TableBuilder, 1);
	*builder = (TableBuilder){
		.rows = g_new0(struct row, 1),
		.row_count = 1,
		.row_capacity = 1,
		.rules = g_hash_table_new_full(rule_hash, rule_equal, g_free, NULL),
		.expressions = g_byte_array_new(),
	};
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

static void add_row(TableBuilder *builder, uint32_t offset, uint32_t rule)
{
	if (builder->row_count && builder->rows[builder->row_count - 1].offset == offset)
		builder->row_count--;
	if (builder->row_count && builder->rows[builder->row_count - 1].rule == rule)
		return;
	if (builder->row_count == builder->row_capacity) {
		builder->row_capacity = MAX(2 * builder->row_capacity, ROWS_IN_A_BLOCK);
		builder->rows = g_renew(struct row, builder->rows, builder->row_capacity);
	}
	builder->rows[builder->row_count++] = (struct row){ offset, rule };
}

void table_builder_add(TableBuilder *builder, uint32_t start, uint32_t end, const struct rule *rule)
{
	start = MAX(start, builder->rows[builder->row_count - 1].offset);
	if (start >= end || builder->row_count >= TABLE_ROWS_MAX)
		return;
	add_row(builder, start, number_rule(builder, rule));
	add_row(builder, end, 0);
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

static void index_rows(Table *table, uint32_t row_count)
{
	uint64_t end = table->end = table->rows[row_count - 1].offset;
	table->recent_mask = (1U << MIN(g_bit_storage(row_count / 32), RECENT_BITS_MAX)) - 1;
	table->recent = g_new0(struct row, table->recent_mask + 1);
	while (end >> table->block_bits > row_count / ROWS_IN_A_BLOCK)
		table->block_bits++;
	table->block_count = (end >> table->block_bits) + 1;
	table->blocks = g_new(uint32_t, table->block_count + 1);
	uint32_t row = 0;
	for (uint64_t block = 0; block <= table->block_count; block++) {
		while (row + 1 < row_count &&
		       table->rows[row + 1].offset <= block << table->block_bits)
			row++;
		table->blocks[block] = row;
	}
}

Table *table_builder_finish(TableBuilder *builder)
{
	size_t rule_count = g_hash_table_size(builder->rules) + 1;
	Table *table = g_new0(Table, 1);
	table->rows = g_renew(struct row, builder->rows, builder->row_count);
	table->rules = g_new0(struct rule, rule_count);
	table->expressions = g_memdup2(builder->expressions->data, builder->expressions->len);
	index_rows(table, builder->row_count);
	table->memory = sizeof(*table) +
			(builder->row_count + table->recent_mask) * sizeof(struct row) +
			rule_count * sizeof(struct rule) + builder->expressions->len +
			table->block_count * sizeof(uint32_t);

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, builder->rules);
	for (struct numbered_rule *rule; g_hash_table_iter_next(&iterator, (void **)&rule, NULL);)
		table->rules[rule->number] = rule->rule;
	g_hash_table_unref(builder->rules);
	g_byte_array_unref(builder->expressions);
	g_free(builder);
	return table;
}
