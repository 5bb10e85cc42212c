/* Handles Diff: the flame graphs of two selections, with the same bars on both sides. */
#include "collector/api/grafana/bars.h"
#include "collector/api/parameters.h"
#include "collector/segment/interner.h"

enum {
	SIDES = 2,
	/* Each side brings more nodes than are shown, so that both have those that one makes heavy.
	 */
	SPARE_FACTOR = 16,
	NUMBERS_PER_BAR = 7,
};

struct node_key {
	uint32_t parent, name;
};

struct node {
	uint64_t self[SIDES], total[SIDES];
	uint32_t first_child, next_sibling; /* 0 for none, since that is the root */
};

/* A parent has a lower number than its children. */
typedef struct merged_tree {
	struct interner keys;
	GArray *nodes;
} MergedTree;

typedef struct names {
	GPtrArray *texts;
	GHashTable *numbers;
	Budget *budget;
} Names;

static void merged_tree_clear(MergedTree *tree)
{
	interner_clear(&tree->keys);
	g_array_unref(tree->nodes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MergedTree, merged_tree_clear)

static struct node *node_at(const MergedTree *tree, uint32_t number)
{
	return &g_array_index(tree->nodes, struct node, number);
}

static struct node_key key_at(const MergedTree *tree, uint32_t number)
{
	return *interner_at(&tree->keys, struct node_key, number);
}

static uint32_t find_node(MergedTree *tree, struct node_key key)
{
	uint32_t number = interner_add(&tree->keys, &key);

	g_array_set_size(tree->nodes, interner_count(&tree->keys));
	return number;
}

static MergedTree merged_tree_new(void)
{
	MergedTree tree = { interner_new(sizeof(struct node_key)),
			    g_array_new(false, true, sizeof(struct node)) };

	find_node(&tree, (struct node_key){ 0, NAME_TOTAL });
	return tree;
}

static struct error *number_name(const Names *names, const char *name, uint32_t *number)
{
	g_autofree char *valid = g_utf8_make_valid(name, -1);

	*number = GPOINTER_TO_UINT(g_hash_table_lookup(names->numbers, valid));
	if (*number)
		return NULL;
	*number = names->texts->len;
	g_hash_table_insert(names->numbers, valid, GUINT_TO_POINTER(*number));
	g_ptr_array_add(names->texts, g_steal_pointer(&valid));
	return budget_charge(names->budget, 2 * (int64_t)strlen(name));
}

static struct error *add_side(const struct call *call, const Querier__StacksRequest *input,
			      unsigned side, uint32_t limit, MergedTree *tree, const Names *names)
{
	g_autoptr(TreeView) view = NULL;
	g_autoptr(GString) scratch = g_string_new(NULL);

	TRY(bars_query(call, input, MIN(limit * SPARE_FACTOR, BARS_MAX), &view));
	TRY(budget_charge(names->budget, (int64_t)view->nodes->len * BAR_MEMORY));

	g_autofree uint32_t *path = g_new0(uint32_t, view->nodes->len + 1);
	for (unsigned i = 0; i < view->nodes->len; i++) {
		const struct tree_node *node = &g_array_index(view->nodes, struct tree_node, i);
		struct node_key key = { path[node->depth], NAME_OTHER };

		if (node->location != FRAME_PRUNED)
			TRY(number_name(names, tree_view_frame_name(view, node->location, scratch),
					&key.name));
		path[node->depth + 1] = find_node(tree, key);
		node_at(tree, path[node->depth + 1])->self[side] += node->self.period;
	}
	for (uint32_t i = tree->nodes->len; i-- > 0;) {
		node_at(tree, i)->total[side] += node_at(tree, i)->self[side];
		if (i)
			node_at(tree, key_at(tree, i).parent)->total[side] +=
				node_at(tree, i)->total[side];
	}
	return NULL;
}

/* Its share of the side in which that is larger. */
static double weight_of(const MergedTree *tree, uint32_t number)
{
	const uint64_t *all = node_at(tree, 0)->total;
	const uint64_t *own = node_at(tree, number)->total;

	return MAX((double)own[0] / (double)MAX(all[0], 1),
		   (double)own[1] / (double)MAX(all[1], 1));
}

static int compare_weights(const void *first, const void *second, void *tree)
{
	double a = weight_of(tree, load_u32(first));
	double b = weight_of(tree, load_u32(second));

	return (a < b) - (a > b);
}

/* All but the root. The sort is stable, so a parent comes before a child of equal weight. */
static GArray *sort_nodes(const MergedTree *tree, GCompareDataFunc compare, void *context)
{
	GArray *numbers = g_array_new(false, false, sizeof(uint32_t));

	for (uint32_t i = 1; i < tree->nodes->len; i++)
		g_array_append_val(numbers, i);
	g_array_sort_with_data(numbers, compare, context);
	return numbers;
}

/* Copies the heaviest nodes' selfs. What is left out goes to a child called "other". */
static void prune(const MergedTree *tree, uint32_t limit, MergedTree *pruned)
{
	g_autoptr(GArray) heaviest = sort_nodes(tree, compare_weights, (void *)tree);
	g_autofree uint32_t *copies = g_new0(uint32_t, tree->nodes->len);

	for (uint32_t rank = 0; rank < heaviest->len; rank++) {
		uint32_t number = g_array_index(heaviest, uint32_t, rank);
		const struct node *node = node_at(tree, number);
		struct node_key key = key_at(tree, number);
		bool is_kept = rank < limit;

		if (key.parent && !copies[key.parent])
			continue;

		uint32_t copy =
			find_node(pruned, (struct node_key){ copies[key.parent],
							     is_kept ? key.name : NAME_OTHER });
		copies[number] = is_kept ? copy : 0;
		for (unsigned side = 0; side < SIDES; side++)
			node_at(pruned, copy)->self[side] +=
				is_kept ? node->self[side] : node->total[side];
	}
}

struct name_order {
	const MergedTree *tree;
	const GPtrArray *names;
};

static int compare_names(const void *first, const void *second, void *context)
{
	const struct name_order *order = context;

	return strcmp(order->names->pdata[key_at(order->tree, load_u32(first)).name],
		      order->names->pdata[key_at(order->tree, load_u32(second)).name]);
}

static void link_by_name(const MergedTree *tree, const GPtrArray *names)
{
	g_autoptr(GArray) sorted =
		sort_nodes(tree, compare_names, &(struct name_order){ tree, names });

	for (unsigned i = sorted->len; i-- > 0;) {
		uint32_t number = g_array_index(sorted, uint32_t, i);
		struct node *parent = node_at(tree, key_at(tree, number).parent);

		node_at(tree, number)->next_sibling = parent->first_child;
		parent->first_child = number;
	}
}

static void lay_out(const MergedTree *tree, unsigned side, Bars *bars)
{
	uint32_t at = 0;
	unsigned depth = 0;

	do {
		bars_add(bars, depth, node_at(tree, at)->self[side], key_at(tree, at).name);
		if (node_at(tree, at)->first_child) {
			at = node_at(tree, at)->first_child;
			depth++;
			continue;
		}
		for (; at && !node_at(tree, at)->next_sibling; depth--)
			at = key_at(tree, at).parent;
		at = node_at(tree, at)->next_sibling;
	} while (at);
	bars_finish(bars);
}

static uint64_t *interleave(const GArray *left, const GArray *right)
{
	uint64_t *numbers = g_new(uint64_t, (size_t)left->len * NUMBERS_PER_BAR);

	for (size_t i = 0; i < left->len; i++) {
		const struct bar *a = &g_array_index(left, struct bar, i);
		const struct bar *b = &g_array_index(right, struct bar, i);
		uint64_t bar[NUMBERS_PER_BAR] = { a->gap,   a->total, a->self, b->gap,
						  b->total, b->self,  a->name };

		memcpy(numbers + i * NUMBERS_PER_BAR, bar, sizeof(bar));
	}
	return numbers;
}

static void answer_sides(const struct call *call, const Bars *left, const Bars *right,
			 const GPtrArray *names)
{
	Querier__FlameGraph graph = QUERIER__FLAME_GRAPH__INIT;
	Querier__Stacks stacks = QUERIER__STACKS__INIT;
	g_autofree Querier__Level *levels = g_new(Querier__Level, left->levels->len);
	g_autoptr(GPtrArray) pointers = g_ptr_array_new();
	g_autoptr(GPtrArray) numbers = g_ptr_array_new_with_free_func(g_free);

	for (unsigned i = 0; i < left->levels->len; i++) {
		querier__level__init(&levels[i]);
		levels[i].n_numbers = (size_t)bars_of_level(left, i)->len * NUMBERS_PER_BAR;
		levels[i].numbers = interleave(bars_of_level(left, i), bars_of_level(right, i));
		g_ptr_array_add(numbers, levels[i].numbers);
		g_ptr_array_add(pointers, &levels[i]);
	}
	graph.n_names = names->len;
	graph.names = (char **)names->pdata;
	graph.n_levels = pointers->len;
	graph.levels = (Querier__Level **)pointers->pdata;
	graph.left_ticks = left->position;
	graph.right_ticks = right->position;
	graph.total = left->position + right->position;
	graph.max_self = MAX(left->max_self, right->max_self);
	stacks.graph = &graph;
	call_answer(call, &stacks.base);
}

struct error *call_diff(const struct call *call)
{
	const Querier__DiffRequest *input = call->message;

	if (!input->left || !input->right || !g_str_equal(input->left->type, input->right->type))
		return error_new(ERROR_USAGE,
				 "a diff takes a left and a right side of one profile type");

	g_autoptr(Budget) budget =
		query_context_new_budget(service_query_context(call->service, call->request));
	g_autoptr(GPtrArray) texts = bars_new_names();
	g_autoptr(GHashTable) numbers = g_hash_table_new(g_str_hash, g_str_equal);
	g_auto(MergedTree) tree = merged_tree_new();
	Names names = { texts, numbers, budget };
	uint32_t limit = MAX(bars_limit(input->left), bars_limit(input->right));
	TRY(add_side(call, input->left, 0, limit, &tree, &names));
	TRY(add_side(call, input->right, 1, limit, &tree, &names));

	g_auto(MergedTree) pruned = merged_tree_new();
	g_auto(Bars) left = bars_new();
	g_auto(Bars) right = bars_new();
	prune(&tree, limit, &pruned);
	link_by_name(&pruned, texts);
	lay_out(&pruned, 0, &left);
	lay_out(&pruned, 1, &right);
	answer_sides(call, &left, &right, texts);
	return NULL;
}
