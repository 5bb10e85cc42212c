/* Builds a page's unwind table from ranges of offsets, and stores each distinct rule once. */
#pragma once

#include "agent/unwind/table.h"

enum {
	TABLE_RULES_MAX = 1 << 12,
	TABLE_EXPRESSIONS_SIZE_MAX = 64 << 10,
	EXPRESSION_SIZE_MAX = 128,
};

typedef struct table_builder TableBuilder;

TableBuilder *table_builder_new(uint32_t page);

/* Frees builder. */
Table *table_builder_finish(TableBuilder *builder);

/* What lies outside the page, has a rule already, or is past a limit, is left out. */
void table_builder_add(TableBuilder *builder, int64_t start, int64_t end, const struct rule *rule);

/* The same with the rule of the byte before start. */
void table_builder_extend(TableBuilder *builder, int64_t start, int64_t end);

/* Finds the first range without a rule between *start and limit. False if there is none. */
bool table_builder_find_gap(const TableBuilder *builder, uint32_t limit, uint32_t *start,
			    uint32_t *end);

/* Returns a register rule of this kind that refers to a copy of expression. */
struct reg_rule table_builder_add_expression(TableBuilder *builder, enum reg_rule_kind kind,
					     struct span expression);
