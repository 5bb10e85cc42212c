/* Adds the samples of a block to a timeline. A wait is spread over the buckets in which it lies. */
#include "collector/query/exec/scan_private.h"

/* The whole buckets within a wait, which all get the same. */
struct spread {
	uint32_t group; /* 0 unless the timeline tells groups apart */
	size_t first, past;
	uint64_t period;
};

static int64_t bucket_start(const struct buckets *buckets, size_t index)
{
	return (int64_t)((uint64_t)buckets->start_ns + index * (uint64_t)buckets->step_ns);
}

/* The sample counts in the last bucket, which also takes what rounding leaves. */
static void add_wait(struct worker *worker, const struct wait_extent *part, uint32_t group,
		     GArray *spreads)
{
	const struct buckets *buckets = worker->options.buckets;
	int64_t start_ns = MAX(part->start_ns, buckets->start_ns);
	int64_t last_ns = MAX(part->end_ns - 1, start_ns);
	size_t first = buckets_index(buckets, start_ns);
	size_t last = buckets_index(buckets, last_ns);
	uint64_t left = part->period;

	if (first < last) {
		uint64_t period = wait_period_before(part, bucket_start(buckets, first + 1));

		worker_add_point(worker, start_ns, group, (struct sum){ 0, period },
				 (struct sum){ 0 });
		left -= period;
	}
	if (first + 1 < last) {
		struct spread spread = { buckets->by_group ? group : 0, first + 1, last,
					 wait_period_before(part,
							    part->start_ns + buckets->step_ns) };

		g_array_append_val(spreads, spread);
		left -= spread.period * (spread.past - spread.first);
	}
	worker_add_point(worker, last_ns, group, (struct sum){ 1, left }, (struct sum){ 0 });
}

static int compare_spreads(const void *first, const void *second)
{
	const struct spread *a = first;
	const struct spread *b = second;

	return (a->group > b->group) - (a->group < b->group);
}

/* One sweep over the buckets, so that the time is not that of waits times buckets. */
static void add_spreads_of_group(struct worker *worker, const struct spread *spreads, size_t count)
{
	size_t first = SIZE_MAX;
	size_t past = 0;
	uint64_t period = 0;

	for (size_t i = 0; i < count; i++) {
		first = MIN(first, spreads[i].first);
		past = MAX(past, spreads[i].past);
	}

	g_autofree uint64_t *changes = g_new0(uint64_t, past - first + 1);
	for (size_t i = 0; i < count; i++) {
		changes[spreads[i].first - first] += spreads[i].period;
		changes[spreads[i].past - first] -= spreads[i].period;
	}
	for (size_t bucket = first; bucket < past; bucket++) {
		period += changes[bucket - first];
		worker_add_point(worker, bucket_start(worker->options.buckets, bucket),
				 spreads->group, (struct sum){ 0, period }, (struct sum){ 0 });
	}
}

static void add_spreads(struct worker *worker, GArray *spreads)
{
	const struct spread *all = (const struct spread *)(void *)spreads->data;

	g_array_sort(spreads, compare_spreads);
	for (unsigned first = 0, past = 1; first < spreads->len; first = past++) {
		while (past < spreads->len && all[past].group == all[first].group)
			past++;
		add_spreads_of_group(worker, &all[first], past - first);
	}
}

void worker_add_points(struct worker *worker, const struct block *block, const uint32_t *group_ids)
{
	const struct wait *waits = worker->input.waits;
	g_autoptr(GArray) spreads = g_array_new(false, false, sizeof(struct spread));

	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct time_map *map = &block_chunk_at(block, c)->map;
		bool ignores_times =
			worker_can_ignore_times(worker, map->fleet_start, map->fleet_end);

		for (uint32_t past = i + block_chunk_at(block, c)->samples; i < past; i++) {
			const struct block_sample *sample = &block_samples(block)[i];
			if (!group_is_selected(group_ids[i]))
				continue;
			if (waits && waits[i].place == WAIT_INSIDE) {
				struct wait_extent part = waits[i].part;

				part.period = sample->period;
				add_wait(worker, &part, group_ids[i], spreads);
				continue;
			}

			int64_t time = ignores_times ? map->fleet_start
						     : time_map_apply(map, sample->time);
			struct sum sum = { 1, sample->period };
			bool idling =
				worker->idle_classifier &&
				idle_classifier_is_idle(worker->idle_classifier, block, sample);
			worker_add_point(worker, time, group_ids[i], sum,
					 idling ? sum : (struct sum){ 0 });
		}
	}
	add_spreads(worker, spreads);
}
