#include "agent/runtimes/jit/code.h"

#include <xxhash.h>

struct code_range code_range_of(uint64_t start, uint64_t size)
{
	if (size > CODE_SIZE_MAX || start > INT64_MAX)
		return (struct code_range){ 0 };
	return (struct code_range){ start, start + size };
}

uint32_t code_hash_name(struct span name)
{
	return (uint32_t)XXH3_64bits(name.data, name.size);
}

void code_set_name(struct code *code, struct span input, struct span name)
{
	name.size = MIN(name.size, CODE_NAME_MAX);
	code->name_position = (uint64_t)(name.data - input.data);
	code->name_size = name.size;
	code->name_hash = code_hash_name(name);
}

bool code_equal(const struct code *a, const struct code *b)
{
	return a->range.start == b->range.start && a->range.end == b->range.end &&
	       a->name_size == b->name_size && a->name_hash == b->name_hash;
}

static int compare_ends(const void *a, const void *b, void *unused)
{
	const struct code_range *left = a, *right = b;
	return (left->end > right->end) - (left->end < right->end);
}

GTree *code_tree_new(GDestroyNotify free_key)
{
	return g_tree_new_full(compare_ends, NULL, free_key, NULL);
}

static GTreeNode *first_ending_after(GTree *tree, uint64_t address)
{
	return g_tree_upper_bound(tree, &(struct code_range){ .end = address });
}

void *code_tree_first(GTree *tree, struct code_range range)
{
	GTreeNode *node = first_ending_after(tree, range.start);
	struct code_range *found = node ? g_tree_node_key(node) : NULL;
	return found && found->start < range.end && range.start < range.end ? found : NULL;
}

void *code_tree_at(GTree *tree, uint64_t address, struct code_range *extent)
{
	GTreeNode *node = first_ending_after(tree, address);
	struct code_range *next = node ? g_tree_node_key(node) : NULL;
	if (next && next->start <= address) {
		*extent = *next;
		return next;
	}
	node = node ? g_tree_node_previous(node) : g_tree_node_last(tree);
	const struct code_range *before = node ? g_tree_node_key(node) : NULL;
	*extent = (struct code_range){ before ? before->end : 0, next ? next->start : UINT64_MAX };
	return NULL;
}
