#include "shared/perf/mapping_tree.h"

#include "shared/perf/machine.h"

enum {
	LOWER,
	HIGHER,
	HEIGHT_MAX = 64, /* an AVL tree of this height has more than 2^43 nodes */
};

struct mapping_node {
	uint64_t end; /* the mapping's, so that a search seldom leaves the nodes */
	struct mapping_node *children[2];
	struct mapping *mapping;
	uint32_t references;
	int height;
};

/* The links that a change has followed from the root. Each leads to a node of this tree alone. */
struct path {
	struct mapping_node **links[HEIGHT_MAX];
	unsigned depth;
	size_t copied;
};

static struct mapping_node *node_acquire(struct mapping_node *node)
{
	if (node)
		node->references++;
	return node;
}

static void node_free(struct mapping_node *node)
{
	g_rc_box_release(node->mapping);
	g_free(node);
}

struct mapping_tree mapping_tree_copy(const struct mapping_tree *tree)
{
	return (struct mapping_tree){ node_acquire(tree->root), tree->count };
}

void mapping_tree_clear(struct mapping_tree *tree)
{
	struct mapping_node *waiting[HEIGHT_MAX + 1] = { tree->root };

	for (unsigned count = 1; count;) {
		struct mapping_node *node = waiting[--count];
		if (!node || --node->references)
			continue;
		waiting[count++] = node->children[LOWER];
		waiting[count++] = node->children[HIGHER];
		node_free(node);
	}
	*tree = (struct mapping_tree){ 0 };
}

struct mapping *mapping_tree_next(const struct mapping_tree *tree, uint64_t address)
{
	struct mapping *next = NULL;

	for (const struct mapping_node *node = tree->root; node;) {
		bool higher = address >= node->end;
		next = higher ? next : node->mapping;
		node = node->children[higher];
	}
	return next;
}

static struct mapping_node *unshare_node(struct path *path, struct mapping_node **link)
{
	struct mapping_node *shared = *link;

	g_assert(shared); /* a rotation lifts the taller side, which has a node */
	if (shared->references == 1)
		return shared;
	shared->references--;
	node_acquire(shared->children[LOWER]);
	node_acquire(shared->children[HIGHER]);
	g_rc_box_acquire(shared->mapping);
	path->copied++;
	*link = g_memdup2(shared, sizeof(*shared));
	(*link)->references = 1;
	return *link;
}

static struct mapping_node **descend(struct path *path, struct mapping_node **link, bool higher)
{
	path->links[path->depth++] = link;
	return &unshare_node(path, link)->children[higher];
}

static int child_height(const struct mapping_node *node, bool higher)
{
	return node->children[higher] ? node->children[higher]->height : 0;
}

static void update_height(struct mapping_node *node)
{
	node->height = 1 + MAX(child_height(node, LOWER), child_height(node, HIGHER));
}

/* Lifts the child on one side into its parent's place. */
static void rotate(struct path *path, struct mapping_node **link, bool higher)
{
	struct mapping_node *parent = unshare_node(path, link);
	struct mapping_node *child = unshare_node(path, &parent->children[higher]);

	parent->children[higher] = child->children[!higher];
	child->children[!higher] = parent;
	update_height(parent);
	update_height(child);
	*link = child;
}

static void rebalance(struct path *path)
{
	while (path->depth) {
		struct mapping_node **link = path->links[--path->depth];
		struct mapping_node *node = *link;
		int balance = child_height(node, HIGHER) - child_height(node, LOWER);
		bool heavy = balance > 0;

		update_height(node);
		if (ABS(balance) < 2)
			continue;
		if (child_height(node->children[heavy], !heavy) >
		    child_height(node->children[heavy], heavy))
			rotate(path, &node->children[heavy], !heavy);
		rotate(path, link, heavy);
	}
}

size_t mapping_tree_insert(struct mapping_tree *tree, struct mapping *mapping)
{
	struct path path = { 0 };
	struct mapping_node **link = &tree->root;

	while (*link)
		link = descend(&path, link, mapping->end > (*link)->end);
	*link = g_new(struct mapping_node, 1);
	**link = (struct mapping_node){
		.end = mapping->end, .mapping = mapping, .references = 1, .height = 1
	};
	tree->count++;
	rebalance(&path);
	return path.copied;
}

size_t mapping_tree_remove(struct mapping_tree *tree, const struct mapping *mapping)
{
	struct path path = { 0 };
	struct mapping_node **link = &tree->root;

	while ((*link)->end != mapping->end)
		link = descend(&path, link, mapping->end > (*link)->end);

	/* A node with two children stays, and trades mappings with its successor, which goes. */
	struct mapping_node *found = unshare_node(&path, link);
	if (found->children[LOWER] && found->children[HIGHER]) {
		link = descend(&path, link, HIGHER);
		while ((*link)->children[LOWER])
			link = descend(&path, link, LOWER);
	}
	struct mapping_node *leaving = unshare_node(&path, link);
	struct mapping *removed = found->mapping;
	found->mapping = leaving->mapping;
	found->end = leaving->end;
	leaving->mapping = removed;

	*link = leaving->children[LOWER] ?: leaving->children[HIGHER];
	node_free(leaving);
	tree->count--;
	rebalance(&path);
	return path.copied;
}
