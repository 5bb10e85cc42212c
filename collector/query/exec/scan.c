#include "collector/query/exec/scan.h"

#include <math.h>

#include "collector/query/exec/filter.h"
#include "collector/query/overlap.h"
#include "shared/perf/stack_cut.h"

enum {
	WORKER_MEMORY_MIN = 8 << 20,
	AGGREGATOR_BYTES_MAX = 32 << 20,
};

/* One run set to scan. Workers share a segment, but a batch of chunks is one worker's. */
struct job {
	const struct plan_object *segment; /* or NULL */
	GArray *runs; /* struct plan_run; a segment's are listed when it is opened */
	atomic_uint next_run, run_count;
	unsigned workers; /* under the scan's mutex */

	GMutex opening;
	bool opened;
	struct run_set *set; /* NULL if opening failed */
};

struct scan {
	const struct query *query;
	const struct query_options *options;
	struct filter filter;
	size_t aggregator_bytes; /* for each worker */

	GMutex mutex;
	struct totals *totals;
	GPtrArray *jobs;
	unsigned next_job;
	struct error *err; /* the first */
	atomic_bool failed;
};

/* One thread's state. Its totals and damage are added to the scan's when it ends. */
struct worker {
	const struct query_plan *plan;
	const struct filter *filter;
	struct query_options options;
	double square_unit;
	struct totals *totals;
	StackAggregator *aggregator; /* NULL unless the options have a tree consumer */
	GHashTable *damaged;

	/* Of the run being read. */
	const struct run_set *set;
	struct filter_input input;
	struct sum *points;              /* its host's row of the totals' points */
	IdleClassifier *idle_classifier; /* the set's, if the run may hold idle samples */

	struct segment_reader reader;
	struct run_index *index;
	struct block *block;
	GArray *rows, *group_ids;
	size_t charged;
};

static struct event_totals *event_totals_of(struct worker *worker, uint32_t event)
{
	return &worker->totals->events[worker->input.stream->events[event]];
}

static void add_sidebands(struct worker *worker, const struct sideband_sum *sidebands)
{
	if (sidebands->type != SIDEBAND_UNSAMPLED)
		totals_count_records(worker->totals, sidebands->type, sidebands->records);
	event_totals_add_loss(event_totals_of(worker, sidebands->event), sidebands->type,
			      sidebands->records, sidebands->lost);
}

static void add_block_sidebands(struct worker *worker, const struct block *block)
{
	const Overlap *overlap = worker->input.stream->overlap;

	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);

		for (uint32_t past = i + chunk->sidebands; i < past; i++) {
			const struct sideband *sideband =
				&g_array_index(block->sidebands, struct sideband, i);
			int64_t time = time_map_apply(&chunk->map, sideband->time);

			if (!selection_covers(worker->plan->selection, time, time))
				continue;

			double share =
				overlap ? overlap_sideband_share(overlap, chunk, sideband) : 1;
			if (share > 0)
				add_sidebands(worker,
					      &(struct sideband_sum){
						      sideband->type, sideband->event, 1,
						      share_of_count(sideband->lost, share) });
		}
	}
}

static bool within_one_bucket(const struct buckets *buckets, int64_t start_ns, int64_t end_ns)
{
	return !buckets || buckets_index(buckets, start_ns) == buckets_index(buckets, end_ns);
}

/* Whether samples of this span can be summed without looking at their times. */
static bool can_ignore_times(const struct worker *worker, int64_t start_ns, int64_t end_ns)
{
	return !worker->options.blocks &&
	       selection_covers(worker->plan->selection, start_ns, end_ns) &&
	       within_one_bucket(worker->options.buckets, start_ns, end_ns);
}

/* Whether a rollup of this span has all that the query asks about, except perhaps stacks. */
static bool can_use_rollup(const struct worker *worker, int64_t start_ns, int64_t end_ns)
{
	return can_ignore_times(worker, start_ns, end_ns) &&
	       !filter_needs_samples(worker->filter) && worker->square_unit == 0;
}

static inline void add_point(struct worker *worker, int64_t time, uint32_t group, struct sum sum,
			     struct sum idling)
{
	size_t bucket = buckets_index(worker->options.buckets, time);

	sum_add(&worker->points[bucket], sum.samples, sum.period);
	if (idling.samples)
		totals_add_idling(worker->totals, &worker->points[bucket] - worker->totals->points,
				  idling);
	if (worker->options.buckets->by_group && sum.samples)
		totals_add_cell(worker->totals, (struct cell){ group, bucket },
				sum.period - idling.period);
}

