#include "collector/query/folder.h"

#include "collector/segment/sort.h"

enum {
	PREFETCH_DISTANCE = 8,
	/* A larger tree goes to the consumer in parts, each with the callers that it needs. */
	BRANCHES_MAX = 1 << 14,
};

/* Sums of one group that lie together. */
struct slice {
	uint32_t group, first, count;
};

/* A stack that the group being folded has samples of. */
struct leaf {
	struct sum sum;
	uint32_t stack;
};

/* A leaf's stack, or one that leads to it. Branch 0 is above the roots. */
struct branch {
	struct sum self;
	uint32_t stack, frame;
	uint32_t parent, first_child, next_sibling;
	uint32_t child_depth; /* once it is listed */
};

struct folder {
	struct tree_consumer consumer;
	Budget *budget;
	size_t max_bytes, charged;
	const struct dictionary *dictionary;
	FrameNames *names;

	GArray *sums, *slices;
	GArray *merged_sums, *merged_slices; /* while merge_sums() runs */
	bool merging_is_vain; /* with this dictionary, since few sums have the same group and stack
			       */
	/* 0 for none. While a group's leaves are gathered, it holds their numbers + 1 instead. */
	uint32_t *branch_of_stack;
	GArray *leaves, *branches, *visits;
};

Folder *folder_new(const struct tree_consumer *consumer, Budget *budget, size_t max_bytes)
{
	Folder *folder = g_new0(Folder, 1);

	folder->consumer = *consumer;
	folder->budget = budget;
	folder->max_bytes = max_bytes;
	folder->sums = g_array_new(false, false, sizeof(struct stack_sum));
	folder->slices = g_array_new(false, false, sizeof(struct slice));
	folder->leaves = g_array_new(false, false, sizeof(struct leaf));
	folder->branches = g_array_new(false, true, sizeof(struct branch));
	folder->visits = g_array_new(false, false, sizeof(struct visit));
	return folder;
}

void folder_free(Folder *folder)
{
	if (!folder)
		return;
	budget_release(folder->budget, (int64_t)folder->charged);
	g_array_unref(folder->sums);
	g_array_unref(folder->slices);
	g_array_unref(folder->leaves);
	g_array_unref(folder->branches);
	g_array_unref(folder->visits);
	g_free(folder->branch_of_stack);
	g_free(folder);
}

void folder_start(Folder *folder, const struct dictionary *dictionary, FrameNames *names)
{
	folder->dictionary = dictionary;
	folder->names = names;
	folder->merging_is_vain = false;
	g_free(folder->branch_of_stack);
	folder->branch_of_stack = g_new0(uint32_t, interner_count(&dictionary->stacks));
}

struct stack_sum *folder_add(Folder *folder, uint32_t group, size_t count)
{
	uint32_t first = folder->sums->len;
	struct slice *last = folder->slices->len ? &g_array_index(folder->slices, struct slice,
								  folder->slices->len - 1)
						 : NULL;

	if (last && last->group == group)
		last->count += count;
	else
		g_array_append_vals(folder->slices, &(struct slice){ group, first, count }, 1);
	return &g_array_index(g_array_set_size(folder->sums, first + count), struct stack_sum,
			      first);
}

static struct branch *branch_at(const Folder *folder, uint32_t number)
{
	return &g_array_index(folder->branches, struct branch, number);
}

/* Makes branches from stack up to the first caller that has one. */
static uint32_t grow(Folder *folder, uint32_t stack)
{
	uint32_t leaf = folder->branches->len;
	uint32_t child = 0;

	do {
		struct branch branch = { .stack = stack,
					 .frame =
						 dictionary_stack(folder->dictionary, stack)->frame,
					 .parent = folder->branches->len + 1,
					 .first_child = child };

		child = folder->branch_of_stack[stack] = folder->branches->len;
		g_array_append_val(folder->branches, branch);
		stack = stack_caller(folder->dictionary, stack);
	} while (stack != EMPTY_STACK && !folder->branch_of_stack[stack]);

	uint32_t parent = stack == EMPTY_STACK ? 0 : folder->branch_of_stack[stack];
	branch_at(folder, child)->parent = parent;
	branch_at(folder, child)->next_sibling = branch_at(folder, parent)->first_child;
	branch_at(folder, parent)->first_child = child;
	return leaf;
}

static struct leaf *leaf_at(const Folder *folder, uint32_t number)
{
	return &g_array_index(folder->leaves, struct leaf, number);
}

static void gather_leaves(Folder *folder, const struct slice *slice)
{
	const struct stack_sum *sums = &g_array_index(folder->sums, struct stack_sum, slice->first);
	uint32_t *leaf_of_stack = folder->branch_of_stack;
	uint32_t count = folder->leaves->len;

	g_array_set_size(folder->leaves, count + slice->count);
	for (uint32_t i = 0; i < slice->count; i++) {
		uint32_t *number = &leaf_of_stack[sums[i].stack];

		if (i + PREFETCH_DISTANCE < slice->count)
			__builtin_prefetch(&leaf_of_stack[sums[i + PREFETCH_DISTANCE].stack]);
		if (!*number) {
			*leaf_at(folder, count) = (struct leaf){ .stack = sums[i].stack };
			*number = ++count;
		}
		sum_add(&leaf_at(folder, *number - 1)->sum, sums[i].samples, sums[i].period);
	}
	g_array_set_size(folder->leaves, count);
}

static size_t gathered_bytes(const Folder *folder)
{
	return folder->sums->len * sizeof(struct stack_sum) +
	       folder->slices->len * (sizeof(struct slice) + 2 * sizeof(struct keyed));
}

