#include "collector/query/exec/scan_private.h"
#include "collector/query/presence.h"

enum {
	WORKER_MEMORY_MIN = 8 << 20,
	AGGREGATOR_BYTES_MAX = 32 << 20,
};

/* One run set to scan. Workers share a segment, but a batch of chunks is one worker's. */
struct job {
	const struct plan_object *segment; /* or a rollup file, or NULL */
	GArray *runs;  /* struct plan_run; a segment's are listed when it is opened */
	GArray *cells; /* struct plan_cell, in place of runs in a rollup file */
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

static struct job *job_new(const struct plan_object *segment)
{
	struct job *job = g_new0(struct job, 1);

	job->segment = segment;
	job->runs = g_array_new(false, false, sizeof(struct plan_run));
	job->cells = g_array_new(false, false, sizeof(struct plan_cell));
	job->run_count = segment ? segment->runs->len : 0;
	g_mutex_init(&job->opening);
	return job;
}

static void job_free(void *data)
{
	struct job *job = data;

	g_array_unref(job->runs);
	g_array_unref(job->cells);
	g_mutex_clear(&job->opening);
	g_free(job);
}

/* Rollup files come first, as their jobs are the longest. */
static unsigned list_rollup_jobs(const struct scan *scan)
{
	const struct query_plan *plan = scan->query->plan;
	unsigned parallelism = 0;

	for (unsigned i = 0; i < plan->objects->len; i++) {
		const struct plan_object *object = g_ptr_array_index(plan->objects, i);
		if (!object->slices)
			continue;

		struct job *job = job_new(object);
		if (!cells_list(scan->query, &scan->filter, scan->options->buckets, object,
				job->cells))
			g_error("a scan needs more than query_prepare() was told");
		job->run_count = job->cells->len;
		parallelism += job->cells->len;
		if (job->cells->len)
			g_ptr_array_add(scan->jobs, job);
		else
			job_free(job);
	}
	return parallelism;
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

		if (!object->is_pack && object->runs->len) {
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
	for (unsigned i = 0; scan->options->buckets && !job->cells->len && i < job->run_count;
	     i++) {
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
	if (!job->segment || job->cells->len)
		return err;
	if (!err)
		err = worker_list_runs(worker, job->segment, job->set, job->runs);
	job->run_count = job->runs->len;
	return damage_table_add(worker->damaged, job->segment, err);
}

/* Whether a search for a presence can learn no more of the stream. */
static bool is_settled(const struct plan_stream *stream)
{
	bool any = false;

	for (uint32_t i = 0; stream->sampled && i < stream->event_count; i++) {
		if (stream->sampled[i])
			any = true;
		else if (!presence_event_is_common(json_array_get(stream->described_events, i)))
			return false;
	}
	return any;
}

static struct error *read_runs(const struct scan *scan, struct worker *worker, struct job *job)
{
	for (unsigned i; !scan->failed && (i = job->next_run++) < job->runs->len;) {
		const struct plan_run *run = &g_array_index(job->runs, struct plan_run, i);

		if (!is_settled(run->stream))
			TRY(damage_table_add(worker->damaged, run->object,
					     worker_read_run(worker, run, i)));
	}
	return NULL;
}

/* Where the query groups by host, a host's cells all go to the worker that takes its first. */
static struct error *read_cells(const struct scan *scan, struct worker *worker, struct job *job)
{
	const struct plan_cell *cells = &g_array_index(job->cells, struct plan_cell, 0);
	bool by_host = groups_use(scan->filter.groups, SAMPLE_KEY_HOST);

	for (unsigned i; !scan->failed && (i = job->next_run++) < job->cells->len;) {
		const char *host = cells[i].stream->host;

		if ((by_host && i > 0 && cells[i - 1].stream->host == host) ||
		    is_settled(cells[i].stream))
			continue;
		do
			TRY(worker_read_cell(worker, &cells[i]));
		while (by_host && ++i < job->cells->len && cells[i].stream->host == host);
	}
	return NULL;
}

static struct error *read_job(struct scan *scan, struct worker *worker, struct job *job)
{
	TRY(open_job(scan, worker, job));

	const struct run_set *set = job->set;
	if (!set)
		return NULL;
	worker->set = set;
	worker->input.stream = NULL;
	worker->reader.file = set->file;
	if (worker->aggregator)
		stack_aggregator_start(worker->aggregator, set->dictionary, set->names);
	TRY(job->cells->len ? read_cells(scan, worker, job) : read_runs(scan, worker, job));
	cut_counts_flush(worker->totals->cuts, set->dictionary);
	return worker->aggregator ? stack_aggregator_flush(worker->aggregator) : NULL;
}

/* No sample is lost with a rollup file, so an answer must not go without its sums. */
static struct error *do_job(struct scan *scan, struct worker *worker, struct job *job)
{
	g_autoptr(Error) err = read_job(scan, worker, job);

	if (!err || err->code != ERROR_DAMAGED || !job->cells->len)
		return g_steal_pointer(&err);
	TRY(plan_give_up_rollups(worker->plan, job->segment->name, err->message));
	return error_new(ERROR_UNAVAILABLE, "%s is damaged, and is now passed over; try again",
			 job->segment->name);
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
		.groups = group_cache_new(),
		.index = run_index_new(),
		.piece = run_index_new(),
		.hour_sums = g_array_new(false, false, sizeof(struct hour_sum)),
		.block = block_new(),
		.cutter = wait_cutter_new(),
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
	group_cache_clear(&worker->groups);
	run_index_free(worker->index);
	run_index_free(worker->piece);
	g_array_unref(worker->hour_sums);
	block_free(worker->block);
	wait_cutter_free(worker->cutter);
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

bool scan_has_cells(const struct query *query, const struct filter *filter,
		    const struct buckets *buckets)
{
	for (unsigned i = 0; i < query->plan->objects->len; i++) {
		const struct plan_object *object = g_ptr_array_index(query->plan->objects, i);

		if (object->slices && !cells_list(query, filter, buckets, object, NULL))
			return false;
	}
	return true;
}

struct error *scan_run(const struct query *query, const struct query_options *options,
		       struct totals *totals)
{
	const Budget *budget = query->plan->budget;
	g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(job_free);
	g_autoptr(GPtrArray) threads = g_ptr_array_new();
	struct scan scan = {
		.query = query,
		.options = options,
		.filter = filter_make(query->selection, query->plan, query->groups, query->event),
		.totals = totals,
		.jobs = jobs,
	};
	unsigned parallelism = list_rollup_jobs(&scan);
	unsigned affordable = budget->limit / WORKER_MEMORY_MIN;

	scan.filter.wakers = query->wakers;
	parallelism += list_jobs(query->plan, jobs);

	unsigned workers = MIN(MIN(parallelism, g_get_num_processors()), affordable) ?: 1;
	scan.aggregator_bytes = MIN(AGGREGATOR_BYTES_MAX, budget->limit / 6 / workers);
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
