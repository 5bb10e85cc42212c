#include "collector/store/query_queue.h"

#include <malloc.h>
#include <time.h>

#include "collector/store/allocator.h"
#include "shared/periodic.h"
#include "shared/units.h"

enum {
	ROUND_US = 20 * 1000,
	SCARCE_ROUND_US = 250 * 1000,
	/* An evicted query may be waiting for a lock of its evictor's, so this wait has to end. */
	EVICTION_WAIT_US = G_USEC_PER_SEC,
	/* Waiting for the catalog or for S3 takes a thread too, but no core. */
	WALL_TIME_PER_CPU_TIME = 10,
	GRANT_STEP = 64 << 10,
};

static const struct lane_limits {
	unsigned slots;
	unsigned sixteenths; /* of the pool */
	int64_t cpu_ns;      /* after which a query has to make way for those that wait */
} lanes[LANE_COUNT] = {
	[LANE_SHORT] = { 4, 1, 100 * NS_PER_MS },
	[LANE_MEDIUM] = { 2, 3, NS_PER_SECOND },
	[LANE_LONG] = { 2, 12, INT64_MAX },
};

enum ticket_state {
	TICKET_NEW,
	TICKET_WAITING,
	TICKET_RUNNING,
	TICKET_EVICTED, /* it has to stop, and has not yet */
	TICKET_SENDING, /* it only holds memory */
};

struct ticket {
	QueryQueue *queue;
	ticket_starter *start;
	void *context;
	uint64_t serial; /* lower is older */
	atomic_int_least64_t used, cpu_ns;
	atomic_bool cancelled, interrupted;

	/* These change under the queue's mutex. */
	GList link;
	_Atomic enum ticket_state state;
	enum lane lane;
	enum lane memory_lane; /* its own, or a later one that had room */
	atomic_int_least64_t granted;
	int64_t reserved; /* for this turn, against younger tickets */
	int64_t needed;   /* the most that it has asked for in any turn */
	int64_t reply_bytes;
	int64_t since_us; /* in its state */
};

struct query_queue {
	struct memory_pool *pool;
	Periodic *thread;
	atomic_bool has_garbage; /* a large query has freed its memory */
	atomic_bool is_scarce;   /* as the allocator was last told */

	GMutex mutex;
	GCond released;
	/* Each has the oldest first. */
	GQueue active, waiting[LANE_COUNT];
	bool newest_is_next[LANE_COUNT];
	uint64_t last_serial;
	uint64_t restarts, cancellations, waited_us;
	bool stopped;
};

#define for_each_ticket(ticket, list)                                                              \
	for (Ticket * (ticket) = ticket_at((list)->head); (ticket);                                \
	     (ticket) = ticket_at((ticket)->link.next))

static Ticket *ticket_at(const GList *link)
{
	return link ? link->data : NULL;
}

static GQueue *list_of(const Ticket *ticket)
{
	QueryQueue *queue = ticket->queue;

	return ticket->state == TICKET_WAITING ? &queue->waiting[ticket->lane] : &queue->active;
}

static void set_state(Ticket *ticket, enum ticket_state state)
{
	if (ticket->state != TICKET_NEW)
		g_queue_unlink(list_of(ticket), &ticket->link);
	ticket->state = state;
	ticket->since_us = g_get_monotonic_time();
	if (state == TICKET_NEW)
		return;

	GList *older = list_of(ticket)->tail;
	while (older && ticket_at(older)->serial > ticket->serial)
		older = older->prev;
	g_queue_insert_after_link(list_of(ticket), older, &ticket->link);
}

static int64_t capacity(const QueryQueue *queue, enum lane lane)
{
	const struct memory_pool *pool = queue->pool;

	return lane == LANE_LONG ? memory_pool_query_limit(pool)
				 : pool->size / 16 * lanes[lane].sixteenths;
}

