#include "collector/query/exec/stack_aggregator.h"

#include "collector/query/exec/stack_index.h"
#include "collector/query/exec/wait_stacks.h"
#include "collector/segment/radix_sort.h"

#define NO_GROUP UINT32_MAX

enum {
	PREFETCH_DISTANCE = 8,
};

/* Consecutive sums of one group. */
struct slice {
	uint32_t group, first, count;
};

/*
 * Without a stack index, each group's stacks go into a trie. A node is a leaf's stack, or a
 * caller's stack on the way to it. Node 0 is above the roots.
 */
struct trie_node {
	struct sum self;
	uint32_t stack, frame;
	uint32_t parent, first_child, next_sibling;
	/* Once it is listed. A hidden frame has those of its caller. */
	uint32_t child_depth, tree_node;
	/* In a wait: the stack that gets self, and the tree node for that if this is the stack. */
	uint32_t own_stack, own_node;
};

struct stack_aggregator {
	struct tree_consumer consumer;
	Budget *budget;
	size_t max_bytes, charged;
	const struct dictionary *dictionary;
	FrameNames *names;

	GArray *sums, *slices;
	GArray *merged_sums, *merged_slices; /* while merge_sums() runs */
	bool merging_is_futile; /* few sums of this dictionary have the same group and stack */
	/* 0 for none. While a group's leaves are summed, it holds their numbers + 1 instead. */
	uint32_t *node_of_stack;
	GArray *leaves, *trie, *nodes;
	LocationSums locations;

	/*
	 * While one group's sums keep coming, as a host's days do, they go through incoming into
	 * the leaves. That keeps them in the CPU's cache, and out of the buffer until they are
	 * merged.
	 */
	uint32_t latest_group;
	GArray *incoming;

	/* A sample of the CPU may have the same stack as a wait, so waits are summed apart. */
	StackAggregator *waits;
	GArray *owners; /* for each of nodes; NULL unless this is the aggregator of waits */
};

StackAggregator *stack_aggregator_new(const struct tree_consumer *consumer, Budget *budget,
				      size_t max_bytes)
{
	StackAggregator *aggregator = g_new0(StackAggregator, 1);

	aggregator->consumer = *consumer;
	aggregator->budget = budget;
	aggregator->max_bytes = max_bytes;
	aggregator->sums = g_array_new(false, false, sizeof(struct stack_sum));
	aggregator->slices = g_array_new(false, false, sizeof(struct slice));
	aggregator->latest_group = NO_GROUP;
	aggregator->incoming = g_array_new(false, false, sizeof(struct stack_sum));
	aggregator->leaves = g_array_new(false, false, sizeof(struct leaf));
	aggregator->trie = g_array_new(false, true, sizeof(struct trie_node));
	aggregator->nodes = g_array_new(false, false, sizeof(struct tree_node));
	return aggregator;
}

void stack_aggregator_free(StackAggregator *aggregator)
{
	if (!aggregator)
		return;
	budget_release(aggregator->budget, (int64_t)aggregator->charged);
	g_array_unref(aggregator->sums);
	g_array_unref(aggregator->slices);
	g_array_unref(aggregator->incoming);
	location_sums_clear(&aggregator->locations);
	g_array_unref(aggregator->leaves);
	g_array_unref(aggregator->trie);
	g_array_unref(aggregator->nodes);
	g_clear_pointer(&aggregator->owners, g_array_unref);
	stack_aggregator_free(aggregator->waits);
	g_free(aggregator->node_of_stack);
	g_free(aggregator);
}

void stack_aggregator_start(StackAggregator *aggregator, const struct dictionary *dictionary,
			    FrameNames *names)
{
	aggregator->dictionary = dictionary;
	aggregator->names = names;
	aggregator->merging_is_futile = false;
	g_free(aggregator->node_of_stack);
	aggregator->node_of_stack = g_new0(uint32_t, interner_count(&dictionary->stacks));
	g_clear_pointer(&aggregator->waits, stack_aggregator_free);
}

