#include "agent/capture/drain.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "agent/capture/live_record.h"
#include "agent/capture/stack_trim.h"
#include "shared/files.h"
#include "shared/perf/stale_tail.h"

enum {
	/* Memory past this, or two large batches, goes back to the system after a burst. */
	QUEUE_KEPT_SIZE = 2 << 20,
	COUNTED_PASS_QUEUE_SIZE = 4 << 20,
	DRAIN_NICENESS = -20,
	RUNS_MAX = 1024,
};

struct queue {
	uint8_t *data;
	size_t used;
	size_t touched;
	GHashTable *dropped;
	size_t *run_ends, run_count; /* see struct drain_batch */
	uint64_t last_time;          /* in the last run */
};

struct drain {
	GArray *rings;
	size_t capacity, large_batch;
	int ready_fd, stop_fd;
	GThread *thread;

	GMutex lock;         /* over the rings' tails and what follows; held only for copying */
	EventTable *copying; /* the events that copy stacks, or NULL */
	uint32_t *passes;    /* or NULL */
	struct queue filling;
	bool announced;
	bool reader_busy; /* its last batch held records */
	uint64_t *fills;  /* for each ring: how often it was seen too full for the largest record */

	struct queue taken;
	uint8_t scratch[UINT16_MAX];
};

static void count_dropped(struct queue *queue, const struct sample_id *sample_id)
{
	struct dropped_samples *dropped = g_hash_table_lookup(queue->dropped, &sample_id->id);
	if (!dropped) {
		dropped = g_new(struct dropped_samples, 1);
		*dropped = (struct dropped_samples){ .id = sample_id->id, .cpu = sample_id->cpu };
		g_hash_table_add(queue->dropped, dropped);
	}
	dropped->count++;
}

/* The last eighth is kept for records that are not samples: later samples depend on them. */
static size_t capacity_for_samples(const Drain *drain)
{
	size_t limit = drain->capacity - drain->capacity / 8;
	return limit - MIN(limit, drain->filling.used);
}

/* The record at offset bytes past the tail. It stays in the ring unless it wraps there. */
static struct record peek(Drain *drain, const struct ring *ring, size_t offset)
{
	struct span ahead = ring_ahead(ring, offset);
	struct record record = live_record_at(ahead.data); /* a header is a word, and never wraps */
	if (record.bytes.size <= ahead.size)
		return record;
	ring_copy(ring, offset, drain->scratch, record.bytes.size);
	return live_record_at(drain->scratch);
}

static void append(Drain *drain, const struct record *record)
{
	struct queue *queue = &drain->filling;
	size_t start = queue->used, count = queue->run_count;
	queue->used += stack_trim_copy(drain->copying, record, queue->data + start);

	if (start != (count ? queue->run_ends[count - 1] : 0) || count == RUNS_MAX)
		return;
	struct record trimmed = record_without_stale_tail(*record, NORMAL_TRAILER_SIZE);
	uint64_t time = live_record_sample_id(&trimmed).time;
	queue->run_count += count == 0 || time < queue->last_time;
	queue->run_ends[queue->run_count - 1] = queue->used;
	queue->last_time = time;
}

/* Returns how many of the waiting bytes it has dealt with. */
static size_t copy_selectively(Drain *drain, const struct ring *ring, size_t waiting)
{
	struct queue *queue = &drain->filling;
	size_t offset = 0;
	while (offset < waiting) {
		struct record record = peek(drain, ring, offset);
		size_t size = record.bytes.size;
		bool sample = record.type == PERF_RECORD_SAMPLE;
		if (size <=
		    (sample ? capacity_for_samples(drain) : drain->capacity - queue->used)) {
			append(drain, &record);
		} else if (sample) {
			struct sample_id sample_id = live_record_sample_id(&record);
			count_dropped(queue, &sample_id);
		} else {
			break; /* the ring fills up, and the kernel counts what it loses */
		}
		offset += size;
	}
	return offset;
}

/* released is how much the ring held beyond what waits now. */
static void check_fill(Drain *drain, unsigned index, size_t released)
{
	const struct ring *ring = &g_array_index(drain->rings, struct ring, index);
	drain->fills[index] += released + ring_waiting(ring) + UINT16_MAX >= ring->size;
}

static void count_pass(Drain *drain)
{
	if (drain->passes && drain->filling.used < COUNTED_PASS_QUEUE_SIZE)
		__atomic_add_fetch(drain->passes, 1, __ATOMIC_RELAXED);
}

static void empty_rings(Drain *drain)
{
	struct queue *queue = &drain->filling;
	for (unsigned i = 0; i < drain->rings->len; i++) {
		struct ring *ring = &g_array_index(drain->rings, struct ring, i);
		size_t size = ring_waiting(ring);
		if (!drain->copying && size <= capacity_for_samples(drain)) {
			ring_copy(ring, 0, queue->data + queue->used, size);
			queue->used += size;
		} else {
			size = copy_selectively(drain, ring, size);
		}
		ring_release(ring, size);
		check_fill(drain, i, size);
	}
}

