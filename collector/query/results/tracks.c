#include "collector/query/results/tracks.h"

#include <inttypes.h>

#define ADVICE "select fewer with from, to, host or match, or use export/perf.data"

enum {
	SAMPLE_MEMORY = 2 * sizeof(struct track_sample),
};

enum track_key {
	TRACK_KEY_HOST,
	TRACK_KEY_PID,
	TRACK_KEY_TID,
	TRACK_KEY_COMM,
};

struct builder {
	GMutex mutex;
	StackTable *stacks;
	GArray *samples;
	Budget *budget;
};

void tracks_free(struct tracks *tracks)
{
	if (!tracks)
		return;
	query_free(tracks->query);
	g_array_unref(tracks->tracks);
	g_array_unref(tracks->stacks);
	g_array_unref(tracks->samples);
	g_array_unref(tracks->waits);
	g_free(tracks);
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	struct builder *builder = context;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&builder->mutex);

	stack_table_enter(builder->stacks, set);
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);
		int64_t samples = builder->samples->len;

		for (uint32_t past = i + chunk->samples; i < past; i++) {
			const struct block_sample *from = &block_samples(block)[i];
			if (!group_is_selected(group_ids[i]))
				continue;

			struct track_sample sample = { time_map_apply(&chunk->map, from->time),
						       from->period, .group = group_ids[i] };
			TRY(stack_table_add(builder->stacks, from->stack, &sample.stack));
			g_array_append_val(builder->samples, sample);
		}
		TRY(budget_charge(builder->budget,
				  (builder->samples->len - samples) * SAMPLE_MEMORY));
	}
	return NULL;
}

static struct track track_of_group(const Groups *groups, uint32_t group)
{
	return (struct track){
		.host = group_value(groups, group, TRACK_KEY_HOST),
		.comm = group_value(groups, group, TRACK_KEY_COMM),
		.pid = (int32_t)g_ascii_strtoll(group_value(groups, group, TRACK_KEY_PID), NULL,
						10),
		.tid = (int32_t)g_ascii_strtoll(group_value(groups, group, TRACK_KEY_TID), NULL,
						10),
	};
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_threads(const struct track *a, const struct track *b)
{
	if (a->host != b->host)
		return strcmp(a->host, b->host);
	return COMPARE(a->pid, b->pid) ?: COMPARE(a->tid, b->tid);
}

/* The sort is stable, and one worker reads a chunk, so samples of one instant keep their order. */
static int compare_samples(const void *first, const void *second, void *of_group)
{
	const struct track_sample *a = first;
	const struct track_sample *b = second;
	const struct track *threads = of_group;

	return compare_threads(&threads[a->group], &threads[b->group])
		       ?: COMPARE(a->time_ns, b->time_ns);
}

static int compare_waits(const void *first, const void *second, void *of_group)
{
	const struct track_wait *a = first;
	const struct track_wait *b = second;
	const struct track *threads = of_group;

	return compare_threads(&threads[a->group], &threads[b->group])
		       ?: COMPARE(a->start_ns, b->start_ns) ?: COMPARE(a->end_ns, b->end_ns);
}

static int compare_tracks(const void *a, const void *b)
{
	return compare_threads(a, b);
}

static struct error *list_tracks(struct tracks *tracks, struct track *of_group)
{
	struct track *track = NULL;