StackAggregator *stack_aggregator_for_waits(StackAggregator *aggregator)
{
	if (aggregator->consumer.trims_waits && !aggregator->waits) {
		aggregator->waits = stack_aggregator_new(&aggregator->consumer, aggregator->budget,
							 aggregator->max_bytes / 2);
		aggregator->waits->owners = g_array_new(false, false, sizeof(uint32_t));
		stack_aggregator_start(aggregator->waits, aggregator->dictionary,
				       aggregator->names);
	}
	return aggregator->waits ?: aggregator;
}

bool stack_aggregator_wants(const StackAggregator *aggregator, uint32_t group)
{
	const struct tree_consumer *consumer = &aggregator->consumer;

	return !consumer->wants || consumer->wants(consumer->context, group);
}

static struct leaf *leaf_at(const StackAggregator *aggregator, uint32_t number)
{
	return &g_array_index(aggregator->leaves, struct leaf, number);
}

static void sum_leaves(StackAggregator *aggregator, const struct stack_sum *sums, uint32_t count)
{
	uint32_t *leaf_of_stack = aggregator->node_of_stack;
	uint32_t used = aggregator->leaves->len;
	struct leaf *leaves =
		&g_array_index(g_array_set_size(aggregator->leaves, used + count), struct leaf, 0);

	for (uint32_t i = 0; i < count; i++) {
		uint32_t number = leaf_of_stack[sums[i].stack];
		uint32_t is_new = !number;

		if (i + PREFETCH_DISTANCE < count)
			__builtin_prefetch(&leaf_of_stack[sums[i + PREFETCH_DISTANCE].stack]);
		/* Without a branch, which the processor would often guess wrong. */
		leaves[used] = (struct leaf){ .stack = sums[i].stack };
		used += is_new;
		leaf_of_stack[sums[i].stack] = number |= used & -is_new;
		sum_add(&leaves[number - 1].sum, sums[i].samples, sums[i].period);
	}
	g_array_set_size(aggregator->leaves, used);
}

static void end_leaves(StackAggregator *aggregator)
{
	for (uint32_t i = 0; i < aggregator->leaves->len; i++)
		aggregator->node_of_stack[leaf_at(aggregator, i)->stack] = 0;
}

static struct stack_sum *append_sums(GArray *sums, uint32_t count)
{
	uint32_t first = sums->len;

	return &g_array_index(g_array_set_size(sums, first + count), struct stack_sum, first);
}

/* Moves the leaves into a new slice. A leaf with more samples than a sum holds takes several. */
static void move_leaves(StackAggregator *aggregator, uint32_t group, GArray *sums, GArray *slices)
{
	struct slice slice = { group, sums->len };

	append_sums(sums, aggregator->leaves->len);
	for (uint32_t i = 0; i < aggregator->leaves->len; i++) {
		struct leaf leaf = *leaf_at(aggregator, i);

		for (; leaf.sum.samples > UINT32_MAX; leaf.sum.samples -= UINT32_MAX)
			*append_sums(sums, 1) = (struct stack_sum){ leaf.stack, UINT32_MAX };
		g_array_index(sums, struct stack_sum, slice.first + i) =
			(struct stack_sum){ leaf.stack, leaf.sum.samples, leaf.sum.period };
	}
	slice.count = sums->len - slice.first;
	g_array_append_val(slices, slice);
	g_array_set_size(aggregator->leaves, 0);
}

static void sum_incoming(StackAggregator *aggregator)
{
	GArray *incoming = aggregator->incoming;

	if (incoming->len && stack_aggregator_wants(aggregator, aggregator->latest_group))
		sum_leaves(aggregator, &g_array_index(incoming, struct stack_sum, 0),
			   incoming->len);
	g_array_set_size(incoming, 0);
}

/* Afterwards all sums are in the buffer. */
static void end_latest_group(StackAggregator *aggregator)
{
	sum_incoming(aggregator);
	end_leaves(aggregator);
	if (aggregator->leaves->len)
		move_leaves(aggregator, aggregator->latest_group, aggregator->sums,
			    aggregator->slices);
	aggregator->latest_group = NO_GROUP;
}

struct stack_sum *stack_aggregator_add(StackAggregator *aggregator, uint32_t group, size_t count)
{
	if (group == aggregator->latest_group) {
		sum_incoming(aggregator);
		return append_sums(aggregator->incoming, count);
	}
	if (aggregator->incoming->len || aggregator->leaves->len)
		end_latest_group(aggregator);
	aggregator->latest_group = group;
	if (!stack_aggregator_wants(aggregator, group))
		return append_sums(aggregator->incoming, count);
	g_array_append_vals(aggregator->slices,
			    &(struct slice){ group, aggregator->sums->len, count }, 1);
	return append_sums(aggregator->sums, count);
}