static void *drain_thread(void *data)
{
	Drain *drain = data;
	/* On Linux this is the thread's alone. Without the privilege it keeps the usual one. */
	setpriority(PRIO_PROCESS, gettid(), DRAIN_NICENESS);

	unsigned count = drain->rings->len;
	g_autofree struct pollfd *fds = g_new(struct pollfd, count + 1);
	for (unsigned i = 0; i < count; i++)
		fds[i] = (struct pollfd){ g_array_index(drain->rings, struct ring, i).fd, POLLIN };
	fds[count] = (struct pollfd){ drain->stop_fd, POLLIN };

	for (;;) {
		poll(fds, count + 1, -1);
		if (fds[count].revents)
			return NULL;
		g_mutex_lock(&drain->lock);
		empty_rings(drain);
		count_pass(drain);
		bool announce = !drain->announced &&
				(!drain->reader_busy || drain->filling.used >= drain->large_batch);
		drain->announced |= announce;
		g_mutex_unlock(&drain->lock);
		if (announce)
			eventfd_write(drain->ready_fd, 1);
	}
}

/* Pages count as memory only once they are written. */
static struct error *queue_init(struct queue *queue, size_t capacity)
{
	void *data = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (data == MAP_FAILED)
		return error_errno(errno, "reserving %zu MiB for drained records", capacity >> 20);
	madvise(data, capacity, MADV_NOHUGEPAGE);
	queue->data = data;
	queue->run_ends = g_new(size_t, RUNS_MAX);
	queue->dropped = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return NULL;
}

static void queue_reset(struct queue *queue)
{
	queue->touched = MAX(queue->touched, queue->used);
	queue->used = queue->run_count = 0;
	g_hash_table_remove_all(queue->dropped);
}

/* A small batch shows that a burst is over. */
static void queue_shrink(struct queue *empty, size_t batch_size, size_t large_batch)
{
	size_t kept = MAX(QUEUE_KEPT_SIZE, 2 * large_batch);
	if (empty->touched > kept && batch_size <= kept / 4) {
		madvise(empty->data + kept, empty->touched - kept, MADV_DONTNEED);
		empty->touched = kept;
	}
}

static void queue_clear(struct queue *queue, size_t capacity)
{
	if (!queue->data)
		return;
	munmap(queue->data, capacity);
	g_free(queue->run_ends);
	g_hash_table_unref(queue->dropped);
}

struct error *drain_start(GArray *rings, size_t capacity, size_t large_batch, Drain **drain)
{
	g_autoptr(Drain) made = g_new0(Drain, 1);
	g_mutex_init(&made->lock);
	made->rings = rings;
	made->capacity = capacity;
	made->large_batch = large_batch;
	made->fills = g_new0(uint64_t, rings->len);
	made->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	made->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (made->ready_fd < 0 || made->stop_fd < 0)
		return error_errno(errno, "creating an eventfd");
	TRY(queue_init(&made->filling, capacity));
	TRY(queue_init(&made->taken, capacity));

	g_autoptr(GError) failure = NULL;
	made->thread = g_thread_try_new("drain", drain_thread, made, &failure);
	if (!made->thread)
		return error_new(ERROR_FAILED, "starting to drain: %s", failure->message);
	*drain = g_steal_pointer(&made);
	return NULL;
}

void drain_free(Drain *drain)
{
	if (!drain)
		return;
	if (drain->thread) {
		eventfd_write(drain->stop_fd, 1);
		g_thread_join(drain->thread);
	}
	queue_clear(&drain->filling, drain->capacity);
	queue_clear(&drain->taken, drain->capacity);
	fd_close(drain->ready_fd);
	fd_close(drain->stop_fd);
	g_mutex_clear(&drain->lock);
	event_table_free(drain->copying);
	g_free(drain->fills);
	g_free(drain);
}

struct error *drain_learn_events(Drain *drain, const EventTable *events)
{
	EventTable *copying;
	TRY(stack_trim_events(events, &copying));
	g_mutex_lock(&drain->lock);
	g_autoptr(EventTable) before = drain->copying;
	drain->copying = copying;
	g_mutex_unlock(&drain->lock);
	return NULL;
}

void drain_count_passes(Drain *drain, uint32_t *passes)
{
	g_mutex_lock(&drain->lock);
	drain->passes = passes;
	count_pass(drain);
	g_mutex_unlock(&drain->lock);
}

int drain_ready_fd(const Drain *drain)
{
	return drain->ready_fd;
}

uint64_t drain_count_fills(Drain *drain, unsigned ring_index)
{
	g_mutex_lock(&drain->lock);
	check_fill(drain, ring_index, 0);
	uint64_t fills = drain->fills[ring_index];
	g_mutex_unlock(&drain->lock);
	return fills;
}

struct drain_batch drain_take(Drain *drain)
{
	eventfd_t ignored;
	eventfd_read(drain->ready_fd, &ignored);
	struct queue emptied = drain->taken;
	queue_reset(&emptied);

	g_mutex_lock(&drain->lock);
	empty_rings(drain);
	drain->taken = drain->filling;
	drain->filling = emptied;
	count_pass(drain);
	drain->announced = false;
	drain->reader_busy = drain->taken.used > 0;
	g_mutex_unlock(&drain->lock);
	const struct queue *taken = &drain->taken;
	return (struct drain_batch){
		{ taken->data, taken->used }, taken->dropped, taken->run_ends, taken->run_count
	};
}

void drain_give_back(Drain *drain)
{
	struct queue emptied = drain->taken;
	size_t batch_size = emptied.used;
	queue_reset(&emptied);
	queue_shrink(&emptied, batch_size, drain->large_batch);
	drain->taken = emptied;

	g_mutex_lock(&drain->lock);
	if (drain->filling.used == 0 && g_hash_table_size(drain->filling.dropped) == 0) {
		drain->taken = drain->filling;
		drain->filling = emptied;
	}
	g_mutex_unlock(&drain->lock);
	queue_shrink(&drain->taken, batch_size, drain->large_batch);
}
