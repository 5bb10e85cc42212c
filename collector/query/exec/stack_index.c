#include "collector/query/exec/stack_index.h"

#include "collector/segment/radix_sort.h"

/* A node's name is its location and these flags. Until it is NAMED, it is its frame instead. */
enum {
	NAMED = 1,
	RECURSIVE = 2, /* a caller has the same location */
	NAME_SHIFT = 2,
	PREFETCH_DISTANCE = 8,
};

/* Node 0 is above the roots. The callers of a named node are named too. */
struct index_node {
	uint32_t parent;
	atomic_uint_least32_t name;
};

struct stack_index {
	FrameNames *names;
	uint32_t *node_of_stack;
	struct index_node *nodes;
};

size_t stack_index_memory(const struct dictionary *dictionary)
{
	return interner_count(&dictionary->stacks) *
	       (2 * sizeof(uint32_t) + sizeof(struct index_node));
}

StackIndex *stack_index_new(const struct dictionary *dictionary, FrameNames *names)
{
	uint32_t count = interner_count(&dictionary->stacks);
	StackIndex *index = g_new(StackIndex, 1);
	/* A stack's entry is first the size of its subtree, and then the node of its next child. */
	g_autofree uint32_t *next = g_new0(uint32_t, count);

	*index = (StackIndex){ names, g_new(uint32_t, count), g_new(struct index_node, count + 1) };
	for (uint32_t stack = count - 1; stack > EMPTY_STACK; stack--)
		next[stack_caller(dictionary, stack)] += ++next[stack];

	/* A sample on the empty stack has that stack's frame. It is a root without children. */
	index->node_of_stack[EMPTY_STACK] = 1;
	index->nodes[1] = (struct index_node){ 0, dictionary_stack(dictionary, EMPTY_STACK)->frame
							  << NAME_SHIFT };
	next[EMPTY_STACK] = 2;
	for (uint32_t stack = EMPTY_STACK + 1; stack < count; stack++) {
		uint32_t caller = stack_caller(dictionary, stack);
		uint32_t node = index->node_of_stack[stack] = next[caller];

		next[caller] += next[stack];
		next[stack] = node + 1;
		index->nodes[node].parent =
			caller == EMPTY_STACK ? 0 : index->node_of_stack[caller];
		atomic_init(&index->nodes[node].name,
			    dictionary_stack(dictionary, stack)->frame << NAME_SHIFT);
	}
	return index;
}

void stack_index_free(StackIndex *index)
{
	if (!index)
		return;
	g_free(index->node_of_stack);
	g_free(index->nodes);
	g_free(index);
}

static uint32_t name_of(const StackIndex *index, uint32_t node)
{
	return atomic_load_explicit(&index->nodes[node].name, memory_order_acquire);
}

/* Some of the nodes on the way from a root to a leaf. */
struct path {
	struct path_entry {
		uint32_t node;
		uint64_t weight;
	} * entries;
	uint32_t depth, capacity;
};

static void path_push(struct path *path, uint32_t node, uint64_t weight)
{
	if (G_UNLIKELY(path->depth == path->capacity)) {
		path->capacity = 2 * path->capacity + 64;
		path->entries = g_renew(struct path_entry, path->entries, path->capacity);
	}
	path->entries[path->depth++] = (struct path_entry){ node, weight };
}

/* Names a node whose callers are open in sums, and opens it. Threads that race find the same. */
static struct error *enter_node(StackIndex *index, uint32_t node, LocationSums *sums)
{
	uint32_t name = name_of(index, node);
	struct location_chain chain;

	if (name & NAMED) {
		location_sums_at(sums, name >> NAME_SHIFT)->open++;
		return NULL;
	}
	TRY(frame_names_lookup(index->names, name >> NAME_SHIFT, false, &chain));
	name = chain.locations[0] << NAME_SHIFT | NAMED;
	if (location_sums_at(sums, chain.locations[0])->open++)
		name |= RECURSIVE;
	atomic_store_explicit(&index->nodes[node].name, name, memory_order_release);
	return NULL;
}