static struct trie_node *trie_at(const StackAggregator *aggregator, uint32_t number)
{
	return &g_array_index(aggregator->trie, struct trie_node, number);
}

/* Adds trie nodes from stack up to the first caller that has one. */
static uint32_t add_path(StackAggregator *aggregator, uint32_t stack)
{
	uint32_t leaf = aggregator->trie->len;
	uint32_t child = 0;

	do {
		struct trie_node node = {
			.stack = stack,
			.frame = dictionary_stack(aggregator->dictionary, stack)->frame,
			.parent = aggregator->trie->len + 1,
			.first_child = child
		};

		child = aggregator->node_of_stack[stack] = aggregator->trie->len;
		g_array_append_val(aggregator->trie, node);
		stack = stack_caller(aggregator->dictionary, stack);
	} while (stack != EMPTY_STACK && !aggregator->node_of_stack[stack]);

	uint32_t parent = stack == EMPTY_STACK ? 0 : aggregator->node_of_stack[stack];
	trie_at(aggregator, child)->parent = parent;
	trie_at(aggregator, child)->next_sibling = trie_at(aggregator, parent)->first_child;
	trie_at(aggregator, parent)->first_child = child;
	return leaf;
}

static size_t buffered_bytes(const StackAggregator *aggregator)
{
	return (aggregator->sums->len + aggregator->incoming->len) * sizeof(struct stack_sum) +
	       aggregator->slices->len * (sizeof(struct slice) + 2 * sizeof(struct sort_entry)) +
	       aggregator->leaves->len * sizeof(struct leaf);
}

/* scratch is what the next step takes besides. */
static struct error *charge(StackAggregator *aggregator, size_t scratch)
{
	size_t size = buffered_bytes(aggregator) + scratch +
		      interner_count(&aggregator->dictionary->stacks) * sizeof(uint32_t) +
		      location_sums_memory(&aggregator->locations) +
		      aggregator->trie->len * sizeof(struct trie_node) +
		      MAX(aggregator->trie->len, aggregator->nodes->len) * sizeof(struct tree_node);

	/* The arrays keep their largest size. */
	return budget_track(aggregator->budget, &aggregator->charged,
			    MAX(size, aggregator->charged));
}

/* Symbolizes and empties the trie. Each inlined function becomes a tree node of its own. */
static struct error *list_nodes(StackAggregator *aggregator, bool hiding)
{
	GArray *nodes = g_array_set_size(aggregator->nodes, aggregator->trie->len - 1);
	struct location_chain chain;
	uint32_t listed = 0;

	for (uint32_t number = trie_at(aggregator, 0)->first_child; number;) {
		struct trie_node *node = trie_at(aggregator, number);

		TRY((aggregator->owners ? frame_names_lookup_in_wait : frame_names_lookup)(
			aggregator->names, node->frame, hiding, &chain));
		if (chain.count > 1) {
			g_array_set_size(nodes, nodes->len + chain.count - 1);
			TRY(charge(aggregator, 0));
		}
		node->child_depth = trie_at(aggregator, node->parent)->child_depth;
		for (unsigned i = 0; i < chain.count; i++)
			g_array_index(nodes, struct tree_node, listed++) =
				(struct tree_node){ chain.locations[i], node->child_depth++ };
		node->tree_node =
			chain.count ? listed - 1 : trie_at(aggregator, node->parent)->tree_node;
		node->own_node = chain.count ? listed - chain.count + chain.own
					     : trie_at(aggregator, node->parent)->own_node;
		if (node->self.samples)
			sum_add(&g_array_index(nodes, struct tree_node, node->tree_node).self,
				node->self.samples, node->self.period);
		aggregator->node_of_stack[node->stack] = 0;
		if (node->first_child) {
			number = node->first_child;
			continue;
		}
		while (!node->next_sibling && node->parent)
			node = trie_at(aggregator, node->parent);
		number = node->next_sibling;
	}
	g_array_set_size(nodes, listed);
	return NULL;
}