static void add_points(struct worker *worker, const struct block *block, const uint32_t *group_ids)
{
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct time_map *map = &block_chunk_at(block, c)->map;
		bool ignores_times = can_ignore_times(worker, map->fleet_start, map->fleet_end);

		for (uint32_t past = i + block_chunk_at(block, c)->samples; i < past; i++) {
			const struct block_sample *sample = &block_samples(block)[i];
			if (!group_is_selected(group_ids[i]))
				continue;

			int64_t time = ignores_times ? map->fleet_start
						     : time_map_apply(map, sample->time);
			struct sum sum = { 1, sample->period };
			bool idling =
				worker->idle_classifier &&
				idle_classifier_is_idle(worker->idle_classifier, block, sample);
			add_point(worker, time, group_ids[i], sum,
				  idling ? sum : (struct sum){ 0 });
		}
	}
}

static void add_stacks(struct worker *worker, const struct block *block, const uint32_t *group_ids)
{
	for (uint32_t i = 0, past = 0; i < block->samples->len; i = past) {
		while (past < block->samples->len && group_ids[past] == group_ids[i])
			past++;
		if (!group_is_selected(group_ids[i]))
			continue;

		struct stack_sum *sum =
			stack_aggregator_add(worker->aggregator, group_ids[i], past - i);
		for (const struct block_sample *sample = &block_samples(block)[i]; i < past;
		     i++, sample++)
			*sum++ = (struct stack_sum){ sample->stack, 1, sample->period };
	}
}

static void square_periods(struct block_sample *samples, size_t count, double unit)
{
	for (size_t i = 0; i < count; i++) {
		double units = (double)samples[i].period / unit;
		samples[i].period = (uint64_t)MIN(ceil(units * units), 0x1p62);
	}
}

static void add_cut_stacks(struct worker *worker, struct event_totals *event, uint32_t comm,
			   uint32_t code, uint64_t samples)
{
	event->cut_stacks += samples;
	if (worker->set->names)
		cut_counts_add(worker->totals->cuts, comm, code, samples);
}

static struct error *add_block(struct worker *worker, const struct block *block)
{
	uint32_t *group_ids =
		(uint32_t *)(void *)g_array_set_size(worker->group_ids, block->samples->len)->data;

	TRY(filter_block(worker->filter, &worker->input, block, group_ids));
	add_block_sidebands(worker, block);
	if (worker->square_unit > 0)
		square_periods(block_samples(block), block->samples->len, worker->square_unit);
	if (worker->options.blocks)
		TRY(worker->options.blocks->take(worker->options.blocks->context, worker->set,
						 block, group_ids));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct block_counter *counter =
			interner_at(&block->counters, struct block_counter, sample->counter);
		struct event_totals *event = event_totals_of(worker, counter->event);

		if (group_ids[i] == GROUP_OUTSIDE)
			continue;
		event->considered++;
		event->considered_period += sample->period;
		if (!group_is_selected(group_ids[i]))
			continue;
		if (counter->misc & MISC_STACK_CUT)
			add_cut_stacks(worker, event,
				       interner_at(&block->tasks, struct task, sample->task)->comm,
				       misc_cut_code(counter->misc), 1);
		sum_add(&event->taken, 1, sample->period);
		sum_add(totals_group(worker->totals, group_ids[i]), 1, sample->period);
	}
	if (worker->options.buckets)
		add_points(worker, block, group_ids);
	if (!worker->aggregator)
		return NULL;
	add_stacks(worker, block, group_ids);
	return stack_aggregator_flush_if_full(worker->aggregator);
}

static bool needs_stacks(const struct worker *worker)
{
	return worker->aggregator || worker->options.blocks || worker->input.selected ||
	       worker->idle_classifier;
}

static struct error *read_blocks(struct worker *worker, const struct plan_run *run,
				 const struct block_bounds *bounds)
{
	for (unsigned i = 0; i < worker->index->blocks->len; i++) {
		const struct block_extent *extent =
			&g_array_index(worker->index->blocks, struct block_extent, i);
		unsigned parts = BLOCK_SAMPLES | (needs_stacks(worker) ? BLOCK_STACKS : 0);

		if (!selection_touches(worker->plan->selection, extent->start_ns, extent->end_ns))
			continue;
		if (run->rivals || !can_ignore_times(worker, extent->start_ns, extent->end_ns))
			parts |= BLOCK_TIMES;
		TRY(segment_read_block(&worker->reader, extent, parts, bounds, worker->block));
		TRY(add_block(worker, worker->block));
	}
	return NULL;
}

