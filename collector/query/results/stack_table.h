/* Names the stacks of single samples, and numbers them across all dictionaries of a query. */
#pragma once

#include "collector/query/exec/run_set.h"

/* Stack 0 is the empty one, and a parent has a lower number. */
struct named_stack {
	uint32_t parent, location;
};

typedef struct stack_table StackTable;

StackTable *stack_table_new(Budget *budget);
void stack_table_free(StackTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StackTable, stack_table_free)

uint32_t stack_table_count(const StackTable *table);

/* Call this before adding the stacks of another block. Callers take turns for a whole block. */
void stack_table_enter(StackTable *table, const struct run_set *set);

/* Gives the table's number for a stack of the entered set. */
struct error *stack_table_add(StackTable *table, uint32_t stack, uint32_t *number);

/*
 * Workers meet stacks in any order. This appends a stack and its callers to listed, unless they are
 * there, and returns its index. All stacks must have been added, and listed starts empty.
 */
uint32_t stack_table_list(StackTable *table, uint32_t number, GArray *listed);