static bool is_overdue(const Ticket *ticket)
{
	int64_t wall_ns = (g_get_monotonic_time() - ticket->since_us) * 1000;

	return ticket->state == TICKET_RUNNING &&
	       MAX(ticket->cpu_ns, wall_ns / WALL_TIME_PER_CPU_TIME) > lanes[ticket->lane].cpu_ns;
}

/* Whether ticket may take the memory of other, in other's memory lane. */
static bool yields_to(const Ticket *other, const Ticket *ticket)
{
	return other->state == TICKET_RUNNING &&
	       (other->serial > ticket->serial || ticket->state == TICKET_SENDING ||
		(other->memory_lane != LANE_LONG && is_overdue(other)));
}

/* The memory that others hold in a lane, as one ticket sees it. */
struct holdings {
	int64_t all;
	int64_t yielding; /* that it may take */
	int64_t evicted;  /* that is on its way back */
	int64_t sending;  /* that waits for clients */
	int64_t sending_of_elders;
};

static struct holdings holdings_beside(const Ticket *ticket, enum lane lane)
{
	struct holdings held = { 0 };

	for_each_ticket(other, &ticket->queue->active) {
		if (other == ticket || other->memory_lane != lane)
			continue;

		bool is_older = other->serial < ticket->serial;
		int64_t bytes = MAX(other->granted, is_older ? other->reserved : 0);
		held.all += bytes;
		held.yielding += yields_to(other, ticket) ? bytes : 0;
		held.evicted += other->state == TICKET_EVICTED ? bytes : 0;
		held.sending += other->state == TICKET_SENDING ? bytes : 0;
		held.sending_of_elders += other->state == TICKET_SENDING && is_older ? bytes : 0;
	}
	return held;
}

static int64_t free_bytes(const Ticket *ticket, enum lane lane)
{
	return capacity(ticket->queue, lane) - holdings_beside(ticket, lane).all;
}

/* It will wait in this lane, or in a later one that it has outgrown this one for. */
static void evict(Ticket *ticket, enum lane lane)
{
	ticket->lane = MAX(lane, ticket->lane + is_overdue(ticket));
	ticket->reserved = 0;
	set_state(ticket, TICKET_EVICTED);
	g_cond_broadcast(&ticket->queue->released);
}

/* Deciding which tickets run. */

static bool has_free_slot(const QueryQueue *queue, enum lane lane)
{
	unsigned in_lane = 0;
	unsigned threads = 0;

	for_each_ticket(ticket, &queue->active) {
		threads += ticket->state != TICKET_SENDING;
		in_lane += ticket->state == TICKET_RUNNING && ticket->lane == lane;
	}
	return in_lane < lanes[lane].slots && threads < QUERY_THREADS_MAX;
}

static void start(Ticket *ticket)
{
	ticket->queue->waited_us += g_get_monotonic_time() - ticket->since_us;
	set_state(ticket, TICKET_RUNNING);
	ticket->memory_lane = ticket->lane;
	ticket->cpu_ns = 0;
	ticket->interrupted = false;
	ticket->start(ticket->context);
}

/* It reserves twice what it has needed so far, so that it is started again only a few times. */
static bool start_if_it_fits(Ticket *ticket)
{
	struct holdings held = holdings_beside(ticket, ticket->lane);
	int64_t size = capacity(ticket->queue, ticket->lane);
	int64_t wanted = MAX(ticket->needed, MIN(2 * ticket->needed, size - held.sending));

	if (wanted && wanted > size - (held.all - held.yielding))
		return false;
	ticket->reserved = wanted;
	start(ticket);
	return true;
}

/* A client may read for hours, which is no reason to hold up the queries behind this one. */
static bool waits_for_older_answers(const Ticket *ticket)
{
	return ticket->needed > capacity(ticket->queue, ticket->lane) -
					holdings_beside(ticket, ticket->lane).sending_of_elders;
}

static bool may_pass_waiting(const Ticket *ticket, enum lane lane)
{
	for_each_ticket(other, &ticket->queue->waiting[lane]) {
		if (other->serial < ticket->serial && !waits_for_older_answers(other))
			return false;
	}
	return true;
}

