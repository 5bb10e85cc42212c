/*
 * Stores a process's mappings by address, without overlaps, in a persistent AVL tree. A copy shares
 * every node, and a change copies only the shared nodes on its path. So a fork costs the same
 * however many mappings the parent has.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct mapping;

/* All zero is empty. */
struct mapping_tree {
	struct mapping_node *root;
	size_t count;
};

struct mapping_tree mapping_tree_copy(const struct mapping_tree *tree);
void mapping_tree_clear(struct mapping_tree *tree);

/* The first mapping that ends past address, or NULL. */
struct mapping *mapping_tree_next(const struct mapping_tree *tree, uint64_t address);

/*
 * Both return how many shared nodes they copied. The first takes a mapping in a g_rc_box, which
 * must overlap no other. The second needs one that is in the tree, and may free it.
 */
size_t mapping_tree_insert(struct mapping_tree *tree, struct mapping *mapping);
size_t mapping_tree_remove(struct mapping_tree *tree, const struct mapping *mapping);
