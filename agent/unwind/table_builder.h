/* Builds an unwind table from its rows, and stores each distinct rule once. */
#pragma once

#include "agent/unwind/table.h"

enum {
	TABLE_ROWS_MAX = 3 << 20,
	TABLE_RULES_MAX = 1 << 16,
	TABLE_EXPRESSIONS_SIZE_MAX = 1 << 20,
	EXPRESSION_SIZE_MAX = 128,
};

typedef struct table_builder TableBuilder;

TableBuilder *table_builder_new(void);

/* Frees builder. */
Table *table_builder_finish(TableBuilder *builder);

/* Ranges come in order. What an earlier one covers, and what is past a limit, is left out. */
void table_builder_add(TableBuilder *builder, uint32_t start, uint32_t end,
		       const struct rule *rule);

/* Returns a register rule of this kind that refers to a copy of expression. */
struct reg_rule table_builder_add_expression(TableBuilder *builder, enum reg_rule_kind kind,
					     struct span expression);
