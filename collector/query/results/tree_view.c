#include "collector/query/results/tree_view.h"

#include "collector/query/results/call_tree.h"
#include "collector/segment/radix_sort.h"

#define NO_PARENT UINT32_MAX

enum {
	SHOWN_NODE_MEMORY = 160
};

struct tree_index_node {
	uint32_t frame;
	uint32_t parent;        /* NO_PARENT for a root */
	uint32_t end;           /* the first node past its subtree */
	struct sum self, total; /* a wait's self is at the program's own function */
};

/* The whole call tree, in a form that can be walked up and down. */
struct tree_index {
	GArray *frames; /* the view's */
	GArray *nodes;  /* struct tree_index_node, in preorder */
};

static struct tree_index_node *tree_index_node(const struct tree_index *index, uint32_t number)
{
	return &g_array_index(index->nodes, struct tree_index_node, number);
}

static int compare_frames(const void *a, const void *b, void *context)
{
	const struct tree_frame *first = a;
	const struct tree_frame *second = b;

	return location_compare(location_at(context, first->location),
				location_at(context, second->location));
}

/* Lists the frames, and returns the frame of each location. The caller frees that. */
static uint32_t *list_frames(struct tree_index *index, const struct call_tree *tree,
			     bool with_groups)
{
	Symbolizer *symbolizer = tree->query->symbolizer;
	uint32_t *frame_of = g_new0(uint32_t, symbolizer_count(symbolizer) + 1);
	g_autoptr(GArray) used = g_array_new(false, false, sizeof(struct tree_frame));

	for (uint32_t i = 0; i < tree->nodes->len; i++) {
		const struct tree_node *from = &g_array_index(tree->nodes, struct tree_node, i);
		struct tree_frame frame = { .is_group = !from->depth, .location = from->location };

		if (frame.is_group && with_groups) {
			g_array_append_val(index->frames, frame);
		} else if (!frame.is_group && !frame_of[frame.location]) {
			frame_of[frame.location] = true;
			g_array_append_val(used, frame);
		}
	}
	g_array_sort_with_data(used, compare_frames, symbolizer);
	for (uint32_t i = 0; i < used->len; i++)
		frame_of[g_array_index(used, struct tree_frame, i).location] =
			index->frames->len + i;
	g_array_append_vals(index->frames, used->data, used->len);
	return frame_of;
}

struct walk {
	struct tree_index *index;
	uint32_t node, depth; /* the one that is open, and how many are */
	uint32_t *open;       /* for each frame, how often it is on the path */
};

static void leave_down_to(struct walk *walk, uint32_t depth)
{
	for (; walk->depth > depth; walk->depth--) {
		struct tree_index_node *node = tree_index_node(walk->index, walk->node);
		struct tree_frame *frame =
			&g_array_index(walk->index->frames, struct tree_frame, node->frame);

		node->end = walk->index->nodes->len;
		sum_add(&frame->self, node->self.samples, node->self.period);
		if (--walk->open[node->frame] == 0)
			sum_add(&frame->total, node->total.samples, node->total.period);
		walk->node = node->parent;
		if (node->parent != NO_PARENT)
			sum_add(&tree_index_node(walk->index, node->parent)->total,
				node->total.samples, node->total.period);
	}
}

/* Without groups, the stacks' own roots are the roots. */
static void index_tree(struct tree_index *index, const struct call_tree *tree, bool with_groups)
{
	g_autofree uint32_t *frame_of = list_frames(index, tree, with_groups);
	g_autofree uint32_t *open = g_new0(uint32_t, index->frames->len + 1);
	struct walk walk = { index, NO_PARENT, 0, open };
	uint32_t next_group = 0;

	for (uint32_t i = 0; i < tree->nodes->len; i++) {
		const struct tree_node *from = &g_array_index(tree->nodes, struct tree_node, i);
		if (!from->depth && !with_groups)
			continue;
		leave_down_to(&walk, from->depth - !with_groups);

		struct tree_index_node node = {
			.frame = from->depth ? frame_of[from->location] : next_group++,
			.parent = walk.node,
			.self = from->self,
			.total = from->self,
		};
		if (tree->moved) {
			struct sum moved = g_array_index(tree->moved, struct sum, i);

			sum_add(&node.self, moved.samples, moved.period);
		}
		open[node.frame]++;
		walk.node = index->nodes->len;
		walk.depth++;
		g_array_append_val(index->nodes, node);
	}
	leave_down_to(&walk, 0);
}