static void start_long(QueryQueue *queue)
{
	for (GList *link = queue->waiting[LANE_LONG].head;
	     link && has_free_slot(queue, LANE_LONG);) {
		Ticket *ticket = link->data;

		link = link->next;
		if (!start_if_it_fits(ticket) && !waits_for_older_answers(ticket))
			return;
	}
}

/* Lets an overdue query go on in a later lane, if that has room and nobody waits for it. */
static bool move_on(Ticket *ticket)
{
	for (enum lane lane = ticket->lane + 1; lane < LANE_COUNT; lane++) {
		enum lane memory_lane = MAX(lane, ticket->memory_lane);

		if (has_free_slot(ticket->queue, lane) && may_pass_waiting(ticket, lane) &&
		    ticket->granted <= free_bytes(ticket, memory_lane)) {
			ticket->lane = lane;
			ticket->memory_lane = memory_lane;
			return true;
		}
	}
	return false;
}

/* If none can move on, it evicts the youngest that is overdue, which loses the least. */
static bool vacate_slot(QueryQueue *queue, enum lane lane)
{
	Ticket *youngest = NULL;

	for_each_ticket(ticket, &queue->active) {
		if (ticket->lane != lane || !is_overdue(ticket))
			continue;
		if (move_on(ticket))
			return true;
		youngest = ticket;
	}
	if (youngest)
		evict(youngest, lane);
	return youngest;
}

/* The first lane, from this one on, where the ticket would not have to wait for a client. */
static enum lane lane_with_room(const Ticket *ticket, enum lane lane)
{
	while (lane < LANE_LONG && ticket->needed > capacity(ticket->queue, lane) -
							    holdings_beside(ticket, lane).sending)
		lane++;
	return lane;
}

static void wait_in(Ticket *ticket, enum lane lane)
{
	int64_t since_us = ticket->state == TICKET_WAITING ? ticket->since_us : 0;

	set_state(ticket, TICKET_NEW);
	ticket->lane = lane;
	set_state(ticket, TICKET_WAITING);
	ticket->since_us = since_us ?: ticket->since_us;
}

/*
 * The oldest and the newest take turns. So a cheap query does not wait until a burst of dear ones
 * before it has been tried, and yet none starves.
 */
static void start_cheap(QueryQueue *queue, enum lane lane)
{
	GQueue *waiting = &queue->waiting[lane];

	while (waiting->length && (has_free_slot(queue, lane) ||
				   (vacate_slot(queue, lane) && has_free_slot(queue, lane)))) {
		bool newest = queue->newest_is_next[lane];
		Ticket *ticket = ticket_at(newest ? waiting->tail : waiting->head);
		enum lane roomy = lane_with_room(ticket, lane);

		if (roomy != lane)
			wait_in(ticket, roomy);
		else if (!start_if_it_fits(ticket) && !newest)
			return;
		queue->newest_is_next[lane] = !newest;
	}
}

static bool has_waiting(const QueryQueue *queue)
{
	for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
		if (queue->waiting[lane].length)
			return true;
	}
	return false;
}

/* Call it after every change that may have made room. */
static void dispatch(QueryQueue *queue)
{
	for (enum lane lane = 0; lane < LANE_LONG; lane++)
		start_cheap(queue, lane);
	start_long(queue);
	g_cond_broadcast(&queue->released);
	/* Queries become overdue without any event. */
	if (has_waiting(queue))
		periodic_wake_within(queue->thread, ROUND_US);
}

static bool memory_is_scarce(const QueryQueue *queue)
{
	return queue->pool->used > queue->pool->size / 2;
}

