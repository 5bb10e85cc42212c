#include "collector/query/results/unnamed_frames.h"

enum {
	COUNT_MEMORY = 64
};

struct builder {
	GMutex mutex;
	struct interner keys;
	GArray *counts;
	Budget *budget;
};

static void count_add(struct interner *keys, GArray *counts, struct frame_count count)
{
	uint32_t index = interner_add(keys, &count.key);

	if (index == counts->len)
		g_array_append_val(counts, count);
	else
		g_array_index(counts, struct frame_count, index).frames += count.frames;
}

/* In reverse preorder, a node comes after its whole subtree. */
static void count_tree(uint32_t host, const struct tree_node *nodes, size_t count, GArray *counts)
{
	g_auto(Interner) keys = interner_new(sizeof(struct frame_count_key));
	g_autoptr(GArray) by_depth = g_array_new(false, true, sizeof(uint64_t));

	for (const struct tree_node *node = nodes + count; node-- > nodes;) {
		if (by_depth->len < node->depth + 2)
			g_array_set_size(by_depth, node->depth + 2);

		uint64_t *level = &g_array_index(by_depth, uint64_t, node->depth);
		uint64_t samples = node->self.samples + level[1];
		level[0] += samples;
		level[1] = 0;
		count_add(&keys, counts, (struct frame_count){ { host, node->location }, samples });
	}
}

static struct error *take_tree(void *context, uint32_t host, const struct tree_node *nodes,
			       size_t count)
{
	struct builder *builder = context;
	g_autoptr(GArray) counts = g_array_new(false, false, sizeof(struct frame_count));

	count_tree(host, nodes, count, counts);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&builder->mutex);
	unsigned known = builder->counts->len;
	for (unsigned i = 0; i < counts->len; i++)
		count_add(&builder->keys, builder->counts,
			  g_array_index(counts, struct frame_count, i));
	return budget_charge(builder->budget,
			     (int64_t)(builder->counts->len - known) * COUNT_MEMORY);
}

/* By host, and then the most frames first. */
static int compare_counts(const void *first, const void *second, void *context)
{
	const struct query *query = context;
	const struct frame_count *a = first;
	const struct frame_count *b = second;

	if (a->key.host != b->key.host)
		return strcmp(group_value(query->groups, a->key.host, 0),
			      group_value(query->groups, b->key.host, 0));
	if (a->frames != b->frames)
		return a->frames > b->frames ? -1 : 1;
	return location_compare(location_at(query->symbolizer, a->key.location),
				location_at(query->symbolizer, b->key.location));
}

struct error *unnamed_frames_count(struct query *query, GArray **out)
{
	static const char *const keys[] = { "host", NULL };
	g_autoptr(GArray) counts = g_array_new(false, false, sizeof(struct frame_count));
	struct builder builder = { .keys = interner_new(sizeof(struct frame_count_key)),
				   .counts = counts,
				   .budget = query->plan->budget };
	struct tree_consumer consumer = { take_tree, &builder };

	g_mutex_init(&builder.mutex);

	struct error *err =
		query_sum(query, &(struct query_options){ .all_events = true,
							  .keys = keys,
							  .location_detail = LOCATION_UNNAMED_CAUSE,
							  .consumer = &consumer });
	g_mutex_clear(&builder.mutex);
	interner_clear(&builder.keys);
	if (err && err->code == ERROR_LIMIT)
		return error_wrap(err, "counting frames without a name, which names=0 leaves out");
	TRY(err);
	g_array_sort_with_data(counts, compare_counts, query);
	*out = g_steal_pointer(&counts);
	return NULL;
}