static void list_owners(StackAggregator *aggregator)
{
	GArray *owners = g_array_set_size(aggregator->owners, aggregator->nodes->len);

	for (uint32_t number = 1; number < aggregator->trie->len; number++) {
		const struct trie_node *leaf = trie_at(aggregator, number);
		const struct trie_node *owner = leaf;

		if (!leaf->self.samples)
			continue;
		while (owner->stack != leaf->own_stack)
			owner = trie_at(aggregator, owner->parent);
		/* It and all its callers may be hidden. */
		g_array_index(owners, uint32_t, leaf->tree_node) =
			owner->child_depth ? owner->own_node : leaf->tree_node;
	}
}

static struct error *deliver_waits(StackAggregator *aggregator, uint32_t group)
{
	const struct tree_consumer *consumer = &aggregator->consumer;
	const struct tree_node *nodes = &g_array_index(aggregator->nodes, struct tree_node, 0);
	size_t count = aggregator->nodes->len;

	list_owners(aggregator);

	const uint32_t *owners = &g_array_index(aggregator->owners, uint32_t, 0);
	if (consumer->take)
		return consumer->take_waits(consumer->context, group, nodes, owners, count);
	location_sums_add_tree(&aggregator->locations, consumer->total_kind, nodes, count);
	for (size_t i = 0; i < count; i++) {
		if (nodes[i].self.samples)
			sum_move(&location_sums_find(&aggregator->locations, nodes[i].location)
					  ->self,
				 &location_sums_find(&aggregator->locations,
						     nodes[owners[i]].location)
					  ->self,
				 nodes[i].self);
	}
	return NULL;
}

/* A group that is on its way to the consumer. */
struct delivery {
	StackAggregator *aggregator;
	uint32_t group;
};

static struct error *deliver_tree(void *context, const struct tree_node *nodes, size_t count)
{
	const struct delivery *delivery = context;
	const struct tree_consumer *consumer = &delivery->aggregator->consumer;

	if (consumer->take)
		return consumer->take(consumer->context, delivery->group, nodes, count);
	location_sums_add_tree(&delivery->aggregator->locations, consumer->total_kind, nodes,
			       count);
	return NULL;
}

static struct error *add_leaf(StackAggregator *aggregator, const struct leaf *leaf)
{
	struct wait_meaning wait = { .shown_stack = leaf->stack };

	if (aggregator->owners)
		TRY(wait_stack_read(aggregator->names, leaf->stack, WAIT_UNSTATED, &wait));

	uint32_t number = aggregator->node_of_stack[wait.shown_stack]
				  ?: add_path(aggregator, wait.shown_stack);
	sum_add(&trie_at(aggregator, number)->self, leaf->sum.samples, leaf->sum.period);
	trie_at(aggregator, number)->own_stack = wait.own_stack;
	return NULL;
}

/* Takes those of the leaves that hide their interpreter's frames, or else the others. */
static struct error *emit_some_trees(StackAggregator *aggregator, uint32_t group, bool hiding)
{
	uint32_t count = aggregator->leaves->len;

	for (uint32_t i = 0; i < count;) {
		g_array_set_size(g_array_set_size(aggregator->trie, 0), 1);
		for (; i < count && aggregator->trie->len < TREE_PART_NODES; i++) {
			const struct leaf *leaf = leaf_at(aggregator, i);
			if (frame_names_hide_interpreter(aggregator->names, leaf->stack) == hiding)
				TRY(add_leaf(aggregator, leaf));
		}
		if (aggregator->trie->len == 1)
			break;
		TRY(charge(aggregator, 0));
		TRY(list_nodes(aggregator, hiding));
		TRY(aggregator->owners
			    ? deliver_waits(aggregator, group)
			    : deliver_tree(&(struct delivery){ aggregator, group },
					   &g_array_index(aggregator->nodes, struct tree_node, 0),
					   aggregator->nodes->len));
	}
	return NULL;
}

static struct error *walk_leaves(StackAggregator *aggregator, uint32_t group)
{
	const struct tree_consumer *consumer = &aggregator->consumer;
	uint32_t count = aggregator->leaves->len;
	StackIndex *index = NULL;

