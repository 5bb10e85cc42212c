#include "collector/query/scan.h"

#include "collector/query/bundles.h"

enum {
	PACK_BATCH_BYTES = 1 << 20,
	WORKER_MEMORY_MIN = 8 << 20,
	FOLD_BYTES_MAX = 32 << 20,
};

/* The runs of one source. Workers share a segment's; a batch of chunks is one worker's. */
struct job {
	const struct plan_object *segment; /* or NULL */
	GArray *runs; /* struct plan_run; a segment's are listed when it is opened */
	atomic_uint next_run, run_count;
	unsigned workers; /* under the scan's mutex */

	GMutex opening;
	bool opened;
	struct run_source *source; /* NULL if that failed */
};

struct scan {
	struct scanner_options scanner;
	struct source_options source;
	Symbols *symbols;
	struct tally *tally;
	GHashTable *damaged;

	GMutex mutex;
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

/* Returns how many workers they can keep busy. */
static unsigned list_jobs(const struct query_plan *plan, GPtrArray *jobs)
{
	struct job *batch = NULL;
	uint64_t batch_bytes = 0;
	unsigned shares = 0;

	for (unsigned i = 0; i < plan->objects->len; i++) {
		const struct plan_object *object = g_ptr_array_index(plan->objects, i);
		if (!object->is_pack) {
			g_ptr_array_add(jobs, job_new(object));
			shares += object->runs->len;
			continue;
		}
		for (unsigned r = 0; r < object->runs->len; r++) {
			struct plan_run *run = g_ptr_array_index(object->runs, r);
			if (!batch || batch_bytes + run->size > PACK_BATCH_BYTES) {
				batch = job_new(NULL);
				batch_bytes = 0;
				g_ptr_array_add(jobs, batch);
				shares++;
			}
			batch->run_count = g_array_append_vals(batch->runs, run, 1)->len;
			batch_bytes += run->size;
		}
	}
	return shares;
}

static struct error *note_damage(void *context, const struct plan_object *object, struct error *err)
{
	struct scan *scan = context;

	if (!err || err->code != ERROR_DAMAGED)
		return err;
	g_mutex_lock(&scan->mutex);
	g_hash_table_insert(scan->damaged, g_strdup(object->name), g_strdup(err->message));
	g_mutex_unlock(&scan->mutex);
	error_free(err);
	return NULL;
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

/* A job of its own saves a worker from waiting, but costs another dictionary's memory. */
static struct job *join_job(struct scan *scan)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&scan->mutex);
	const Budget *budget = scan->source.budget;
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
	g_autoptr(RunSource) finished = NULL;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&scan->mutex);

	if (--job->workers == 0)
		finished = g_steal_pointer(&job->source);
}

static struct error *find_idling(const struct scan *scan, const struct job *job, Scanner *scanner)
{
	for (unsigned i = 0; scan->scanner.steps && i < job->run_count; i++) {
		const struct plan_run *run =
			job->segment ? g_ptr_array_index(job->segment->runs, i)
				     : &g_array_index(job->runs, struct plan_run, i);

		if (stream_may_idle(run->stream, scan->scanner.sieve->event))
			return run_source_find_idling(job->source, scan->symbols,
						      scanner_reader(scanner));
	}
	return NULL;
}

static struct error *open_job(struct scan *scan, struct job *job, Scanner *scanner)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&job->opening);

	if (job->opened)
		return NULL;
	job->opened = true;
	if (!job->segment) {
		TRY(run_source_open_chunks(&scan->source,
					   &g_array_index(job->runs, struct plan_run, 0),
					   job->runs->len, &job->source));
		return find_idling(scan, job, scanner);
	}

	struct error *err = run_source_open_segment(&scan->source, job->segment,
						    scanner_reader(scanner), &job->source);
	if (!err)
		err = find_idling(scan, job, scanner);
	if (!err)
		err = bundles_substitute(scanner, &scan->scanner, job->segment, job->source,
					 job->runs);
	job->run_count = job->runs->len;
	return note_damage(scan, job->segment, err);
}

static struct error *do_job(struct scan *scan, struct job *job, Scanner *scanner)
{
	TRY(open_job(scan, job, scanner));
	if (!job->source)
		return NULL;
	scanner_enter(scanner, job->source);
	for (unsigned i; !scan->failed && (i = job->next_run++) < job->runs->len;) {
		const struct plan_run *run = &g_array_index(job->runs, struct plan_run, i);
		TRY(note_damage(scan, run->object, scanner_read(scanner, run, i)));
	}
	return scanner_leave(scanner);
}

static void *work(void *data)
{
	struct scan *scan = data;
	g_autoptr(Scanner) scanner = scanner_new(&scan->scanner);
	g_autoptr(Error) err = NULL;

	for (struct job *job; !err && (job = join_job(scan));) {
		err = do_job(scan, job, scanner);
		leave_job(scan, job);
	}

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&scan->mutex);
	tally_add(scan->tally, scanner_tally(scanner));
	if (err && !scan->err) {
		scan->err = g_steal_pointer(&err);
		scan->failed = true;
	}
	return NULL;
}

struct error *scan_run(const struct scan_options *options, struct tally *tally, GHashTable *damaged)
{
	Budget *budget = options->scanner.plan->budget;
	g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(job_free);
	g_autoptr(GPtrArray) threads = g_ptr_array_new();
	struct scan scan = {
		.scanner = options->scanner,
		.source = { options->objects, budget, options->places,
			    sieve_needs_strings(options->scanner.sieve), note_damage, &scan },
		.symbols = options->symbols,
		.tally = tally,
		.damaged = damaged,
		.jobs = jobs,
	};
	unsigned shares = list_jobs(options->scanner.plan, jobs);
	unsigned affordable = budget->limit / WORKER_MEMORY_MIN;
	unsigned workers = MIN(MIN(shares, g_get_num_processors()), affordable) ?: 1;

	scan.scanner.fold_bytes = MIN(FOLD_BYTES_MAX, budget->limit / 6 / workers);
	g_mutex_init(&scan.mutex);
	for (unsigned i = 1; i < workers; i++) {
		/* Without it, the others do its share. */
		GThread *thread = g_thread_try_new("scan", work, &scan, NULL);
		if (thread)
			g_ptr_array_add(threads, thread);
	}
	work(&scan);
	for (unsigned i = 0; i < threads->len; i++)
		g_thread_join(g_ptr_array_index(threads, i));
	g_mutex_clear(&scan.mutex);
	return scan.err;
}
