#include "collector/query/tree_view.h"

enum {
	/* A member, a twig, and room for their arrays to grow. */
	SOURCE_NODE_MEMORY = 112,
	SHOWN_NODE_MEMORY = 160
};

/* One of the outline's nodes, and the samples for which a twig takes it. */
struct member {
	uint32_t frame, node;
	struct sum sum;
};

/* A node of the view: all members that are reached by the same frames. Twig 0 is above the roots.
 */
struct twig {
	uint32_t frame, depth;
	uint32_t first, count; /* its members, and once it is shown, its children */
	struct sum total;
	bool shown;
};

struct growth {
	const struct outline *outline;
	const struct tree_view_options *options;
	GArray *members, *twigs;
	GSequence *waiting; /* twigs, the heaviest first, and no more than there is room for */
	uint32_t room;
};

static struct member *member_at(const struct growth *growth, uint32_t index)
{
	return &g_array_index(growth->members, struct member, index);
}

static struct twig *twig_at(const struct growth *growth, uint32_t index)
{
	return &g_array_index(growth->twigs, struct twig, index);
}

static void add_member(struct growth *growth, uint32_t node, struct sum sum)
{
	struct member member = { outline_node(growth->outline, node)->frame, node, sum };

	g_array_append_val(growth->members, member);
}

/* Under recursion the outermost call of a start stands for the others, so samples count once. */
static void add_first_members(struct growth *growth)
{
	const bool *starts = growth->options->starts;

	for (uint32_t i = 0; i < growth->outline->nodes->len;) {
		const struct outline_node *node = outline_node(growth->outline, i);

		if (starts ? starts[node->frame] : !growth->options->inverted) {
			add_member(growth, i, node->total);
			i = node->end;
			continue;
		}
		if (!starts && node->self.samples)
			add_member(growth, i, node->self);
		i++;
	}
}

static int compare_members(const void *a, const void *b)
{
	uint32_t first = ((const struct member *)a)->frame;
	uint32_t second = ((const struct member *)b)->frame;

	return (first > second) - (first < second);
}

static int compare_weights(const void *a, const void *b, void *growth)
{
	uint64_t first = twig_at(growth, GPOINTER_TO_UINT(a))->total.period;
	uint64_t second = twig_at(growth, GPOINTER_TO_UINT(b))->total.period;

	if (first != second)
		return first > second ? -1 : 1;
	return (a > b) - (a < b);
}

static void queue_twig(struct growth *growth, uint32_t twig)
{
	g_sequence_insert_sorted(growth->waiting, GUINT_TO_POINTER(twig), compare_weights, growth);
	if ((uint32_t)g_sequence_get_length(growth->waiting) > growth->room)
		g_sequence_remove(g_sequence_iter_prev(g_sequence_get_end_iter(growth->waiting)));
}

/* Shows the twig, and gives it a child for each frame among these members. */
static void branch(struct growth *growth, uint32_t parent, uint32_t first, uint32_t past)
{
	uint32_t depth = twig_at(growth, parent)->depth + 1;
	uint32_t first_child = growth->twigs->len;

	if (past - first > 1)
		qsort(member_at(growth, first), past - first, sizeof(struct member),
		      compare_members);
	for (uint32_t i = first; i < past;) {
		struct twig child = { member_at(growth, i)->frame, depth, i };

		for (; i < past && member_at(growth, i)->frame == child.frame; i++, child.count++)
			sum_add(&child.total, member_at(growth, i)->sum.samples,
				member_at(growth, i)->sum.period);
		g_array_append_val(growth->twigs, child);
		if (depth <= growth->options->max_depth)
			queue_twig(growth, growth->twigs->len - 1);
	}
	twig_at(growth, parent)->first = first_child;
	twig_at(growth, parent)->count = growth->twigs->len - first_child;
	twig_at(growth, parent)->shown = true;
}