	g_array_sort_with_data(tracks->samples, compare_samples, of_group);
	for (unsigned i = 0; i < tracks->samples->len; i++) {
		const struct track_sample *sample =
			&g_array_index(tracks->samples, struct track_sample, i);

		if (!track || compare_threads(track, &of_group[sample->group]) != 0) {
			g_array_append_val(tracks->tracks, of_group[sample->group]);
			track = &g_array_index(tracks->tracks, struct track,
					       tracks->tracks->len - 1);
			track->samples = sample;
		}
		track->comm = of_group[sample->group].comm;
		track->count++;
	}
	if (tracks->tracks->len > TRACKS_MAX)
		return error_new(ERROR_LIMIT,
				 "the selection has %u threads, and the limit is %d: " ADVICE,
				 tracks->tracks->len, TRACKS_MAX);
	return NULL;
}

/* A thread without samples gets a track if it was held up, and if there is room for one. */
static void attach_waits(struct tracks *tracks, struct track *of_group)
{
	g_array_sort_with_data(tracks->waits, compare_waits, of_group);

	const struct track_wait *waits = (const struct track_wait *)(void *)tracks->waits->data;
	size_t sampled = tracks->tracks->len;
	for (unsigned first = 0, past = 0; first < tracks->waits->len; first = past) {
		struct track own = of_group[waits[first].group];
		bool idle = true;

		while (past < tracks->waits->len &&
		       compare_threads(&own, &of_group[waits[past].group]) == 0)
			idle &= waits[past++].idle;

		struct track *track = sampled ? bsearch(&own, tracks->tracks->data, sampled,
							sizeof(own), compare_tracks)
					      : NULL;
		(track ?: &own)->waits = &waits[first];
		(track ?: &own)->wait_count = past - first;
		if (!track && !idle && tracks->tracks->len < TRACKS_MAX)
			g_array_append_val(tracks->tracks, own);
	}
	g_array_sort(tracks->tracks, compare_tracks);
}

static struct error *arrange(struct tracks *tracks, StackTable *stacks)
{
	const Groups *groups = tracks->query->groups;
	g_autofree struct track *of_group = g_new(struct track, groups_count(groups) + 1);

	for (uint32_t group = 0; group < groups_count(groups); group++)
		of_group[group] = track_of_group(groups, group);
	TRY(list_tracks(tracks, of_group));
	attach_waits(tracks, of_group);
	stack_table_list(stacks, 0, tracks->stacks);
	for (unsigned i = 0; i < tracks->samples->len; i++) {
		uint32_t *stack = &g_array_index(tracks->samples, struct track_sample, i).stack;

		*stack = stack_table_list(stacks, *stack, tracks->stacks);
	}
	for (unsigned i = 0; i < tracks->waits->len; i++) {
		uint32_t *stack = &g_array_index(tracks->waits, struct track_wait, i).stack;

		*stack = stack_table_list(stacks, *stack, tracks->stacks);
	}
	return NULL;
}

/* Rollups give the count without reading a sample. */
static struct error *check_size(struct query *query)
{
	TRY(query_sum(query, &(struct query_options){ 0 }));

	uint64_t samples = query_total(query).taken.samples;
	if (samples > TRACK_SAMPLES_MAX)
		return error_new(ERROR_LIMIT,
				 "the selection has %" PRIu64
				 " samples, and the limit is %d: " ADVICE,
				 samples, TRACK_SAMPLES_MAX);
	return NULL;
}

struct error *tracks_make(struct query *query, unsigned location_detail, struct tracks **out)
{
	static const char *const keys[] = { "host", "pid", "tid", "comm", NULL };
	g_autoptr(Tracks) tracks = g_new(struct tracks, 1);

	*tracks = (struct tracks){ query, g_array_new(false, false, sizeof(struct track)),
				   g_array_new(false, false, sizeof(struct named_stack)),
				   g_array_new(false, false, sizeof(struct track_sample)),
				   g_array_new(false, false, sizeof(struct track_wait)) };
	TRY(check_size(query));

	g_autoptr(StackTable) stacks = stack_table_new(query->plan->budget);
	struct builder builder = { .stacks = stacks,
				   .samples = tracks->samples,
				   .budget = query->plan->budget };
	g_mutex_init(&builder.mutex);
	query->may_choose_waits = true;

	struct error *err =
		query_sum(query, &(struct query_options){ .keys = keys,
							  .location_detail = location_detail,
							  .blocks = &(struct block_consumer){
								  take_block, &builder } });
	g_mutex_clear(&builder.mutex);
	TRY(err);
	TRY(track_waits_list(query, stacks, tracks->waits, &tracks->shortest_wait_ns));
	TRY(arrange(tracks, stacks));
	*out = g_steal_pointer(&tracks);
	return NULL;
}
