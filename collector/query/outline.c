#include "collector/query/outline.h"

void outline_free(struct outline *outline)
{
	if (!outline)
		return;
	g_array_unref(outline->frames);
	g_array_unref(outline->nodes);
	g_free(outline);
}

static int compare_frames(const void *a, const void *b, void *context)
{
	const struct outline_frame *first = a;
	const struct outline_frame *second = b;

	return place_compare(place_at(context, first->place), place_at(context, second->place));
}

/* Gives each place's frame, which the caller frees. */
static uint32_t *list_frames(struct outline *outline, const struct call_tree *tree,
			     bool with_groups)
{
	Places *places = tree->query->places;
	uint32_t *frame_of = g_new0(uint32_t, places_count(places) + 1);
	g_autoptr(GArray) used = g_array_new(false, false, sizeof(struct outline_frame));

	for (uint32_t i = 0; i < tree->nodes->len; i++) {
		const struct visit *visit = &g_array_index(tree->nodes, struct visit, i);
		struct outline_frame frame = { .is_group = !visit->depth, .place = visit->place };

		if (frame.is_group && with_groups) {
			g_array_append_val(outline->frames, frame);
		} else if (!frame.is_group && !frame_of[frame.place]) {
			frame_of[frame.place] = true;
			g_array_append_val(used, frame);
		}
	}
	g_array_sort_with_data(used, compare_frames, places);
	for (uint32_t i = 0; i < used->len; i++)
		frame_of[g_array_index(used, struct outline_frame, i).place] =
			outline->frames->len + i;
	g_array_append_vals(outline->frames, used->data, used->len);
	return frame_of;
}

struct walk {
	struct outline *outline;
	uint32_t node, depth; /* the one that is open, and how many are */
	uint32_t *open;       /* for each frame, how often it is on the path */
};

static void leave_down_to(struct walk *walk, uint32_t depth)
{
	for (; walk->depth > depth; walk->depth--) {
		struct outline_node *node = outline_node(walk->outline, walk->node);
		struct outline_frame *frame = outline_frame(walk->outline, node->frame);

		node->end = walk->outline->nodes->len;
		sum_add(&frame->self, node->self.samples, node->self.period);
		if (--walk->open[node->frame] == 0)
			sum_add(&frame->total, node->total.samples, node->total.period);
		walk->node = node->parent;
		if (node->parent != OUTLINE_NONE)
			sum_add(&outline_node(walk->outline, node->parent)->total,
				node->total.samples, node->total.period);
	}
}

struct error *outline_make(const struct call_tree *tree, bool with_groups, struct outline **out)
{
	TRY(budget_charge(
		tree->query->plan->budget,
		(int64_t)(tree->nodes->len * sizeof(struct outline_node) +
			  places_count(tree->query->places) * sizeof(struct outline_frame) * 2)));

	struct outline *outline = g_new(struct outline, 1);
	outline->frames = g_array_new(false, false, sizeof(struct outline_frame));
	outline->nodes =
		g_array_sized_new(false, false, sizeof(struct outline_node), tree->nodes->len);

	g_autofree uint32_t *frame_of = list_frames(outline, tree, with_groups);
	g_autofree uint32_t *open = g_new0(uint32_t, outline->frames->len + 1);
	struct walk walk = { outline, OUTLINE_NONE, 0, open };
	uint32_t next_group = 0;

	for (uint32_t i = 0; i < tree->nodes->len; i++) {
		const struct visit *visit = &g_array_index(tree->nodes, struct visit, i);
		if (!visit->depth && !with_groups)
			continue;
		leave_down_to(&walk, visit->depth - !with_groups);

		struct outline_node node = {
			.frame = visit->depth ? frame_of[visit->place] : next_group++,
			.parent = walk.node,
			.self = visit->self,
			.total = visit->self,
		};
		open[node.frame]++;
		walk.node = outline->nodes->len;
		walk.depth++;
		g_array_append_val(outline->nodes, node);
	}
	leave_down_to(&walk, 0);
	*out = outline;
	return NULL;
}
