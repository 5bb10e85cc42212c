#include "collector/query/results/call_tree.h"

#include "collector/segment/radix_sort.h"

/* What a node costs while the tree is built, and what sorting it then adds. */
enum {
	BUILT_NODE_MEMORY = 32,
	SORTED_NODE_MEMORY = 28 + sizeof(struct tree_node),
};

/* Node 0 is above the groups. */
struct node_key {
	uint32_t parent;
	uint32_t location; /* or the group */
};

struct builder {
	GMutex mutex;
	struct interner keys;
	GArray *sums, *moved; /* for each of keys; moved may be shorter */
	Budget *budget;
	size_t charged;
};

void call_tree_free(struct call_tree *tree)
{
	if (!tree)
		return;
	query_free(tree->query);
	g_array_unref(tree->nodes);
	g_clear_pointer(&tree->moved, g_array_unref);
	g_free(tree);
}

static bool follows_parent(const void *key, uint32_t node)
{
	return ((const struct node_key *)key)->parent + 1 == node;
}

/* As in dictionary_add_stack(), a child that comes right after its parent needs no hashing. */
static uint32_t add_node(struct interner *keys, struct node_key key)
{
	if (follows_parent(&key, interner_count(keys)))
		return interner_add_unlisted(keys, &key);
	if (memcmp(interner_at(keys, struct node_key, key.parent + 1), &key, sizeof(key)) == 0)
		return key.parent + 1;
	return interner_add(keys, &key);
}

/* owners may be NULL. */
static struct error *take_waits(void *context, uint32_t group, const struct tree_node *nodes,
				const uint32_t *owners, size_t count)
{
	struct builder *builder = context;
	g_autofree uint32_t *path = g_new(uint32_t, count + 1);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&builder->mutex);
	uint32_t known = interner_count(&builder->keys);

	if (builder->sums->len < known + count + 1)
		g_array_set_size(builder->sums, known + count + 1);
	if (owners)
		g_array_set_size(builder->moved, builder->sums->len);
	path[0] = add_node(&builder->keys, (struct node_key){ 0, group });
	for (const struct tree_node *from = nodes; from < nodes + count; from++) {
		struct node_key key = { path[from->depth], from->location };
		uint32_t node = path[from->depth + 1] = add_node(&builder->keys, key);

		if (from->self.samples)
			sum_add(&g_array_index(builder->sums, struct sum, node), from->self.samples,
				from->self.period);
		if (owners && from->self.samples)
			sum_move(&g_array_index(builder->moved, struct sum, node),
				 &g_array_index(builder->moved, struct sum,
						path[nodes[owners[from - nodes]].depth + 1]),
				 from->self);
	}
	return budget_track(builder->budget, &builder->charged,
			    (size_t)builder->sums->len * BUILT_NODE_MEMORY +
				    2 * sizeof(struct sum) * builder->moved->len);
}

static struct error *take_tree(void *context, uint32_t group, const struct tree_node *nodes,
			       size_t count)
{
	return take_waits(context, group, nodes, NULL, count);
}

static int compare_locations(const void *a, const void *b, void *context)
{
	const struct query *query = context;

	return location_compare(location_at(query->symbolizer, load_u32(a)),
				location_at(query->symbolizer, load_u32(b)));
}

static int compare_groups(const void *a, const void *b, void *context)
{
	const struct query *query = context;

	return groups_compare(query->groups, load_u32(a), load_u32(b));
}

/* Returns the rank of each of count items in sorted order. */
static uint32_t *rank(uint32_t count, GCompareDataFunc compare, struct query *query)
{
	g_autofree uint32_t *sorted = g_new(uint32_t, count + 1);
	uint32_t *ranks = g_new(uint32_t, count);

	for (uint32_t i = 0; i < count; i++)
		sorted[i] = i;
	qsort_r(sorted, count, sizeof(*sorted), compare, query);
	for (uint32_t i = 0; i < count; i++)
		ranks[sorted[i]] = i;
	return ranks;
}