/* Moves the selected rows to the front, and leaves group with their count and sums. */
static void keep_selected(const bool *selected, struct stack_sum *rows, struct rollup_group *group)
{
	uint32_t count = group->rows;

	group->rows = 0;
	group->samples = group->period = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (!selected[rows[i].stack])
			continue;
		group->samples += rows[i].samples;
		group->period += rows[i].period;
		rows[group->rows++] = rows[i];
	}
}

static struct error *add_rollup_group(struct worker *worker, const struct plan_run *run,
				      struct rollup_group group, size_t first_row)
{
	struct event_totals *event = event_totals_of(worker, group.event);
	struct stack_sum *rows = needs_stacks(worker)
					 ? &g_array_index(worker->rows, struct stack_sum, first_row)
					 : NULL;
	uint32_t group_id = GROUP_UNMATCHED;

	event->considered += group.samples;
	event->considered_period += group.period;
	TRY(filter_task(worker->filter, &worker->input,
			&(struct task){ .comm = group.comm, .cgroup = group.cgroup }, 0,
			&group_id));
	if (!group_is_selected(group_id))
		return NULL;
	if (worker->input.selected)
		keep_selected(worker->input.selected, rows, &group);

	if (group.stacks_cut)
		add_cut_stacks(worker, event, group.comm, group.stacks_cut, group.samples);
	sum_add(&event->taken, group.samples, group.period);
	sum_add(totals_group(worker->totals, group_id), group.samples, group.period);
	if (worker->options.buckets)
		add_point(worker, run->start_ns, group_id,
			  (struct sum){ group.samples, group.period },
			  worker->idle_classifier
				  ? idle_classifier_sum_group(worker->idle_classifier, &group, rows)
				  : (struct sum){ 0 });
	if (worker->aggregator && group.rows)
		memcpy(stack_aggregator_add(worker->aggregator, group_id, group.rows), rows,
		       group.rows * sizeof(*rows));
	return NULL;
}

static struct error *add_rollup(struct worker *worker, const struct plan_run *run)
{
	const struct run_index *index = worker->index;
	size_t first_row = 0;

	for (unsigned i = 0; i < index->sideband_sums->len; i++)
		add_sidebands(worker, &g_array_index(index->sideband_sums, struct sideband_sum, i));
	for (unsigned i = 0; i < index->groups->len; i++) {
		const struct rollup_group *group =
			&g_array_index(index->groups, struct rollup_group, i);

		if (filter_takes_event(worker->filter, run->stream, group->event) &&
		    !overlap_covers_group(run, worker->set->dictionary, group))
			TRY(add_rollup_group(worker, run, *group, first_row));
		first_row += group->rows;
	}
	return worker->aggregator ? stack_aggregator_flush_if_full(worker->aggregator) : NULL;
}

static struct error *read_segment_run(struct worker *worker, const struct plan_run *run)
{
	struct block_bounds bounds = run_set_bounds(worker->set, run->stream);

	TRY(segment_read_index(&worker->reader, run->position, run->size, &bounds, worker->index));
	if (worker->idle_classifier &&
	    !idle_classifier_has_idle_task(worker->idle_classifier, worker->index->groups))
		worker->idle_classifier = NULL;
	if (!overlap_allows_rollup(run, worker->index->sideband_sums) ||
	    !can_use_rollup(worker, run->start_ns, run->end_ns) ||
	    (!worker->index->rows_size && needs_stacks(worker)))
		return read_blocks(worker, run, &bounds);

	if (needs_stacks(worker))
		TRY(segment_read_rows(&worker->reader, worker->index, &bounds, worker->rows));
	if (worker->idle_classifier &&
	    idle_classifier_needs_samples(worker->idle_classifier, worker->index->groups,
					  worker->rows))
		return read_blocks(worker, run, &bounds);
	return add_rollup(worker, run);
}

/* Other queries share the chunk, so its periods are squared in a copy. */
static struct error *add_chunk(struct worker *worker, const struct block *chunk)
{
	g_autoptr(GArray) copied = worker->square_unit > 0 ? g_array_copy(chunk->samples) : NULL;
	struct block block = *chunk;

	block.samples = copied ?: chunk->samples;
	return add_block(worker, &block);
}