	if (!aggregator->owners)
		TRY(frame_names_index(aggregator->names, count, &index));
	if (!index) {
		/* Stacks of both kinds have callers in common, so they cannot share a trie. */
		TRY(emit_some_trees(aggregator, group, false));
		return emit_some_trees(aggregator, group, true);
	}
	TRY(charge(aggregator, 2 * sizeof(struct sort_entry) * count));
	if (consumer->take)
		return stack_index_list(index, leaf_at(aggregator, 0), count, deliver_tree,
					&(struct delivery){ aggregator, group });
	return stack_index_sum(index, consumer->total_kind, leaf_at(aggregator, 0), count,
			       &aggregator->locations);
}

static struct error *emit_group(StackAggregator *aggregator, uint32_t group)
{
	const struct tree_consumer *consumer = &aggregator->consumer;

	location_sums_reset(&aggregator->locations);
	TRY(walk_leaves(aggregator, group));
	if (consumer->take_sums)
		TRY(consumer->take_sums(consumer->context, group, &aggregator->locations));
	return charge(aggregator, 0);
}

/* Hands each wanted group's sums to take, as leaves. */
static struct error *each_group(StackAggregator *aggregator,
				struct error *(*take)(StackAggregator *, uint32_t group))
{
	uint32_t count = aggregator->slices->len;
	g_autofree struct sort_entry *order = g_new(struct sort_entry, count);

	for (uint32_t i = 0; i < count; i++)
		order[i] = (struct sort_entry){
			g_array_index(aggregator->slices, struct slice, i).group, i
		};
	radix_sort(order, count);

	for (uint32_t i = 0; i < count;) {
		uint32_t group = order[i].key;

		if (!stack_aggregator_wants(aggregator, group)) {
			i++;
			continue;
		}
		for (; i < count && order[i].key == group; i++) {
			const struct slice *slice =
				&g_array_index(aggregator->slices, struct slice, order[i].item);

			sum_leaves(aggregator,
				   &g_array_index(aggregator->sums, struct stack_sum, slice->first),
				   slice->count);
		}
		end_leaves(aggregator);

		struct error *err = aggregator->leaves->len ? take(aggregator, group) : NULL;
		g_array_set_size(aggregator->leaves, 0);
		TRY(err);
	}
	return NULL;
}

struct error *stack_aggregator_flush(StackAggregator *aggregator)
{
	end_latest_group(aggregator);
	TRY(each_group(aggregator, emit_group));
	g_array_set_size(aggregator->sums, 0);
	g_array_set_size(aggregator->slices, 0);
	return aggregator->waits ? stack_aggregator_flush(aggregator->waits) : NULL;
}

static struct error *merge_leaves(StackAggregator *aggregator, uint32_t group)
{
	move_leaves(aggregator, group, aggregator->merged_sums, aggregator->merged_slices);
	return NULL;
}

/* Leaves one sum for each group and stack, which costs far less than walking the stacks. */
static struct error *merge_sums(StackAggregator *aggregator)
{
	g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct stack_sum));
	g_autoptr(GArray) slices = g_array_new(false, false, sizeof(struct slice));

	end_latest_group(aggregator);
	aggregator->merged_sums = sums;
	aggregator->merged_slices = slices;
	TRY(charge(aggregator, 0));
	TRY(each_group(aggregator, merge_leaves));
	g_array_append_vals(g_array_set_size(aggregator->sums, 0), sums->data, sums->len);
	g_array_append_vals(g_array_set_size(aggregator->slices, 0), slices->data, slices->len);
	return NULL;
}

struct error *stack_aggregator_flush_if_full(StackAggregator *aggregator)
{
	if (aggregator->waits)
		TRY(stack_aggregator_flush_if_full(aggregator->waits));
	if (buffered_bytes(aggregator) < aggregator->max_bytes)
		return NULL;
	/* Merging holds the sums twice for a moment. */
	if (aggregator->merging_is_futile ||
	    aggregator->budget->used + (int64_t)buffered_bytes(aggregator) >
		    aggregator->budget->limit / 4 * 3)
		return stack_aggregator_flush(aggregator);
	TRY(merge_sums(aggregator));
	aggregator->merging_is_futile = buffered_bytes(aggregator) > aggregator->max_bytes / 4 * 3;
	return aggregator->merging_is_futile ? stack_aggregator_flush(aggregator) : NULL;
}