/* Leaves the nodes of the path that come after this one. */
static void leave_nodes(const StackIndex *index, struct path *path, uint32_t node,
			LocationSums *sums)
{
	while (path->depth && path->entries[path->depth - 1].node > node)
		location_sums_at(sums,
				 name_of(index, path->entries[--path->depth].node) >> NAME_SHIFT)
			->open--;
}

/* Moves the path on to a later node. entering is scratch space. */
static struct error *move_path(StackIndex *index, struct path *path, uint32_t node,
			       struct path *entering, LocationSums *sums)
{
	uint32_t last = path->depth ? path->entries[path->depth - 1].node : 0;

	for (; node > last; node = index->nodes[node].parent)
		path_push(entering, node, 0);
	leave_nodes(index, path, node, sums);
	while (entering->depth) {
		node = entering->entries[--entering->depth].node;
		TRY(enter_node(index, node, sums));
		path_push(path, node, 0);
	}
	return NULL;
}

static struct error *name_nodes(StackIndex *index, const struct sort_entry *order, uint32_t count,
				LocationSums *sums)
{
	struct path path = { 0 };
	struct path entering = { 0 };
	struct error *err = NULL;

	for (uint32_t i = 0; i < count && !err; i++) {
		if (!(name_of(index, order[i].key) & NAMED))
			err = move_path(index, &path, order[i].key, &entering, sums);
	}
	leave_nodes(index, &path, 0, sums);
	g_free(path.entries);
	g_free(entering.entries);
	return err;
}

/*
 * Takes the leaves from the last to the first, and climbs from each to the first node that is also
 * a caller of the next. The weight waits there for a later climb, so each node is visited once.
 */
static void sweep(const StackIndex *index, enum total_kind kind, const struct leaf *leaves,
		  const struct sort_entry *order, uint32_t count, LocationSums *sums)
{
	uint32_t uncounted = kind == TOTAL_PERIOD ? RECURSIVE : 0;
	struct path waiting = { 0 };

	path_push(&waiting, UINT32_MAX, 0);
	for (uint32_t i = count; i-- > 0;) {
		struct sum self = leaves[order[i].item].sum;
		uint64_t weight = total_weight(kind, self);
		uint32_t next = i > 0 ? order[i - 1].key : 0;
		uint32_t node = order[i].key;

		if (i >= PREFETCH_DISTANCE)
			__builtin_prefetch(&leaves[order[i - PREFETCH_DISTANCE].item]);
		sum_add(&location_sums_at(sums, name_of(index, node) >> NAME_SHIFT)->self,
			self.samples, self.period);
		for (;; node = index->nodes[node].parent) {
			/* Without a branch, which the processor would often guess wrong. */
			const struct path_entry *top = &waiting.entries[waiting.depth - 1];
			uint64_t joins = top->node == node;

			weight += top->weight & -joins;
			waiting.depth -= joins;
			if (node <= next)
				break;

			uint32_t name = name_of(index, node);
			location_sums_at(sums, name >> NAME_SHIFT)->total +=
				name & uncounted ? 0 : weight;
		}
		path_push(&waiting, node, weight);
	}
	g_free(waiting.entries);
}

struct error *stack_index_sum(StackIndex *index, enum total_kind kind, const struct leaf *leaves,
			      uint32_t count, LocationSums *sums)
{
	g_autofree struct sort_entry *order = g_new(struct sort_entry, count);

	for (uint32_t i = 0; i < count; i++)
		order[i] = (struct sort_entry){ index->node_of_stack[leaves[i].stack], i };
	radix_sort(order, count);
	TRY(name_nodes(index, order, count, sums));
	sweep(index, kind, leaves, order, count, sums);
	return NULL;
}