static int64_t run_round(void *data)
{
	QueryQueue *queue = data;

	g_mutex_lock(&queue->mutex);
	dispatch(queue);
	g_mutex_unlock(&queue->mutex);

	bool scarce = memory_is_scarce(queue);
	if (atomic_exchange(&queue->is_scarce, scarce) != scarce) {
		allocator_set_scarce(scarce);
		if (scarce)
			queue->has_garbage = true;
	}
	/* The allocator would keep small pieces in an arena that the next query may not use. */
	if (atomic_exchange(&queue->has_garbage, false))
		malloc_trim(0);
	return scarce ? SCARCE_ROUND_US : PERIODIC_UNTIL_WOKEN;
}

/* Granting memory. */

static void evict_until_free(Ticket *ticket, enum lane lane, int64_t bytes)
{
	struct holdings held = holdings_beside(ticket, lane);
	int64_t lacking = bytes - (capacity(ticket->queue, lane) - (held.all - held.evicted));

	for (GList *link = ticket->queue->active.tail; link && lacking > 0;) {
		Ticket *other = link->data;

		link = link->prev;
		if (other == ticket || other->memory_lane != lane || !yields_to(other, ticket))
			continue;

		int64_t bytes_held =
			MAX(other->granted, other->serial < ticket->serial ? other->reserved : 0);
		if (bytes_held)
			evict(other, other->lane);
		lacking -= bytes_held;
	}
}

static void wait_for_evicted(Ticket *ticket)
{
	QueryQueue *queue = ticket->queue;

	while (ticket->state == TICKET_RUNNING && !ticket->cancelled &&
	       ticket->granted > free_bytes(ticket, ticket->memory_lane)) {
		int64_t deadline_us = 0;

		for_each_ticket(other, &queue->active) {
			if (other->state == TICKET_EVICTED &&
			    other->memory_lane == ticket->memory_lane)
				deadline_us = MAX(deadline_us, other->since_us + EVICTION_WAIT_US);
		}
		if (deadline_us <= g_get_monotonic_time())
			return;
		g_cond_wait_until(&queue->released, &queue->mutex, deadline_us);
	}
}

/* It gets a little more if that is free, so that few charges need the mutex. */
static void grant(Ticket *ticket, enum lane lane, int64_t bytes)
{
	ticket->memory_lane = lane;
	ticket->granted =
		MAX(bytes, MIN(bytes + bytes / 32 + GRANT_STEP, free_bytes(ticket, lane)));
	evict_until_free(ticket, lane, bytes);
}

/* Answers may fill only half of a cheap lane, or slow clients could close it. */
static bool may_send_from(const Ticket *ticket, enum lane lane, int64_t bytes)
{
	return lane == LANE_LONG ||
	       holdings_beside(ticket, lane).sending + bytes <= capacity(ticket->queue, lane) / 2;
}

/* An answer that has begun cannot start again, so it gets what it asks for. */
static void grow_while_sending(Ticket *ticket, int64_t bytes)
{
	enum lane lane = ticket->memory_lane;

	while (!may_send_from(ticket, lane, bytes))
		lane++;
	grant(ticket, lane, bytes);
}

static bool has_room(const Ticket *ticket, enum lane lane, int64_t bytes, bool by_evicting)
{
	struct holdings held = holdings_beside(ticket, lane);
	int64_t obtainable = by_evicting ? held.yielding + held.evicted : 0;

	return bytes <= capacity(ticket->queue, lane) - held.all + obtainable;
}

static void grow_while_running(Ticket *ticket, int64_t bytes)
{
	for (int by_evicting = 0; by_evicting <= 1; by_evicting++) {
		for (enum lane lane = ticket->memory_lane; lane < LANE_COUNT; lane++) {
			if (has_room(ticket, lane, bytes, by_evicting)) {
				grant(ticket, lane, bytes);
				wait_for_evicted(ticket);
				return;
			}
		}
	}
	evict(ticket, ticket->lane);
}

