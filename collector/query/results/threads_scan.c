/* Reads the samples and the signs of life of the threads that are shown, into their lanes. */
#include "collector/query/exec/wait_stacks.h"
#include "collector/query/results/threads.h"

enum {
	GROWTH = 2 /* an array may have this much room for each item */
};

struct reader {
	GMutex mutex;
	struct threads *threads;
	GHashTable *by_id; /* struct thread, by a struct thread_id with any copy of the host */

	/* Of the block and the chunk being read. */
	const struct run_set *set;
	struct cpu_event cpu;
	const struct plan_stream *stream;
	struct sighting chunk;
	GHashTable *sighted; /* the threads whose last sighting is of this chunk */
	size_t added;        /* bytes that are not charged yet */
};

static unsigned hash_id(const void *key)
{
	const struct thread_id *id = key;

	return g_str_hash(id->host) * 31 + id->tid;
}

static gboolean ids_equal(const void *first, const void *second)
{
	const struct thread_id *a = first;
	const struct thread_id *b = second;

	return a->tid == b->tid && a->pid == b->pid && g_str_equal(a->host, b->host);
}

static void append(struct reader *reader, GArray *array, const void *item)
{
	g_array_append_vals(array, item, 1);
	reader->added += (size_t)GROWTH * g_array_get_element_size(array);
}

static uint64_t offset_of(const struct threads *threads, int64_t time_ns)
{
	return (uint64_t)CLAMP(time_ns, threads->from_ns, threads->to_ns) -
	       (uint64_t)threads->from_ns;
}

static int64_t time_before(int64_t time_ns, uint64_t length_ns, int64_t earliest_ns)
{
	return (int64_t)MAX((__int128)time_ns - length_ns, earliest_ns);
}

static void add_sign(struct reader *reader, struct thread *thread, int64_t first_ns,
		     int64_t last_ns)
{
	GArray *sightings = thread->life.sightings;

	if (reader->stream->waits_event < 0)
		return;
	thread->records_waits = true;
	if (g_hash_table_add(reader->sighted, thread))
		append(reader, sightings, &reader->chunk);

	struct sighting *seen = &g_array_index(sightings, struct sighting, sightings->len - 1);
	seen->first_ns = MIN(seen->first_ns, first_ns);
	seen->last_ns = MAX(seen->last_ns, last_ns);
}

static void take_life_event(void *context, uint32_t pid, uint32_t tid, struct life_event event)
{
	struct reader *reader = context;
	struct thread *thread = g_hash_table_lookup(
		reader->by_id, &(struct thread_id){ reader->stream->host, pid, tid });

	if (!thread)
		return;
	append(reader, thread->life.events, &event);
	add_sign(reader, thread, event.time_ns, event.time_ns);
}

/* The own function is found in the whole stack, of which a wait shows only a part. */
static struct error *name_stack(struct reader *reader, uint32_t whole, uint32_t shown,
				uint32_t *number)
{
	GArray *functions = reader->threads->functions;

	TRY(stack_table_add(reader->threads->stacks, shown, number));
	while (functions->len <= *number)
		append(reader, functions, &(uint32_t){ NO_FUNCTION });

	uint32_t *function = &g_array_index(functions, uint32_t, *number);
	return *number && *function == NO_FUNCTION
		       ? wait_stack_function(reader->set->names, whole, function)
		       : NULL;
}

static struct error *add_wait(struct reader *reader, struct thread *thread,
			      const struct scanned_sample *scanned)
{
	const struct wait_extent *part = &scanned->wait->part;
	uint32_t stack = scanned->sample->stack;
	bool is_summed = scanned->misc & MISC_WAIT_SUMMED;
	struct wait_meaning meaning;

	TRY(wait_stack_classify(reader->set->names, stack, misc_wait_state(scanned->misc),
				&meaning));

	struct lane_sample wait = {
		.start = offset_of(reader->threads, part->start_ns),
		.end = offset_of(reader->threads, part->end_ns),
		.period = part->period,
		.state = meaning.reason,
		.idle = meaning.idle,
		.selected = group_is_selected(scanned->group),
	};
	TRY(name_stack(reader, stack, meaning.shown_stack, &wait.stack));
	if (!is_summed)
		TRY(whole_waits_add(reader->threads->waits, scanned, &wait.wait));
	append(reader, thread->lane.lists[is_summed ? LANE_SUMS : LANE_WAITS], &wait);
	return NULL;
}

/* A sample just after the selected time also shows what ran at its end. */
static struct error *add_tick(struct reader *reader, struct thread *thread,
			      const struct scanned_sample *scanned, int64_t time_ns)
{
	uint64_t length_ns = cpu_event_time(&reader->cpu, scanned->sample->period);
	int64_t start_ns = time_before(time_ns, length_ns, reader->chunk.chunk.fleet_start);
	struct lane_sample tick = { offset_of(reader->threads, start_ns),
				    offset_of(reader->threads, time_ns), length_ns };

	if (scanned->group != GROUP_OUTSIDE)
		thread->sampled_ns += length_ns;
	else if (tick.start == tick.end)
		return NULL;
	TRY(name_stack(reader, scanned->sample->stack, scanned->sample->stack, &tick.stack));
	append(reader, thread->lane.lists[LANE_TICKS], &tick);
	return NULL;
}

static void note_comm(const struct reader *reader, struct thread *thread, const struct task *task,
		      int64_t time_ns)
{
	const char *comm = dictionary_string(reader->set->dictionary, task->comm);

	if (time_ns < thread->comm_ns)
		return;
	thread->comm_ns = time_ns;
	if (g_str_equal(thread->comm, comm))
		return;
	g_free(thread->comm);
	thread->comm = g_strdup(comm);
}