static struct error *read_run(struct worker *worker, const struct plan_run *run, size_t index)
{
	const struct block *chunk =
		run->object->is_pack ? g_ptr_array_index(worker->set->blocks, index) : NULL;

	worker->input = run_set_filter_input(worker->set, run->stream);
	worker->idle_classifier = worker->set->idle_classifier;
	if (worker->idle_classifier && !stream_may_idle(run->stream, worker->filter->event))
		worker->idle_classifier = NULL;
	if (chunk)
		TRY(add_chunk(worker, chunk));
	else if (!run->object->is_pack)
		TRY(read_segment_run(worker, run));

	/* The codec's scratch space is about as large again. */
	size_t size =
		2 * (block_memory(worker->block) + worker->rows->len * sizeof(struct stack_sum)) +
		totals_memory(worker->totals);
	return budget_track(worker->plan->budget, &worker->charged, MAX(size, worker->charged));
}

/* index counts the chunks of the run set, if the run lies in a pack. */
static struct error *scan_one_run(struct worker *worker, const struct plan_run *run, size_t index)
{
	const struct buckets *buckets = worker->options.buckets;

	if (!buckets || !buckets->rows)
		return read_run(worker, run, index);

	/* The event's totals start from zero, so that they show what this run adds. */
	size_t row = GPOINTER_TO_SIZE(g_hash_table_lookup(buckets->rows, run->stream->host));
	struct event_totals *event = &worker->totals->events[worker->filter->event];
	struct event_totals before = *event;

	*event = (struct event_totals){ 0 };
	worker->points = worker->totals->points + row * buckets->count;

	struct error *err = read_run(worker, run, index);
	event_totals_add(&worker->totals->rows[row], event);
	event_totals_add(event, &before);
	return err;
}

static int compare_positions(const void *first, const void *second)
{
	const struct plan_run *a = first;
	const struct plan_run *b = second;

	return (a->position > b->position) - (a->position < b->position);
}

/* If the fleet rollup can replace the runs that start at first, describes it as one run. */
static bool can_replace_runs(const struct worker *worker, const struct fleet_rollup *rollup,
			     const struct plan_run *first, size_t available, struct plan_run *whole)
{
	if (rollup->runs == 0 || rollup->runs > available ||
	    first[rollup->runs - 1].position > rollup->position)
		return false;
	*whole = *first;
	whole->position = rollup->position;
	whole->size = rollup->size;
	for (uint32_t i = 0; i < rollup->runs; i++) {
		if (first[i].rivals)
			return false;
		whole->start_ns = MIN(whole->start_ns, first[i].start_ns);
		whole->end_ns = MAX(whole->end_ns, first[i].end_ns);
	}
	return can_use_rollup(worker, whole->start_ns, whole->end_ns);
}

static bool tells_hosts_apart(const struct worker *worker)
{
	return groups_use_stream_key(worker->filter->groups) ||
	       (worker->options.buckets && worker->options.buckets->rows);
}

/*
 * Lists what to read of the job's segment: its runs in the plan, with a fleet rollup in place of
 * the runs that the query selects whole and does not tell apart. Finding idle samples may need a
 * run's blocks, and a fleet rollup has none.
 */
static struct error *list_segment_runs(struct worker *worker, struct job *job)
{
	const GPtrArray *planned = job->segment->runs;
	g_autoptr(GArray) rollups = g_array_new(false, false, sizeof(struct fleet_rollup));
	unsigned next = 0;
	unsigned kept = 0;

	if (planned->len > 1 && !tells_hosts_apart(worker)) {
		worker->reader.file = job->set->file;
		TRY(segment_read_fleet_rollups(&worker->reader, rollups));
	}
	for (unsigned i = 0; i < planned->len; i++)
		g_array_append_vals(job->runs, g_ptr_array_index(planned, i), 1);
	g_array_sort(job->runs, compare_positions);

	struct plan_run *runs = &g_array_index(job->runs, struct plan_run, 0);
	const struct fleet_rollup *listed = (const struct fleet_rollup *)(void *)rollups->data;
	for (unsigned i = 0; i < planned->len; kept++) {
		struct plan_run whole;

		while (next < rollups->len && listed[next].first_run < runs[i].position)
			next++;
		if (next < rollups->len && listed[next].first_run == runs[i].position &&
		    !(job->set->idle_classifier &&
		      stream_may_idle(runs[i].stream, worker->filter->event)) &&
		    can_replace_runs(worker, &listed[next], &runs[i], planned->len - i, &whole)) {
			i += listed[next].runs;
			runs[kept] = whole;
		} else {
			runs[kept] = runs[i++];
		}
	}
	g_array_set_size(job->runs, kept);
	return NULL;
}