/* A node has one caller, so the members move up in place. */
static void show_with_callers(struct growth *growth, uint32_t index)
{
	struct twig twig = *twig_at(growth, index);
	uint32_t past = twig.first;

	for (uint32_t i = twig.first; i < twig.first + twig.count; i++) {
		struct member member = *member_at(growth, i);

		member.node = outline_node(growth->outline, member.node)->parent;
		if (member.node == OUTLINE_NONE)
			continue;
		member.frame = outline_node(growth->outline, member.node)->frame;
		*member_at(growth, past++) = member;
	}
	branch(growth, index, twig.first, past);
}

static void show_with_callees(struct growth *growth, uint32_t index)
{
	const struct outline *outline = growth->outline;
	struct twig twig = *twig_at(growth, index);
	uint32_t first = growth->members->len;

	for (uint32_t i = twig.first; i < twig.first + twig.count; i++) {
		uint32_t node = member_at(growth, i)->node;

		for (uint32_t child = node + 1; child < outline_node(outline, node)->end;
		     child = outline_node(outline, child)->end)
			add_member(growth, child, outline_node(outline, child)->total);
	}
	branch(growth, index, first, growth->members->len);
}

/* Lists a twig, and pushes its shown children and what stands for the rest, the last first. */
static void list_twig(const struct growth *growth, const struct twig *twig, GArray *stack,
		      GArray *nodes)
{
	struct visit visit = { twig->frame, twig->depth - 1, twig->total };
	struct twig pruned = { FRAME_PRUNED, twig->depth + 1 };

	for (uint32_t i = twig->first; i < twig->first + twig->count; i++) {
		const struct twig *child = twig_at(growth, i);

		visit.self.samples -= child->total.samples;
		visit.self.period -= child->total.period;
		if (!child->shown)
			sum_add(&pruned.total, child->total.samples, child->total.period);
	}
	if (twig->depth)
		g_array_append_val(nodes, visit);
	if (pruned.total.samples)
		g_array_append_val(stack, pruned);
	for (uint32_t i = twig->first + twig->count; i > twig->first; i--) {
		if (twig_at(growth, i - 1)->shown)
			g_array_append_vals(stack, twig_at(growth, i - 1), 1);
	}
}

static GArray *list_twigs(const struct growth *growth)
{
	GArray *nodes = g_array_new(false, false, sizeof(struct visit));
	g_autoptr(GArray) stack = g_array_new(false, false, sizeof(struct twig));

	g_array_append_vals(stack, twig_at(growth, 0), 1);
	while (stack->len) {
		struct twig twig = g_array_index(stack, struct twig, stack->len - 1);

		list_twig(growth, &twig, g_array_set_size(stack, stack->len - 1), nodes);
	}
	return nodes;
}

struct error *tree_view_make(const struct outline *outline, const struct tree_view_options *options,
			     Budget *budget, GArray **nodes)
{
	g_autoptr(GArray) members = g_array_new(false, false, sizeof(struct member));
	g_autoptr(GArray) twigs = g_array_new(false, true, sizeof(struct twig));
	g_autoptr(GSequence) waiting = g_sequence_new(NULL);
	struct growth growth = { outline, options, members, twigs, waiting, options->max_nodes };

	TRY(budget_charge(budget, (int64_t)outline->nodes->len * SOURCE_NODE_MEMORY));
	g_array_set_size(twigs, 1);
	add_first_members(&growth);
	branch(&growth, 0, 0, members->len);
	while (!g_sequence_is_empty(waiting)) {
		GSequenceIter *heaviest = g_sequence_get_begin_iter(waiting);
		uint32_t twig = GPOINTER_TO_UINT(g_sequence_get(heaviest));

		TRY(budget_charge(budget, SHOWN_NODE_MEMORY));
		g_sequence_remove(heaviest);
		growth.room--;
		(options->inverted ? show_with_callers : show_with_callees)(&growth, twig);
	}
	*nodes = list_twigs(&growth);
	return NULL;
}