/* Samples outside the selected time are signs of life too. */
static struct error *add_sample(struct reader *reader, struct thread *thread,
				const struct scanned_sample *scanned)
{
	const struct wait *wait = scanned->wait;
	int64_t time_ns =
		wait ? wait->end_ns : time_map_apply(&reader->chunk.chunk, scanned->sample->time);

	add_sign(reader, thread, wait ? wait->part.start_ns : time_ns, time_ns);
	if (scanned->group != GROUP_OUTSIDE)
		note_comm(reader, thread, scanned->task, time_ns);
	if (wait)
		return add_wait(reader, thread, scanned);
	return (int)scanned->event == reader->cpu.index ? add_tick(reader, thread, scanned, time_ns)
							: NULL;
}

/* A chunk's span reaches back to its earliest wait, which may lie in a chunk that is missing. */
static int64_t complete_since(const struct filter_input *input, const struct block *block,
			      const struct chunk_position *position)
{
	const struct block_chunk *chunk = block_chunk_at(block, position->index);
	uint32_t first = position->sample;

	if ((!input->stream->has_gaps && !input->stream->has_tombstones) || !chunk->samples)
		return chunk->map.fleet_start;
	/* A wait that was cut has another time in the block. */
	if (input->waits && input->waits[first].place == WAIT_INSIDE)
		return input->waits[first].end_ns;
	return time_map_apply(&chunk->map, block_samples(block)[first].time);
}

static struct error *read_chunk(struct reader *reader, const struct filter_input *input,
				const struct block *block, const uint32_t *group_ids,
				const struct chunk_position *position, struct thread **of_task)
{
	const struct block_chunk *chunk = block_chunk_at(block, position->index);
	bool touches = selection_touches(reader->threads->lanes->selection, chunk->map.fleet_start,
					 chunk->map.fleet_end);

	g_hash_table_remove_all(reader->sighted);
	reader->chunk = (struct sighting){
		.stream = input->stream->id,
		.chunk = chunk->map,
		.first_ns = INT64_MAX,
		.last_ns = INT64_MIN,
		.complete_ns = complete_since(input, block, position),
		.lossy = chunk_is_lossy(block, position),
	};
	for (uint32_t i = position->sample; i < position->sample + chunk->samples; i++) {
		struct scanned_sample scanned = scanned_sample_at(input, block, group_ids, i);
		struct thread *thread = of_task[scanned.sample->task];

		/* Which other chunks come along depends on how they are stored. */
		if (thread && scanned.group != GROUP_HIDDEN && (touches || scanned.wait))
			TRY(add_sample(reader, thread, &scanned));
	}
	if (touches && input->stream->waits_event >= 0)
		TRY(chunk_list_life_events(block, position, take_life_event, reader));

	size_t added = reader->added;
	reader->added = 0;
	return budget_charge(reader->threads->lanes->plan->budget, (int64_t)added);
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	struct reader *reader = context;
	g_autofree struct thread **of_task =
		g_new(struct thread *, interner_count(&block->tasks) + 1);

	for (uint32_t i = 0; i < interner_count(&block->tasks); i++) {
		const struct task *task = interner_at(&block->tasks, struct task, i);

		of_task[i] = g_hash_table_lookup(
			reader->by_id,
			&(struct thread_id){ input->stream->host, task->pid, task->tid });
	}

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&reader->mutex);
	reader->set = set;
	reader->stream = input->stream;
	reader->cpu = cpu_event_of(input->stream);
	stack_table_enter(reader->threads->stacks, set);
	for (struct chunk_position at = { 0 }; at.index < block->chunks->len;
	     chunk_position_advance(&at, block))
		TRY(read_chunk(reader, input, block, group_ids, &at, of_task));
	return NULL;
}

struct life_lister {
	const struct threads *threads;
	struct thread_lane *lane;
};

static void add_range(const struct life_lister *lister, enum lane_list list, int64_t start_ns,
		      int64_t end_ns)
{
	struct lane_sample range = { offset_of(lister->threads, start_ns),
				     offset_of(lister->threads, end_ns) };

	if (range.start < range.end)
		g_array_append_val(lister->lane->lists[list], range);
}

static void add_alive(void *lister, int64_t start_ns, int64_t end_ns)
{
	add_range(lister, LANE_ALIVE, start_ns, end_ns);
}

static void add_doubt(void *lister, int64_t start_ns, int64_t end_ns)
{
	add_range(lister, LANE_DOUBTS, start_ns, end_ns);
}

static void add_absence(void *lister, int64_t start_ns, int64_t end_ns)
{
	add_range(lister, LANE_ABSENCES, start_ns, end_ns);
}

struct error *threads_read_lanes(struct threads *threads)
{
	g_autoptr(GHashTable) by_id = g_hash_table_new(hash_id, ids_equal);
	g_autoptr(GHashTable) sighted = g_hash_table_new(NULL, NULL);
	struct reader reader = { .threads = threads, .by_id = by_id, .sighted = sighted };
	struct query_options options = { .all_events = true,
					 .location_detail = LOCATION_DSO | LOCATION_SYMBOL,
					 .blocks =
						 &(struct block_consumer){ take_block, &reader } };

	for (unsigned i = 0; i < threads->threads->len; i++)
		g_hash_table_insert(by_id, &thread_at(threads, i)->rank.id, thread_at(threads, i));
	g_mutex_init(&reader.mutex);

	struct error *err = query_sum(threads->lanes, &options);
	g_mutex_clear(&reader.mutex);
	for (unsigned i = 0; !err && i < threads->threads->len; i++) {
		struct thread *thread = thread_at(threads, i);

		thread_life_list(
			&thread->life,
			&(struct life_handlers){ add_alive, add_doubt, add_absence,
						 &(struct life_lister){ threads, &thread->lane } });
	}
	return err;
}