static struct error *charge(Folder *folder)
{
	size_t size = gathered_bytes(folder) +
		      interner_count(&folder->dictionary->stacks) * sizeof(uint32_t) +
		      folder->leaves->len * sizeof(struct leaf) +
		      folder->branches->len * sizeof(struct branch) +
		      MAX(folder->branches->len, folder->visits->len) * sizeof(struct visit);

	/* The arrays keep their largest size. */
	return budget_track(folder->budget, &folder->charged, MAX(size, folder->charged));
}

/* Lists and forgets the branches. Each is one visit, and one more for each inlined function. */
static struct error *list_visits(Folder *folder)
{
	GArray *visits = g_array_set_size(folder->visits, folder->branches->len - 1);
	struct place_chain chain;
	uint32_t listed = 0;

	for (uint32_t number = branch_at(folder, 0)->first_child; number;) {
		struct branch *branch = branch_at(folder, number);

		TRY(frame_names_chain(folder->names, branch->frame, &chain));
		if (chain.count > 1) {
			g_array_set_size(visits, visits->len + chain.count - 1);
			TRY(charge(folder));
		}
		branch->child_depth = branch_at(folder, branch->parent)->child_depth;
		for (unsigned i = 0; i < chain.count; i++)
			g_array_index(visits, struct visit, listed++) =
				(struct visit){ chain.places[i], branch->child_depth++ };
		g_array_index(visits, struct visit, listed - 1).self = branch->self;
		folder->branch_of_stack[branch->stack] = 0;
		if (branch->first_child) {
			number = branch->first_child;
			continue;
		}
		while (!branch->next_sibling && branch->parent)
			branch = branch_at(folder, branch->parent);
		number = branch->next_sibling;
	}
	return NULL;
}

static struct error *fold_leaves(Folder *folder, uint32_t group)
{
	uint32_t count = folder->leaves->len;

	for (uint32_t i = 0; i < count;) {
		g_array_set_size(g_array_set_size(folder->branches, 0), 1);
		for (; i < count && folder->branches->len < BRANCHES_MAX; i++) {
			const struct leaf *leaf = leaf_at(folder, i);
			uint32_t number =
				folder->branch_of_stack[leaf->stack] ?: grow(folder, leaf->stack);

			branch_at(folder, number)->self = leaf->sum;
		}
		TRY(charge(folder));
		TRY(list_visits(folder));
		TRY(folder->consumer.take(folder->consumer.context, group,
					  (const struct visit *)(void *)folder->visits->data,
					  folder->visits->len));
	}
	return NULL;
}

/* Hands each wanted group's sums to take, as leaves. */
static struct error *each_group(Folder *folder, struct error *(*take)(Folder *, uint32_t group))
{
	const struct tree_consumer *consumer = &folder->consumer;
	uint32_t count = folder->slices->len;
	g_autofree struct keyed *order = g_new(struct keyed, count);

	for (uint32_t i = 0; i < count; i++)
		order[i] =
			(struct keyed){ g_array_index(folder->slices, struct slice, i).group, i };
	sort_keyed(order, count);

	for (uint32_t i = 0; i < count;) {
		uint32_t group = order[i].key;

		if (consumer->wants && !consumer->wants(consumer->context, group)) {
			i++;
			continue;
		}
		g_array_set_size(folder->leaves, 0);
		for (; i < count && order[i].key == group; i++)
			gather_leaves(folder,
				      &g_array_index(folder->slices, struct slice, order[i].item));
		for (uint32_t leaf = 0; leaf < folder->leaves->len; leaf++)
			folder->branch_of_stack[leaf_at(folder, leaf)->stack] = 0;
		TRY(take(folder, group));
	}
	return NULL;
}

struct error *folder_finish(Folder *folder)
{
	TRY(each_group(folder, fold_leaves));
	g_array_set_size(folder->sums, 0);
	g_array_set_size(folder->slices, 0);
	return NULL;
}

static struct error *merge_leaves(Folder *folder, uint32_t group)
{
	struct slice slice = { group, folder->merged_sums->len };

	for (uint32_t i = 0; i < folder->leaves->len; i++) {
		struct leaf leaf = *leaf_at(folder, i);

		do {
			struct stack_sum sum = { leaf.stack, MIN(leaf.sum.samples, UINT32_MAX),
						 leaf.sum.period };

			g_array_append_val(folder->merged_sums, sum);
			leaf.sum = (struct sum){ leaf.sum.samples - sum.samples, 0 };
		} while (leaf.sum.samples);
	}
	slice.count = folder->merged_sums->len - slice.first;
	g_array_append_val(folder->merged_slices, slice);
	return NULL;
}

/* Leaves one sum for each group and stack, which costs far less than walking the stacks. */
static struct error *merge_sums(Folder *folder)
{
	g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct stack_sum));
	g_autoptr(GArray) slices = g_array_new(false, false, sizeof(struct slice));

	folder->merged_sums = sums;
	folder->merged_slices = slices;
	TRY(charge(folder));
	TRY(each_group(folder, merge_leaves));
	g_array_append_vals(g_array_set_size(folder->sums, 0), sums->data, sums->len);
	g_array_append_vals(g_array_set_size(folder->slices, 0), slices->data, slices->len);
	return NULL;
}

struct error *folder_fold_if_full(Folder *folder)
{
	if (gathered_bytes(folder) < folder->max_bytes)
		return NULL;
	/* Merging holds the sums twice for a moment. */
	if (folder->merging_is_vain ||
	    folder->budget->used + (int64_t)gathered_bytes(folder) > folder->budget->limit / 4 * 3)
		return folder_finish(folder);
	TRY(merge_sums(folder));
	folder->merging_is_vain = gathered_bytes(folder) > folder->max_bytes / 4 * 3;
	return folder->merging_is_vain ? folder_finish(folder) : NULL;
}
