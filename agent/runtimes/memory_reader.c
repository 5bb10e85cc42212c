#include "agent/runtimes/memory_reader.h"

#include <errno.h>
#include <pthread.h>
#include <sys/uio.h>

#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "shared/token_bucket.h"

/* A job's reads fail from then on, and one that has not returned is left behind. */
#define JOB_TIME_NS NS_PER_SECOND

/* The same while hanging reads have used up their share of the time. */
#define SHORT_JOB_TIME_NS (100 * NS_PER_MS)
#define HUNG_BURST_NS (3 * (int64_t)NS_PER_SECOND)
#define HUNG_NS_PER_SECOND (20 * (int64_t)NS_PER_MS)

enum {
	PAGE = 4096,
	CACHED_PAGES = 64,
	HUNG_THREADS_MAX = 64,
	GRACE_DIVISOR = 10,
};

enum worker_state {
	WORKER_IDLE,
	WORKER_BUSY,
	WORKER_READING,
	WORKER_ENDING,
};

struct cached_page {
	uint64_t address, generation;
	bool readable;
	uint8_t bytes[PAGE];
};

/* Its thread frees it. */
struct worker {
	struct memory memory;
	GMutex lock;
	GCond changed;
	enum worker_state state;

	memory_job *job;
	void *context;
	uint32_t pid;
	pid_t tid;
	uint64_t generation, time_ns, deadline;
	struct job_outcome outcome;
	struct cached_page pages[CACHED_PAGES];
};

struct memory_reader {
	struct worker *worker; /* or NULL */
	GThread *thread;
	struct token_bucket hung_ns;
};

static int hung_threads;

static void worker_free(struct worker *worker)
{
	g_mutex_clear(&worker->lock);
	g_cond_clear(&worker->changed);
	g_free(worker);
}

/* Ends the thread if it was left behind meanwhile, since the job's memory may be gone by now. */
static void set_reading(struct worker *worker, bool reading)
{
	g_mutex_lock(&worker->lock);
	bool abandoned = worker->state == WORKER_ENDING;
	worker->state = reading ? WORKER_READING : WORKER_BUSY;
	g_mutex_unlock(&worker->lock);
	if (!abandoned)
		return;
	worker_free(worker);
	g_atomic_int_add(&hung_threads, -1);
	pthread_exit(NULL);
}

/* Returns 0 or an errno. A process whose first thread has ended is read through another. */
static int copy_page(struct worker *worker, uint64_t address, uint8_t *out)
{
	struct iovec local = { out, PAGE }, remote = { GSIZE_TO_POINTER(address), PAGE };
	if (process_vm_readv(worker->tid, &local, 1, &remote, 1, 0) == PAGE)
		return 0;
	if (errno != ESRCH || worker->tid != (pid_t)worker->pid)
		return errno;
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads((pid_t)worker->pid, tids);
	if (tids->len < 2)
		return ESRCH;
	worker->tid = g_array_index(tids, pid_t, 1);
	return process_vm_readv(worker->tid, &local, 1, &remote, 1, 0) == PAGE ? 0 : errno;
}

static const struct cached_page *read_page(struct worker *worker, uint64_t address)
{
	/* Cached pages fail too, so that a job ends in time and its last read vouches for all. */
	if (worker->outcome.errnum || host_clock_now() > worker->deadline)
		return NULL;
	struct cached_page *page = &worker->pages[address / PAGE % CACHED_PAGES];
	if (page->address == address && page->generation == worker->generation)
		return page->readable ? page : NULL;

	set_reading(worker, true);
	int errnum = copy_page(worker, address, page->bytes);
	set_reading(worker, false);
	page->readable = !errnum;
	worker->outcome.errnum = errnum == EFAULT ? 0 : errnum;
	page->address = address;
	page->generation = worker->generation;
	return page->readable ? page : NULL;
}

static bool read_memory(struct memory *memory, uint64_t address, void *out, size_t size)
{
	for (size_t done = 0, piece; done < size; done += piece) {
		uint64_t offset = (address + done) % PAGE;
		const struct cached_page *page =
			read_page((struct worker *)memory, address + done - offset);
		if (!page)
			return false;
		piece = MIN(size - done, PAGE - offset);
		memcpy((uint8_t *)out + done, page->bytes + offset, piece);
	}
	return true;
}

static void drop_pages(struct memory *memory)
{
	((struct worker *)memory)->generation++;
}