static void grow(Ticket *ticket)
{
	int64_t bytes = MIN(ticket->used, capacity(ticket->queue, LANE_LONG));

	ticket->needed = MAX(ticket->needed, bytes);
	if (bytes <= ticket->granted)
		return;
	if (ticket->state == TICKET_SENDING)
		grow_while_sending(ticket, bytes);
	else if (ticket->state == TICKET_RUNNING)
		grow_while_running(ticket, bytes);
}

static void note_garbage(const Ticket *ticket)
{
	if (ticket->granted <= capacity(ticket->queue, LANE_SHORT))
		return;
	ticket->queue->has_garbage = true;
	periodic_wake(ticket->queue->thread);
}

/* The queue. */

QueryQueue *query_queue_new(struct memory_pool *pool)
{
	QueryQueue *queue = g_new0(QueryQueue, 1);

	queue->pool = pool;
	g_mutex_init(&queue->mutex);
	g_cond_init(&queue->released);
	periodic_start(
		&(struct periodic_options){ "queue", run_round, queue, PERIODIC_UNTIL_WOKEN },
		&queue->thread);
	return queue;
}

void query_queue_free(QueryQueue *queue)
{
	if (!queue)
		return;
	periodic_free(queue->thread);
	g_cond_clear(&queue->released);
	g_mutex_clear(&queue->mutex);
	g_free(queue);
}

/* A ticket that waits is started, only to end. */
static void cancel(Ticket *ticket)
{
	ticket->cancelled = true;
	if (ticket->state != TICKET_WAITING)
		return;
	set_state(ticket, TICKET_NEW);
	ticket->start(ticket->context);
}

void query_queue_stop(QueryQueue *queue)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&queue->mutex);

	queue->stopped = true;
	for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
		while (queue->waiting[lane].head)
			cancel(queue->waiting[lane].head->data);
	}
}

struct query_queue_stats query_queue_stats(QueryQueue *queue)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&queue->mutex);
	struct query_queue_stats stats = { .restarts = queue->restarts,
					   .cancellations = queue->cancellations,
					   .waited_us = queue->waited_us };

	for (enum lane lane = 0; lane < LANE_COUNT; lane++)
		stats.waiting[lane] = queue->waiting[lane].length;
	for_each_ticket(ticket, &queue->active)
		stats.running[ticket->lane] += ticket->state != TICKET_SENDING;
	return stats;
}

/* Tickets. */

Ticket *ticket_new(QueryQueue *queue, ticket_starter *starter, void *context)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&queue->mutex);
	Ticket *ticket = g_atomic_rc_box_new0(Ticket);

	ticket->queue = queue;
	ticket->start = starter;
	ticket->context = context;
	ticket->serial = ++queue->last_serial;
	ticket->link.data = ticket;
	return ticket;
}

Ticket *ticket_ref(Ticket *ticket)
{
	return g_atomic_rc_box_acquire(ticket);
}

static void drop_reply_bytes(Ticket *ticket)
{
	ticket_count(ticket, -ticket->reply_bytes);
	ticket->reply_bytes = 0;
}

static void ticket_clear(void *data)
{
	Ticket *ticket = data;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ticket->queue->mutex);

	drop_reply_bytes(ticket);
	note_garbage(ticket);
	set_state(ticket, TICKET_NEW);
	dispatch(ticket->queue);
}

void ticket_unref(Ticket *ticket)
{
	if (ticket)
		g_atomic_rc_box_release_full(ticket, ticket_clear);
}

struct memory_pool *ticket_pool(const Ticket *ticket)
{
	return ticket->queue->pool;
}

/* One that is started again keeps its place, so only older ones count against it. */
static bool lane_is_full(const Ticket *ticket, enum lane lane)
{
	unsigned older = 0;

	for_each_ticket(other, &ticket->queue->waiting[lane])
		older += other->serial < ticket->serial;
	return older >= LANE_WAITING_MAX;
}