/* A node of the index, with those of its samples that count towards one view node. */
struct member {
	uint32_t frame, node;
	struct sum sum;
};

/* Merges all members that are reached by the same frames. View node 0 is above the roots. */
struct view_node {
	uint32_t frame, depth;
	uint32_t first, count; /* its members, and once it is shown, its children */
	struct sum total;
	bool shown;
};

struct builder {
	const struct tree_index *tree_index;
	const struct tree_view_options *options;
	const bool *starts; /* for each frame, whether the view starts there; or NULL */
	GArray *members, *view_nodes;
	GSequence *waiting; /* view nodes, the heaviest first; at most room of them */
	uint32_t room;      /* how many more may be shown */
};

static struct member *member_at(const struct builder *builder, uint32_t index)
{
	return &g_array_index(builder->members, struct member, index);
}

static struct view_node *view_node_at(const struct builder *builder, uint32_t index)
{
	return &g_array_index(builder->view_nodes, struct view_node, index);
}

static void add_member(struct builder *builder, uint32_t node, struct sum sum)
{
	struct member member = { tree_index_node(builder->tree_index, node)->frame, node, sum };

	g_array_append_val(builder->members, member);
}

/* Under recursion only the outermost call of the root function is taken, so samples count once. */
static void add_first_members(struct builder *builder)
{
	const bool *starts = builder->starts;

	for (uint32_t i = 0; i < builder->tree_index->nodes->len;) {
		const struct tree_index_node *node = tree_index_node(builder->tree_index, i);

		if (starts ? starts[node->frame] : !builder->options->inverted) {
			add_member(builder, i, node->total);
			i = node->end;
			continue;
		}
		if (!starts && node->self.samples)
			add_member(builder, i, node->self);
		i++;
	}
}

static int compare_members(const void *a, const void *b)
{
	uint32_t first = ((const struct member *)a)->frame;
	uint32_t second = ((const struct member *)b)->frame;

	return (first > second) - (first < second);
}

static int compare_weights(const void *a, const void *b, void *builder)
{
	uint64_t first = view_node_at(builder, GPOINTER_TO_UINT(a))->total.period;
	uint64_t second = view_node_at(builder, GPOINTER_TO_UINT(b))->total.period;

	if (first != second)
		return first > second ? -1 : 1;
	return (a > b) - (a < b);
}

static void queue_view_node(struct builder *builder, uint32_t number)
{
	g_sequence_insert_sorted(builder->waiting, GUINT_TO_POINTER(number), compare_weights,
				 builder);
	if ((uint32_t)g_sequence_get_length(builder->waiting) > builder->room)
		g_sequence_remove(g_sequence_iter_prev(g_sequence_get_end_iter(builder->waiting)));
}

/* Shows the view node, and gives it a child for each frame among these members. */
static void expand(struct builder *builder, uint32_t parent, uint32_t first, uint32_t past)
{
	uint32_t depth = view_node_at(builder, parent)->depth + 1;
	uint32_t first_child = builder->view_nodes->len;

	if (past - first > 1)
		qsort(member_at(builder, first), past - first, sizeof(struct member),
		      compare_members);
	for (uint32_t i = first; i < past;) {
		struct view_node child = { member_at(builder, i)->frame, depth, i };

		for (; i < past && member_at(builder, i)->frame == child.frame; i++, child.count++)
			sum_add(&child.total, member_at(builder, i)->sum.samples,
				member_at(builder, i)->sum.period);
		g_array_append_val(builder->view_nodes, child);
		if (depth <= builder->options->max_depth)
			queue_view_node(builder, builder->view_nodes->len - 1);
	}
	view_node_at(builder, parent)->first = first_child;
	view_node_at(builder, parent)->count = builder->view_nodes->len - first_child;
	view_node_at(builder, parent)->shown = true;
}

