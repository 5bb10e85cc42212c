#include "collector/query/results/stack_table.h"

enum {
	STACK_MEMORY = 48
};

struct stack_table {
	Budget *budget;
	struct interner stacks;
	const struct run_set *set;
	GHashTable *named; /* the number of each of the set's stacks that has been met */
	GArray *path;      /* scratch */
	uint32_t *indexes; /* in the list, for each of stacks */
};

StackTable *stack_table_new(Budget *budget)
{
	StackTable *table = g_new(StackTable, 1);

	*table = (StackTable){
		.budget = budget,
		.stacks = interner_new(sizeof(struct named_stack)),
		.named = g_hash_table_new(NULL, NULL),
		.path = g_array_new(false, false, sizeof(uint32_t)),
	};
	interner_add(&table->stacks, (&(struct named_stack){ UINT32_MAX, 0 }));
	return table;
}

void stack_table_free(StackTable *table)
{
	if (!table)
		return;
	interner_clear(&table->stacks);
	g_hash_table_unref(table->named);
	g_array_unref(table->path);
	g_free(table->indexes);
	g_free(table);
}

uint32_t stack_table_count(const StackTable *table)
{
	return interner_count(&table->stacks);
}

void stack_table_enter(StackTable *table, const struct run_set *set)
{
	table->set = set;
	g_hash_table_remove_all(table->named);
}

static void *stack_key(uint32_t stack, bool hiding)
{
	return GSIZE_TO_POINTER((size_t)stack << 1 | hiding);
}

struct error *stack_table_add(StackTable *table, uint32_t stack, uint32_t *number)
{
	const struct run_set *set = table->set;
	bool hiding = frame_names_hide_interpreter(set->names, stack);
	int64_t known = stack_table_count(table);
	struct location_chain chain;

	*number = 0;
	g_array_set_size(table->path, 0);
	for (; stack != EMPTY_STACK; stack = stack_caller(set->dictionary, stack)) {
		*number = GPOINTER_TO_UINT(
			g_hash_table_lookup(table->named, stack_key(stack, hiding)));
		if (*number)
			break;
		g_array_append_val(table->path, stack);
	}
	for (unsigned left = table->path->len; left > 0; left--) {
		stack = g_array_index(table->path, uint32_t, left - 1);
		TRY(frame_names_lookup(set->names, dictionary_stack(set->dictionary, stack)->frame,
				       hiding, &chain));
		for (unsigned i = 0; i < chain.count; i++)
			*number = interner_add(
				&table->stacks,
				(&(struct named_stack){ *number, chain.locations[i] }));
		g_hash_table_insert(table->named, stack_key(stack, hiding),
				    GUINT_TO_POINTER(*number));
	}

	int64_t added = stack_table_count(table) - known;
	return added ? budget_charge(table->budget, added * STACK_MEMORY) : NULL;
}

uint32_t stack_table_list(StackTable *table, uint32_t number, GArray *listed)
{
	uint32_t *indexes = table->indexes ?: g_new0(uint32_t, stack_table_count(table));

	table->indexes = indexes;
	if (listed->len == 0)
		g_array_append_val(listed, (struct named_stack){ 0 });
	g_array_set_size(table->path, 0);
	for (uint32_t at = number; at && !indexes[at];
	     at = interner_at(&table->stacks, struct named_stack, at)->parent)
		g_array_append_val(table->path, at);
	for (unsigned left = table->path->len; left > 0; left--) {
		uint32_t at = g_array_index(table->path, uint32_t, left - 1);
		struct named_stack stack = *interner_at(&table->stacks, struct named_stack, at);

		stack.parent = indexes[stack.parent];
		indexes[at] = g_array_append_val(listed, stack)->len - 1;
	}
	return indexes[number];
}