bool ticket_enqueue(Ticket *ticket)
{
	QueryQueue *queue = ticket->queue;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&queue->mutex);
	enum lane lane = lane_with_room(ticket, ticket->lane);

	if (lane_is_full(ticket, lane))
		return false;
	queue->restarts += ticket->state != TICKET_NEW;
	drop_reply_bytes(ticket);
	note_garbage(ticket);
	ticket->granted = ticket->reserved = 0;
	wait_in(ticket, lane);
	if (queue->stopped || ticket->cancelled)
		cancel(ticket);
	dispatch(queue);
	return true;
}

/* An answer in the long lane may hold up those that wait there, so it must not pass them. */
static bool find_room_to_send(Ticket *ticket, int64_t bytes)
{
	for (enum lane lane = ticket->memory_lane; lane < LANE_COUNT; lane++) {
		if (may_send_from(ticket, lane, bytes) &&
		    (lane == ticket->memory_lane || bytes <= free_bytes(ticket, lane)) &&
		    (lane != LANE_LONG || lane == ticket->lane || may_pass_waiting(ticket, lane))) {
			ticket->memory_lane = lane;
			return true;
		}
	}
	evict(ticket, LANE_LONG);
	return false;
}

bool ticket_finish(Ticket *ticket, int64_t reply_bytes)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ticket->queue->mutex);

	if (ticket->interrupted)
		return false;
	ticket->reply_bytes = reply_bytes;
	ticket_count(ticket, reply_bytes);

	int64_t bytes = MIN(ticket->used, capacity(ticket->queue, LANE_LONG));
	grow(ticket);
	if (bytes && (ticket->state != TICKET_RUNNING || !find_room_to_send(ticket, bytes)))
		return false;
	note_garbage(ticket);
	ticket->granted = bytes;
	ticket->reserved = 0;
	set_state(ticket, TICKET_SENDING);
	dispatch(ticket->queue);
	return true;
}

void ticket_cancel(Ticket *ticket)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ticket->queue->mutex);

	ticket->queue->cancellations += !ticket->cancelled;
	cancel(ticket);
	dispatch(ticket->queue);
}

bool ticket_is_cancelled(const Ticket *ticket)
{
	return ticket->cancelled;
}

bool ticket_is_interrupted(const Ticket *ticket)
{
	return ticket->interrupted;
}

static int64_t read_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* A thread's CPU clock costs a system call, so it is read once in each tick of the coarse clock. */
static void count_cpu_time(Ticket *ticket)
{
	static _Thread_local struct {
		uint64_t serial;
		int64_t tick_ns, cpu_ns;
	} last;
	int64_t tick_ns = read_clock_ns(CLOCK_MONOTONIC_COARSE);

	if (last.serial == ticket->serial && last.tick_ns == tick_ns)
		return;

	int64_t cpu_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (last.serial == ticket->serial)
		ticket->cpu_ns += cpu_ns - last.cpu_ns;
	last.serial = ticket->serial;
	last.tick_ns = tick_ns;
	last.cpu_ns = cpu_ns;
}

struct error *ticket_check(Ticket *ticket)
{
	count_cpu_time(ticket);
	if (!ticket->cancelled && ticket->state != TICKET_EVICTED)
		return NULL;
	ticket->interrupted = true;
	return error_new(ERROR_UNAVAILABLE, "%s",
			 ticket->cancelled ? "the client has gone"
					   : "queries that came earlier need the memory");
}

int64_t ticket_count(Ticket *ticket, int64_t bytes)
{
	ticket_pool(ticket)->used += bytes;
	return atomic_fetch_add(&ticket->used, bytes) + bytes;
}

struct error *ticket_make_room(Ticket *ticket)
{
	QueryQueue *queue = ticket->queue;

	if (ticket->used > ticket->granted) {
		g_mutex_lock(&queue->mutex);
		grow(ticket);
		g_mutex_unlock(&queue->mutex);
		if (queue->pool->cache)
			decode_cache_trim(queue->pool->cache);
		if (!queue->is_scarce && memory_is_scarce(queue))
			periodic_wake(queue->thread);
	}
	return ticket_check(ticket);
}