/* A node has one caller, so the members move up in place. */
static void show_with_callers(struct builder *builder, uint32_t index)
{
	struct view_node shown = *view_node_at(builder, index);
	uint32_t past = shown.first;

	for (uint32_t i = shown.first; i < shown.first + shown.count; i++) {
		struct member member = *member_at(builder, i);

		member.node = tree_index_node(builder->tree_index, member.node)->parent;
		if (member.node == NO_PARENT)
			continue;
		member.frame = tree_index_node(builder->tree_index, member.node)->frame;
		*member_at(builder, past++) = member;
	}
	expand(builder, index, shown.first, past);
}

static void show_with_callees(struct builder *builder, uint32_t index)
{
	const struct tree_index *tree_index = builder->tree_index;
	struct view_node shown = *view_node_at(builder, index);
	uint32_t first = builder->members->len;

	for (uint32_t i = shown.first; i < shown.first + shown.count; i++) {
		uint32_t node = member_at(builder, i)->node;

		for (uint32_t child = node + 1; child < tree_index_node(tree_index, node)->end;
		     child = tree_index_node(tree_index, child)->end)
			add_member(builder, child, tree_index_node(tree_index, child)->total);
	}
	expand(builder, index, first, builder->members->len);
}

/* Lists a node, and pushes its shown children and one for the pruned rest, in reverse. */
static void list_view_node(const struct builder *builder, const struct view_node *shown,
			   GArray *stack, struct tree_view *view)
{
	struct tree_node node = { shown->frame, shown->depth - 1, shown->total };
	struct view_node pruned = { FRAME_PRUNED, shown->depth + 1 };

	for (uint32_t i = shown->first; i < shown->first + shown->count; i++) {
		const struct view_node *child = view_node_at(builder, i);

		node.self.samples -= child->total.samples;
		node.self.period -= child->total.period;
		if (!child->shown)
			sum_add(&pruned.total, child->total.samples, child->total.period);
	}
	if (shown->depth)
		g_array_append_val(view->nodes, node);
	sum_add(&view->pruned, pruned.total.samples, pruned.total.period);
	if (pruned.total.samples)
		g_array_append_val(stack, pruned);
	for (uint32_t i = shown->first + shown->count; i > shown->first; i--) {
		if (view_node_at(builder, i - 1)->shown)
			g_array_append_vals(stack, view_node_at(builder, i - 1), 1);
	}
}

static void list_view_nodes(const struct builder *builder, struct tree_view *view)
{
	g_autoptr(GArray) stack = g_array_new(false, false, sizeof(struct view_node));

	g_array_append_vals(stack, view_node_at(builder, 0), 1);
	while (stack->len) {
		struct view_node shown = g_array_index(stack, struct view_node, stack->len - 1);

		list_view_node(builder, &shown, g_array_set_size(stack, stack->len - 1), view);
	}
}

/* Clients know a name only as answers show it, in valid UTF-8. */
static bool is_shown_as(const char *name, const char *shown)
{
	g_autofree char *valid = g_utf8_make_valid(name, -1);

	return g_str_equal(valid, shown);
}

static bool *find_starts(const struct tree_view *view, const struct tree_view_options *options)
{
	g_autoptr(GString) scratch = g_string_new(NULL);
	bool *starts = g_new0(bool, view->frames->len + 1);

	for (uint32_t i = 0; i < view->frames->len; i++) {
		if (tree_view_frame(view, i)->is_group)
			continue;

		const struct location *location =
			location_at(view->query->symbolizer, tree_view_frame(view, i)->location);
		starts[i] = is_shown_as(location_symbol(location, scratch), options->root) &&
			    (!options->root_dso || is_shown_as(location->dso, options->root_dso));
	}
	return starts;
}

/* Sorting the members takes as much again. */
static size_t builder_memory(const struct builder *builder)
{
	return 2 * sizeof(struct member) * builder->members->len +
	       sizeof(struct view_node) * builder->view_nodes->len +
	       (size_t)SHOWN_NODE_MEMORY * (builder->options->max_nodes - builder->room +
					    g_sequence_get_length(builder->waiting));
}