static struct job *job_new(const struct plan_object *segment)
{
	struct job *job = g_new0(struct job, 1);

	job->segment = segment;
	job->runs = g_array_new(false, false, sizeof(struct plan_run));
	job->run_count = segment ? segment->runs->len : 0;
	g_mutex_init(&job->opening);
	return job;
}

static void job_free(void *data)
{
	struct job *job = data;

	g_array_unref(job->runs);
	g_mutex_clear(&job->opening);
	g_free(job);
}

/* Returns how many workers the jobs can keep busy. */
static unsigned list_jobs(const struct query_plan *plan, GPtrArray *jobs)
{
	g_autoptr(GPtrArray) batches = run_set_batch_chunks(plan);
	unsigned parallelism = batches->len;

	for (unsigned i = 0; i < batches->len; i++) {
		const GArray *batch = g_ptr_array_index(batches, i);
		struct job *job = job_new(NULL);

		job->run_count = g_array_append_vals(job->runs, batch->data, batch->len)->len;
		g_ptr_array_add(jobs, job);
	}
	for (unsigned i = 0; i < plan->objects->len; i++) {
		const struct plan_object *object = g_ptr_array_index(plan->objects, i);
		if (!object->is_pack) {
			g_ptr_array_add(jobs, job_new(object));
			parallelism += object->runs->len;
		}
	}
	return parallelism;
}

static struct job *segment_with_most_left(const struct scan *scan)
{
	struct job *best = NULL;
	unsigned most = 0;

	for (unsigned i = 0; i < scan->next_job; i++) {
		struct job *job = g_ptr_array_index(scan->jobs, i);
		unsigned next = job->next_run;
		unsigned count = job->run_count;
		unsigned left = job->segment && job->workers && next < count ? count - next : 0;
		if (left > most) {
			best = job;
			most = left;
		}
	}
	return best;
}

/*
 * Picks a worker's next job. A new job saves it from waiting, but costs the memory of another
 * dictionary. So when memory is short, the worker joins a segment that is open already.
 */
static struct job *join_job(struct scan *scan)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&scan->mutex);
	const Budget *budget = scan->query->plan->budget;
	bool any_new = scan->next_job < scan->jobs->len;
	struct job *job =
		!any_new || budget->used > budget->limit / 2 ? segment_with_most_left(scan) : NULL;

	if (scan->failed)
		return NULL;
	if (!job && any_new)
		job = g_ptr_array_index(scan->jobs, scan->next_job++);
	if (job)
		job->workers++;
	return job;
}

static void leave_job(struct scan *scan, struct job *job)
{
	g_autoptr(RunSet) finished = NULL;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&scan->mutex);

	if (--job->workers == 0)
		finished = g_steal_pointer(&job->set);
}

static struct error *classify_idle(const struct scan *scan, struct worker *worker,
				   const struct job *job)
{
	for (unsigned i = 0; scan->options->buckets && i < job->run_count; i++) {
		const struct plan_run *run =
			job->segment ? g_ptr_array_index(job->segment->runs, i)
				     : &g_array_index(job->runs, struct plan_run, i);

		if (stream_may_idle(run->stream, scan->filter.event))
			return run_set_classify_idle(job->set, scan->query->plan->context.symbols,
						     &worker->reader);
	}
	return NULL;
}

static struct error *open_run_set(const struct scan *scan, struct worker *worker, struct job *job)
{
	const struct query *query = scan->query;
	Objects *objects = pin_table_objects(store_pins(query->plan->context.store));
	g_autoptr(RunSet) set = NULL;

	if (job->segment)
		TRY(run_set_open_segment(objects, query->plan->budget, job->segment,
					 query->read_stacks || filter_needs_strings(&scan->filter),
					 &worker->reader, &set));
	else
		TRY(run_set_share_chunks(objects, query->plan->budget, job->runs, worker->damaged,
					 &set));
	TRY(run_set_symbolize(set, query->read_stacks ? query->symbolizer : NULL));
	job->set = g_steal_pointer(&set);
	return classify_idle(scan, worker, job);
}

/* The first worker to come opens the job, and the others wait for it. */
static struct error *open_job(const struct scan *scan, struct worker *worker, struct job *job)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&job->opening);

	if (job->opened)
		return NULL;
	job->opened = true;

	struct error *err = open_run_set(scan, worker, job);
	if (!job->segment)
		return err;
	if (!err)
		err = list_segment_runs(worker, job);
	job->run_count = job->runs->len;
	return damage_table_add(worker->damaged, job->segment, err);
}