static void *work(void *data)
{
	struct worker *worker = data;
	g_mutex_lock(&worker->lock);
	while (worker->state != WORKER_ENDING) {
		if (worker->state == WORKER_IDLE) {
			g_cond_wait(&worker->changed, &worker->lock);
			continue;
		}
		uint64_t start = host_clock_now();
		worker->deadline = start + worker->time_ns;
		g_mutex_unlock(&worker->lock);
		worker->job(worker->context, &worker->memory);
		g_mutex_lock(&worker->lock);
		worker->outcome.spent_ns = host_clock_now() - start;
		worker->state = WORKER_IDLE;
		g_cond_signal(&worker->changed);
	}
	g_mutex_unlock(&worker->lock);
	worker_free(worker);
	return NULL;
}

MemoryReader *memory_reader_new(void)
{
	MemoryReader *reader = g_new0(MemoryReader, 1);
	reader->hung_ns = token_bucket_full(HUNG_BURST_NS, HUNG_NS_PER_SECOND);
	return reader;
}

void memory_reader_free(MemoryReader *reader)
{
	if (reader && reader->worker) {
		g_mutex_lock(&reader->worker->lock);
		reader->worker->state = WORKER_ENDING;
		g_cond_signal(&reader->worker->changed);
		g_mutex_unlock(&reader->worker->lock);
		g_thread_join(reader->thread);
	}
	g_free(reader);
}

static bool start_worker(MemoryReader *reader)
{
	if (g_atomic_int_get(&hung_threads) >= 2 * HUNG_THREADS_MAX)
		return false;
	struct worker *worker = g_new0(struct worker, 1);
	worker->memory = (struct memory){ read_memory, drop_pages };
	g_mutex_init(&worker->lock);
	g_cond_init(&worker->changed);
	reader->thread = g_thread_try_new("memory", work, worker, NULL);
	if (reader->thread)
		reader->worker = worker;
	else
		worker_free(worker);
	return reader->thread;
}

/* It holds the lock, here and below. */
static void await_idle(struct worker *worker, uint64_t time_ns)
{
	int64_t until_us = g_get_monotonic_time() + (int64_t)(time_ns / 1000);
	while (worker->state != WORKER_IDLE &&
	       g_cond_wait_until(&worker->changed, &worker->lock, until_us))
		continue;
}

/* False if the worker hangs in a read. */
static bool await_job(struct worker *worker)
{
	for (;;) {
		await_idle(worker, worker->time_ns);
		if (worker->state == WORKER_IDLE)
			return true;
		if (worker->state != WORKER_READING || host_clock_now() <= worker->deadline)
			continue;
		/* The whole agent may have been held up, as by a limit on its CPU time. */
		await_idle(worker, worker->time_ns / GRACE_DIVISOR);
		if (worker->state == WORKER_READING)
			return false;
	}
}

struct job_outcome memory_reader_run(MemoryReader *reader, uint32_t pid, memory_job *job,
				     void *context)
{
	if (!reader->worker && !start_worker(reader))
		return (struct job_outcome){ .errnum = EAGAIN };
	uint64_t start = host_clock_now();
	token_bucket_refill(&reader->hung_ns, start);

	struct worker *worker = reader->worker;
	g_mutex_lock(&worker->lock);
	worker->job = job;
	worker->context = context;
	worker->pid = pid;
	worker->tid = (pid_t)pid;
	drop_pages(&worker->memory);
	worker->time_ns =
		reader->hung_ns.left > HUNG_BURST_NS / 2 ? JOB_TIME_NS : SHORT_JOB_TIME_NS;
	worker->outcome = (struct job_outcome){ 0 };
	worker->state = WORKER_BUSY;
	g_cond_signal(&worker->changed);
	bool returned = await_job(worker);
	struct job_outcome outcome = returned ? worker->outcome : (struct job_outcome){ 0 };
	if (!returned)
		worker->state = WORKER_ENDING;
	g_mutex_unlock(&worker->lock);
	if (returned)
		return outcome;

	g_atomic_int_inc(&hung_threads);
	g_clear_pointer(&reader->thread, g_thread_unref);
	reader->worker = NULL;
	outcome = (struct job_outcome){ .abandoned = true, .spent_ns = host_clock_now() - start };
	reader->hung_ns.left -= (int64_t)outcome.spent_ns;
	return outcome;
}

bool memory_reader_is_wary(MemoryReader *reader)
{
	token_bucket_refill(&reader->hung_ns, host_clock_now());
	return reader->hung_ns.left <= 0 || g_atomic_int_get(&hung_threads) >= HUNG_THREADS_MAX;
}