/* All nodes but the first, by parent and then by name. */
static struct sort_entry *sort_siblings(const struct builder *builder, struct query *query)
{
	g_autofree uint32_t *location_ranks =
		rank(symbolizer_count(query->symbolizer), compare_locations, query);
	g_autofree uint32_t *group_ranks = rank(groups_count(query->groups), compare_groups, query);
	uint32_t count = interner_count(&builder->keys) - 1;
	struct sort_entry *siblings = g_new(struct sort_entry, count);

	for (uint32_t node = 1; node <= count; node++) {
		const struct node_key *key = interner_at(&builder->keys, struct node_key, node);
		siblings[node - 1] = (struct sort_entry){
			(uint64_t)key->parent << 32 |
				(key->parent ? location_ranks : group_ranks)[key->location],
			node
		};
	}
	radix_sort(siblings, count);
	return siblings;
}

/* A parent has a lower number than its children, so one pass up and one down place every node. */
static void list_nodes(const struct builder *builder, struct query *query, struct call_tree *tree)
{
	GArray *nodes = tree->nodes;
	uint32_t count = interner_count(&builder->keys);
	g_autofree struct sort_entry *siblings = sort_siblings(builder, query);
	g_autofree uint32_t *below = g_new0(uint32_t, count);
	g_autofree uint32_t *next_position = g_new0(uint32_t, count);
	g_autofree uint32_t *child_depth = g_new0(uint32_t, count);

	for (uint32_t node = count - 1; node > 0; node--)
		below[interner_at(&builder->keys, struct node_key, node)->parent] +=
			below[node] + 1;
	g_array_set_size(nodes, count - 1);
	if (builder->moved->len)
		tree->moved =
			g_array_set_size(g_array_new(false, true, sizeof(struct sum)), count - 1);
	for (uint32_t i = 0; i < count - 1; i++) {
		uint32_t node = siblings[i].item;
		const struct node_key *key = interner_at(&builder->keys, struct node_key, node);
		uint32_t position = next_position[key->parent];

		g_array_index(nodes, struct tree_node, position) =
			(struct tree_node){ key->location, child_depth[key->parent],
					    g_array_index(builder->sums, struct sum, node) };
		if (node < builder->moved->len)
			g_array_index(tree->moved, struct sum, position) =
				g_array_index(builder->moved, struct sum, node);
		next_position[key->parent] += below[node] + 1;
		next_position[node] = position + 1;
		child_depth[node] = child_depth[key->parent] + 1;
	}
}

struct error *call_tree_make(struct query *query, const char *const *keys, unsigned location_detail,
			     enum call_tree_stacks stacks, struct call_tree **out)
{
	g_autoptr(CallTree) tree = g_new(struct call_tree, 1);
	g_autoptr(GArray) sums = g_array_new(false, true, sizeof(struct sum));
	g_autoptr(GArray) moved = g_array_new(false, true, sizeof(struct sum));
	struct builder builder = { .keys = interner_new(sizeof(struct node_key)),
				   .sums = sums,
				   .moved = moved,
				   .budget = query->plan->budget };
	struct tree_consumer consumer = { take_tree, &builder, .take_waits = take_waits,
					  .trims_waits = stacks == STACKS_TRIMMED &&
							 !query->selection->self_at_leaf };

	*tree = (struct call_tree){ query, g_array_new(false, false, sizeof(struct tree_node)) };
	g_mutex_init(&builder.mutex);
	builder.keys.is_unlisted = follows_parent;
	interner_add_unlisted(&builder.keys, &(struct node_key){ UINT32_MAX, 0 });

	struct error *err =
		query_sum(query, &(struct query_options){ .keys = keys,
							  .location_detail = location_detail,
							  .consumer = &consumer });
	if (!err)
		err = budget_track(builder.budget, &builder.charged,
				   builder.charged + (size_t)interner_count(&builder.keys) *
							     SORTED_NODE_MEMORY);
	if (!err)
		list_nodes(&builder, query, tree);
	budget_release(builder.budget,
		       (int64_t)(builder.charged - tree->nodes->len * sizeof(struct tree_node)));
	g_mutex_clear(&builder.mutex);
	interner_clear(&builder.keys);
	TRY(err);
	*out = g_steal_pointer(&tree);
	return NULL;
}
