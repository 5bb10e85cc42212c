#include "collector/query/results/tracks.h"

#include <inttypes.h>

#define ADVICE "select fewer with from, to, host or match, or use export/perf.data"

enum {
	STACK_MEMORY = 40,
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
	struct interner stacks;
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
	g_free(tracks);
}

static void *stack_key(uint32_t stack, bool hiding)
{
	return GSIZE_TO_POINTER((size_t)stack << 1 | hiding);
}

/* named caches the builder's number for each of the run set's stacks that it has met. */
static struct error *name_stack(struct builder *builder, const struct run_set *set,
				GHashTable *named, GArray *unnamed, uint32_t stack,
				uint32_t *number)
{
	bool hiding = frame_names_hide_interpreter(set->names, stack);
	struct location_chain chain;

	*number = 0;
	g_array_set_size(unnamed, 0);
	for (; stack != EMPTY_STACK; stack = stack_caller(set->dictionary, stack)) {
		*number = GPOINTER_TO_UINT(g_hash_table_lookup(named, stack_key(stack, hiding)));
		if (*number)
			break;
		g_array_append_val(unnamed, stack);
	}
	for (unsigned left = unnamed->len; left > 0; left--) {
		stack = g_array_index(unnamed, uint32_t, left - 1);
		TRY(frame_names_lookup(set->names, dictionary_stack(set->dictionary, stack)->frame,
				       hiding, &chain));
		for (unsigned i = 0; i < chain.count; i++)
			*number = interner_add(
				&builder->stacks,
				(&(struct track_stack){ *number, chain.locations[i] }));
		g_hash_table_insert(named, stack_key(stack, hiding), GUINT_TO_POINTER(*number));
	}
	return NULL;
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	struct builder *builder = context;
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) unnamed = g_array_new(false, false, sizeof(uint32_t));
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&builder->mutex);

	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);
		int64_t stacks = interner_count(&builder->stacks);
		int64_t samples = builder->samples->len;

		for (uint32_t past = i + chunk->samples; i < past; i++) {
			const struct block_sample *from = &block_samples(block)[i];
			if (!group_is_selected(group_ids[i]))
				continue;

			struct track_sample sample = { time_map_apply(&chunk->map, from->time),
						       from->period, .group = group_ids[i] };
			TRY(name_stack(builder, set, named, unnamed, from->stack, &sample.stack));
			g_array_append_val(builder->samples, sample);
		}
		TRY(budget_charge(builder->budget,
				  (interner_count(&builder->stacks) - stacks) * STACK_MEMORY +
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

static struct error *list_tracks(struct tracks *tracks)
{
	const Groups *groups = tracks->query->groups;
	g_autofree struct track *of_group = g_new(struct track, groups_count(groups) + 1);
	struct track *track = NULL;

	for (uint32_t group = 0; group < groups_count(groups); group++)
		of_group[group] = track_of_group(groups, group);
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

/* Workers met the stacks in any order. This numbers them as the sorted samples do. */
static void renumber_stacks(struct tracks *tracks, const struct interner *interned)
{
	g_autofree uint32_t *numbers = g_new0(uint32_t, interner_count(interned));
	g_autoptr(GArray) waiting = g_array_new(false, false, sizeof(uint32_t));

	g_array_set_size(tracks->stacks, 1);
	for (unsigned i = 0; i < tracks->samples->len; i++) {
		struct track_sample *sample =
			&g_array_index(tracks->samples, struct track_sample, i);

		for (uint32_t at = sample->stack; at && !numbers[at];
		     at = interner_at(interned, struct track_stack, at)->parent)
			g_array_append_val(waiting, at);
		for (; waiting->len; g_array_set_size(waiting, waiting->len - 1)) {
			uint32_t at = g_array_index(waiting, uint32_t, waiting->len - 1);
			struct track_stack stack = *interner_at(interned, struct track_stack, at);

			stack.parent = numbers[stack.parent];
			numbers[at] = g_array_append_val(tracks->stacks, stack)->len - 1;
		}
		sample->stack = numbers[sample->stack];
	}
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
				   g_array_new(false, true, sizeof(struct track_stack)),
				   g_array_new(false, false, sizeof(struct track_sample)) };
	TRY(check_size(query));

	struct builder builder = { .stacks = interner_new(sizeof(struct track_stack)),
				   .samples = tracks->samples,
				   .budget = query->plan->budget };
	g_mutex_init(&builder.mutex);
	interner_add(&builder.stacks, (&(struct track_stack){ UINT32_MAX, 0 }));

	struct error *err =
		query_sum(query, &(struct query_options){ .keys = keys,
							  .location_detail = location_detail,
							  .blocks = &(struct block_consumer){
								  take_block, &builder } });
	if (!err)
		err = list_tracks(tracks);
	if (!err)
		renumber_stacks(tracks, &builder.stacks);
	g_mutex_clear(&builder.mutex);
	interner_clear(&builder.stacks);
	TRY(err);
	*out = g_steal_pointer(&tracks);
	return NULL;
}
