#include "collector/export/perf_data/wide_parts.h"

#include "shared/heap.h"

enum {
	/* A cut through a chunk has it rebuilt twice, so chunks that overlap share a part. */
	OVERLAPPING_CHUNKS = 8
};

/* Indices into the order of chunks: the part's own, and before them those that it carries on. */
struct part {
	uint32_t carried, own, past;
};

struct wide_parts {
	const Prescan *prescan;
	GArray *order; /* the chunks' numbers, by pid space and then by start */
	GArray *parts;
};

static const uint32_t *order_at(const WideParts *parts, uint32_t index)
{
	return &g_array_index(parts->order, uint32_t, index);
}

static const struct prescan_chunk *chunk_at(const WideParts *parts, uint32_t index)
{
	return prescan_chunk_at(parts->prescan, *order_at(parts, index));
}

static const struct part *part_at(const WideParts *parts, uint32_t number)
{
	return &g_array_index(parts->parts, struct part, number);
}

static int compare_spaces(const void *left, const void *right, void *prescan)
{
	uint32_t a = prescan_stream_of(prescan, *(const uint32_t *)left)->pid_space;
	uint32_t b = prescan_stream_of(prescan, *(const uint32_t *)right)->pid_space;

	return (a > b) - (a < b);
}

/* Whether the chunk at this index is of the same pid space as the one before it. */
static bool continues_space(const WideParts *parts, uint32_t index)
{
	return index > 0 && index < parts->order->len &&
	       compare_spaces(order_at(parts, index - 1), order_at(parts, index),
			      (void *)parts->prescan) == 0;
}

static struct part cut_next(const WideParts *parts, struct part last)
{
	struct part part = { continues_space(parts, last.past) ? last.carried : last.past,
			     last.past, last.past + 1 };
	int64_t end_ns = chunk_at(parts, part.own)->end_ns;

	while (part.carried < part.own &&
	       chunk_at(parts, part.carried)->end_ns <= chunk_at(parts, part.own)->start_ns)
		part.carried++;
	for (uint32_t i = part.carried; i < part.own; i++)
		end_ns = MAX(end_ns, chunk_at(parts, i)->end_ns);
	while (continues_space(parts, part.past) && chunk_at(parts, part.past)->start_ns < end_ns &&
	       part.past - part.own < OVERLAPPING_CHUNKS) {
		end_ns = MAX(end_ns, chunk_at(parts, part.past)->end_ns);
		part.past++;
	}
	return part;
}

static int compare_starts(const void *left, const void *right, void *parts)
{
	int64_t a = chunk_at(parts, ((const struct part *)left)->own)->start_ns;
	int64_t b = chunk_at(parts, ((const struct part *)right)->own)->start_ns;

	return (a > b) - (a < b);
}

/* GLib's sort is stable, which both sorts rely on. */
WideParts *wide_parts_new(const Prescan *prescan)
{
	WideParts *parts = g_new(WideParts, 1);

	parts->prescan = prescan;
	parts->order = prescan_chunks_by_start(prescan);
	parts->parts = g_array_new(false, false, sizeof(struct part));
	g_array_sort_with_data(parts->order, compare_spaces, (void *)prescan);
	for (struct part part = { 0 }; part.past < parts->order->len;) {
		part = cut_next(parts, part);
		g_array_append_val(parts->parts, part);
	}
	g_array_sort_with_data(parts->parts, compare_starts, parts);
	return parts;
}

void wide_parts_free(WideParts *parts)
{
	if (!parts)
		return;
	g_array_unref(parts->order);
	g_array_unref(parts->parts);
	g_free(parts);
}

uint32_t wide_parts_count(const WideParts *parts)
{
	return parts->parts->len;
}

struct merge_part wide_parts_at(const WideParts *parts, uint32_t number)
{
	const struct part *part = part_at(parts, number);

	return (struct merge_part){
		.chunks = order_at(parts, part->carried),
		.count = part->past - part->carried,
		.carried = part->own - part->carried,
		.from_ns = chunk_at(parts, part->own)->start_ns,
		.until_ns = continues_space(parts, part->past)
				    ? chunk_at(parts, part->past)->start_ns
				    : INT64_MAX,
	};
}

uint32_t wide_parts_width(const WideParts *parts)
{
	g_auto(Heap) ends = { 0 };
	size_t width = 1;

	for (uint32_t number = 0; number < parts->parts->len; number++) {
		const struct merge_part part = wide_parts_at(parts, number);
		int64_t end_ns = INT64_MIN;

		for (unsigned i = 0; i < part.count; i++)
			end_ns = MAX(end_ns,
				     prescan_chunk_at(parts->prescan, part.chunks[i])->end_ns);
		while (ends.count && heap_top(&ends).key <= heap_signed_key(part.from_ns))
			heap_pop(&ends);
		heap_push(&ends, (struct heap_entry){
					 .key = heap_signed_key(MIN(end_ns, part.until_ns)) });
		width = MAX(width, ends.count);
	}
	return width;
}

static int compare_objects(const void *left, const void *right, void *context)
{
	const WideParts *parts = context;
	const Replay *replay = parts->prescan->replay;
	uint32_t a = part_at(parts, *(const uint32_t *)left)->own;
	uint32_t b = part_at(parts, *(const uint32_t *)right)->own;

	return strcmp(replay_object_name(replay, chunk_at(parts, a)->position),
		      replay_object_name(replay, chunk_at(parts, b)->position))
		       ?: (a > b) - (a < b);
}

GArray *wide_parts_by_object(const WideParts *parts, uint32_t first, uint32_t past)
{
	GArray *numbers = g_array_sized_new(false, false, sizeof(uint32_t), past - first);

	for (uint32_t number = first; number < past; number++)
		g_array_append_val(numbers, number);
	g_array_sort_with_data(numbers, compare_objects, (void *)parts);
	return numbers;
}

size_t wide_parts_memory(const WideParts *parts)
{
	return parts->order->len * sizeof(uint32_t) + parts->parts->len * sizeof(struct part);
}