static struct error *do_job(struct scan *scan, struct worker *worker, struct job *job)
{
	TRY(open_job(scan, worker, job));

	const struct run_set *set = job->set;
	if (!set)
		return NULL;
	worker->set = set;
	worker->reader.file = set->file;
	if (worker->aggregator)
		stack_aggregator_start(worker->aggregator, set->dictionary, set->names);
	for (unsigned i; !scan->failed && (i = job->next_run++) < job->runs->len;) {
		const struct plan_run *run = &g_array_index(job->runs, struct plan_run, i);
		TRY(damage_table_add(worker->damaged, run->object, scan_one_run(worker, run, i)));
	}
	cut_counts_flush(worker->totals->cuts, set->dictionary);
	return worker->aggregator ? stack_aggregator_flush(worker->aggregator) : NULL;
}

static struct worker worker_new(const struct scan *scan)
{
	const struct query_plan *plan = scan->query->plan;
	struct worker worker = {
		.plan = plan,
		.filter = &scan->filter,
		.options = *scan->options,
		.square_unit = scan->query->square_unit,
		.totals = totals_new(plan->events->len, scan->options->buckets),
		.damaged = damage_table_new(),
		.reader = segment_reader_new(),
		.index = run_index_new(),
		.block = block_new(),
		.rows = g_array_new(false, false, sizeof(struct stack_sum)),
		.group_ids = g_array_new(false, false, sizeof(uint32_t)),
	};

	worker.points = worker.totals->points;
	if (worker.options.consumer)
		worker.aggregator = stack_aggregator_new(worker.options.consumer, plan->budget,
							 scan->aggregator_bytes);
	return worker;
}

static void worker_clear(struct worker *worker)
{
	budget_release(worker->plan->budget, (int64_t)worker->charged);
	totals_free(worker->totals);
	stack_aggregator_free(worker->aggregator);
	g_hash_table_unref(worker->damaged);
	segment_reader_clear(&worker->reader);
	run_index_free(worker->index);
	block_free(worker->block);
	g_array_unref(worker->rows);
	g_array_unref(worker->group_ids);
}

static void copy_damage(void *name, void *reason, void *damaged)
{
	g_hash_table_insert(damaged, g_strdup(name), g_strdup(reason));
}

static void *work(void *data)
{
	struct scan *scan = data;
	struct worker worker = worker_new(scan);
	g_autoptr(Error) err = NULL;

	for (struct job *job; !err && (job = join_job(scan));) {
		err = do_job(scan, &worker, job);
		leave_job(scan, job);
	}
	g_mutex_lock(&scan->mutex);
	totals_add(scan->totals, worker.totals);
	g_hash_table_foreach(worker.damaged, copy_damage, scan->query->damaged);
	if (err && !scan->err) {
		scan->err = g_steal_pointer(&err);
		scan->failed = true;
	}
	g_mutex_unlock(&scan->mutex);
	worker_clear(&worker);
	return NULL;
}

struct error *scan_run(const struct query *query, const struct query_options *options,
		       struct totals *totals)
{
	const Budget *budget = query->plan->budget;
	g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(job_free);
	g_autoptr(GPtrArray) threads = g_ptr_array_new();
	unsigned parallelism = list_jobs(query->plan, jobs);
	unsigned affordable = budget->limit / WORKER_MEMORY_MIN;
	unsigned workers = MIN(MIN(parallelism, g_get_num_processors()), affordable) ?: 1;
	struct scan scan = {
		.query = query,
		.options = options,
		.filter = filter_make(query->selection, query->groups, query->event),
		.aggregator_bytes = MIN(AGGREGATOR_BYTES_MAX, budget->limit / 6 / workers),
		.totals = totals,
		.jobs = jobs,
	};

	g_mutex_init(&scan.mutex);
	for (unsigned i = 1; i < workers; i++) {
		/* If a thread cannot start, the others do its share. */
		GThread *thread = g_thread_try_new("scan", work, &scan, NULL);
		if (thread)
			g_ptr_array_add(threads, thread);
	}
	work(&scan);
	for (unsigned i = 0; i < threads->len; i++)
		g_thread_join(g_ptr_array_index(threads, i));
	g_mutex_clear(&scan.mutex);
	return scan.err ?: store_confirm_damage(query->plan->context.store, query->damaged);
}
