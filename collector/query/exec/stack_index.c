#include "collector/query/exec/stack_index.h"

#include "collector/segment/radix_sort.h"
#include "shared/prefetch.h"

/* A node's name is its location and these flags. Until it is NAMED, it is its frame instead. */
enum {
	NAMED = 1,
	RECURSIVE = 2, /* a caller has the same location */
	NAME_SHIFT = 2,
	PREFETCH_DISTANCE = 16,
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

/* A leaf's nearest callers mostly lie right before it. */
static inline void prefetch_node(const StackIndex *index, uint32_t node)
{
	size_t offset = node * sizeof(struct index_node);

	prefetch(index->nodes, offset);
	prefetch(index->nodes, offset - MIN(offset, CACHE_LINE));
}

/* Some of the nodes on the way from a root to a leaf. */
typedef struct path {
	struct path_entry {
		uint32_t node, location;
		uint64_t weight;
	} * entries;
	uint32_t depth, capacity;
} Path;

static void path_clear(Path *path)
{
	g_free(path->entries);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Path, path_clear)

static inline void path_push(Path *path, struct path_entry entry)
{
	if (G_UNLIKELY(path->depth == path->capacity)) {
		path->capacity = 2 * path->capacity + 64;
		path->entries = g_renew(struct path_entry, path->entries, path->capacity);
	}
	path->entries[path->depth++] = entry;
}

static uint32_t path_last_node(const Path *path)
{
	return path->depth ? path->entries[path->depth - 1].node : 0;
}

/*
 * Pushes a later node, and those of its callers that the path lacks, onto entering. Returns the
 * caller that the path has.
 */
static uint32_t climb_to_path(const StackIndex *index, const Path *path, uint32_t node,
			      Path *entering)
{
	for (uint32_t last = path_last_node(path); node > last; node = index->nodes[node].parent)
		path_push(entering, (struct path_entry){ node });
	return node;
}

/* Moves the outermost node of entering onto the path, with its location. */
static struct error *enter_node(const StackIndex *index, Path *path, Path *entering)
{
	uint32_t node = entering->entries[--entering->depth].node;
	uint32_t name = name_of(index, node);
	uint32_t location = name >> NAME_SHIFT;

	if (!(name & NAMED))
		TRY(frame_names_location(index->names, name >> NAME_SHIFT, &location));
	path_push(path, (struct path_entry){ node, location });
	return NULL;
}

static void close_nodes_after(Path *path, uint32_t node, LocationSums *sums)
{
	while (path_last_node(path) > node)
		location_sums_at(sums, path->entries[--path->depth].location)->open--;
}

/* Names the leaves that lack a name, and their callers. Threads that race find the same. */
static struct error *name_nodes(StackIndex *index, const struct sort_entry *order, uint32_t count,
				LocationSums *sums)
{
	g_auto(Path) path = { 0 };
	g_auto(Path) entering = { 0 };

	for (uint32_t i = 0; i < count; i++) {
		if (i + PREFETCH_DISTANCE < count)
			prefetch_node(index, order[i + PREFETCH_DISTANCE].key);
		if (name_of(index, order[i].key) & NAMED)
			continue;
		close_nodes_after(&path, climb_to_path(index, &path, order[i].key, &entering),
				  sums);
		while (entering.depth) {
			TRY(enter_node(index, &path, &entering));

			struct path_entry entry = path.entries[path.depth - 1];
			uint32_t name = entry.location << NAME_SHIFT | NAMED;
			if (location_sums_at(sums, entry.location)->open++)
				name |= RECURSIVE;
			/* A store would take the cache line from the other threads. */
			if (name_of(index, entry.node) != name)
				atomic_store_explicit(&index->nodes[entry.node].name, name,
						      memory_order_release);
		}
	}
	close_nodes_after(&path, 0, sums);
	return NULL;
}

/*
 * Takes the leaves from the last to the first, and climbs from each to the first node that is also
 * a caller of the next. The weight waits there for a later climb, so each node is visited once.
 */
static void sweep(const StackIndex *index, enum total_kind kind, const struct leaf *leaves,
		  const struct sort_entry *order, uint32_t count, LocationSums *sums)
{
	uint32_t uncounted = kind == TOTAL_PERIOD ? RECURSIVE : 0;
	g_auto(Path) waiting = { 0 };

	path_push(&waiting, (struct path_entry){ UINT32_MAX });
	for (uint32_t i = count; i-- > 0;) {
		struct sum self = leaves[order[i].item].sum;
		uint64_t weight = total_weight(kind, self);
		uint32_t next = i > 0 ? order[i - 1].key : 0;
		uint32_t node = order[i].key;

		if (i >= PREFETCH_DISTANCE) {
			prefetch(leaves, order[i - PREFETCH_DISTANCE].item * sizeof(*leaves));
			prefetch_node(index, order[i - PREFETCH_DISTANCE].key);
		}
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
		path_push(&waiting, (struct path_entry){ node, .weight = weight });
	}
}

/* The leaves' nodes, in preorder. */
static struct sort_entry *sort_leaves(const StackIndex *index, const struct leaf *leaves,
				      uint32_t count)
{
	struct sort_entry *order = g_new(struct sort_entry, count);

	for (uint32_t i = 0; i < count; i++)
		order[i] = (struct sort_entry){ index->node_of_stack[leaves[i].stack], i };
	radix_sort(order, count);
	return order;
}

struct error *stack_index_sum(StackIndex *index, enum total_kind kind, const struct leaf *leaves,
			      uint32_t count, LocationSums *sums)
{
	g_autofree struct sort_entry *order = sort_leaves(index, leaves, count);

	TRY(name_nodes(index, order, count, sums));
	sweep(index, kind, leaves, order, count, sums);
	return NULL;
}

struct error *stack_index_list(const StackIndex *index, const struct leaf *leaves, uint32_t count,
			       tree_handler *take, void *context)
{
	g_autofree struct sort_entry *order = sort_leaves(index, leaves, count);
	g_autoptr(GArray) part = g_array_new(false, false, sizeof(struct tree_node));
	g_auto(Path) path = { 0 };
	g_auto(Path) entering = { 0 };

	for (uint32_t i = 0; i < count; i++) {
		uint32_t caller = climb_to_path(index, &path, order[i].key, &entering);
		uint32_t listed = part->len;

		while (path_last_node(&path) > caller)
			path.depth--;

		struct tree_node *node = &g_array_index(
			g_array_set_size(part, listed + entering.depth), struct tree_node, listed);
		for (; entering.depth; node++) {
			TRY(enter_node(index, &path, &entering));
			*node = (struct tree_node){ path.entries[path.depth - 1].location,
						    path.depth - 1 };
		}
		node[-1].self = leaves[order[i].item].sum;
		if (part->len >= TREE_PART_NODES || i + 1 == count) {
			TRY(take(context, &g_array_index(part, struct tree_node, 0), part->len));
			g_array_set_size(part, 0);
			path.depth = 0;
		}
	}
	return NULL;
}