static struct error *choose_nodes(struct tree_view *view, const struct tree_index *index,
				  const struct tree_view_options *options)
{
	Budget *budget = view->query->plan->budget;
	g_autofree bool *starts = options->root ? find_starts(view, options) : NULL;
	g_autoptr(GArray) members = g_array_new(false, false, sizeof(struct member));
	g_autoptr(GArray) view_nodes = g_array_new(false, true, sizeof(struct view_node));
	g_autoptr(GSequence) waiting = g_sequence_new(NULL);
	struct builder builder = { index,   options,           starts, members, view_nodes,
				   waiting, options->max_nodes };
	size_t charged = 0;

	g_array_set_size(view_nodes, 1);
	add_first_members(&builder);
	expand(&builder, 0, 0, members->len);
	while (!g_sequence_is_empty(waiting)) {
		GSequenceIter *heaviest = g_sequence_get_begin_iter(waiting);
		uint32_t number = GPOINTER_TO_UINT(g_sequence_get(heaviest));

		TRY(budget_track(budget, &charged, builder_memory(&builder)));
		g_sequence_remove(heaviest);
		builder.room--;
		(options->inverted ? show_with_callers : show_with_callees)(&builder, number);
	}
	list_view_nodes(&builder, view);
	return NULL;
}

struct error *tree_view_make(struct query *query, const struct tree_view_options *options,
			     struct tree_view **out)
{
	const char *const keys[] = { options->key, NULL };
	g_autoptr(CallTree) tree = NULL;

	TRY(call_tree_make(query, keys, options->location_detail, STACKS_TRIMMED, &tree));
	TRY(budget_charge(
		query->plan->budget,
		(int64_t)(tree->nodes->len * sizeof(struct tree_index_node) +
			  symbolizer_count(query->symbolizer) * sizeof(struct tree_frame) * 2)));

	g_autoptr(GArray) nodes =
		g_array_sized_new(false, false, sizeof(struct tree_index_node), tree->nodes->len);
	struct tree_index index = { g_array_new(false, false, sizeof(struct tree_frame)), nodes };
	index_tree(&index, tree, options->key != NULL);

	g_autoptr(TreeView) view = g_new(struct tree_view, 1);
	*view = (struct tree_view){ g_steal_pointer(&tree->query), index.frames,
				    g_array_new(false, false, sizeof(struct tree_node)) };
	budget_release(query->plan->budget, (int64_t)(tree->nodes->len * sizeof(struct tree_node)));
	g_clear_pointer(&tree, call_tree_free);
	TRY(choose_nodes(view, &index, options));
	*out = g_steal_pointer(&view);
	return NULL;
}

void tree_view_free(struct tree_view *view)
{
	if (!view)
		return;
	query_free(view->query);
	g_array_unref(view->frames);
	g_array_unref(view->nodes);
	g_free(view);
}

const char *tree_view_frame_name(const struct tree_view *view, uint32_t index, GString *scratch)
{
	const struct tree_frame *frame = tree_view_frame(view, index);

	if (frame->is_group)
		return group_value(view->query->groups, frame->location, 0);
	return location_symbol(location_at(view->query->symbolizer, frame->location), scratch);
}

bool *tree_view_choose_frames(const struct tree_view *view, uint32_t limit)
{
	uint32_t count = view->frames->len;
	bool *chosen = g_new0(bool, count + 1);
	g_autofree struct sort_entry *heaviest = g_new(struct sort_entry, count + 1);

	for (uint32_t i = 0; i < count; i++)
		heaviest[i] = (struct sort_entry){ ~tree_view_frame(view, i)->total.period, i };
	radix_sort(heaviest, count);
	for (uint32_t i = 0; i < MIN(count, limit); i++)
		chosen[heaviest[i].item] = true;
	for (uint32_t i = 0; i < view->nodes->len; i++) {
		uint32_t frame = g_array_index(view->nodes, struct tree_node, i).location;
		if (frame != FRAME_PRUNED)
			chosen[frame] = true;
	}
	return chosen;
}
