#include "collector/bursts/order_book.h"

#include <inttypes.h>
#include <xxhash.h>

#include "collector/bursts/target.h"
#include "shared/log.h"
#include "shared/periodic.h"

enum {
	SHARED_READ_INTERVAL_US = G_USEC_PER_SEC / 10,
	/* A catalog of its own changes only through this collector, which then says so. */
	OWN_READ_INTERVAL_US = G_USEC_PER_SEC,
	AWAITED_READ_WITHIN_US = G_USEC_PER_SEC / 50,
	FRESH_FOR_US = 2 * G_USEC_PER_SEC,
	/* A regular expression has a limit on all of its slow matches together. */
	RELOAD_INTERVAL_US = 60 * G_USEC_PER_SEC,
	PRESENT_BETWEEN_POLLS_US = 2 * G_USEC_PER_SEC,
};

struct entry {
	Target *target;
	GHashTable *chosen; /* its hosts, if the target reads pods */
	int64_t end_ns;
	char *text; /* the order, as JSON */
	uint64_t hash;
};

/* The active bursts at one revision. It is reference-counted, and never changes. */
typedef struct snapshot {
	int64_t revision, loaded_us;
	GArray *entries;
} Snapshot;

/* It is reference-counted, and a pointer to it is also one to its poll. */
struct waiting_agent {
	OrdersPoll poll;
	OrderBook *book;
	GList link;
	int64_t arrived_us, left_us;
	int64_t known_revision; /* these two are in its tag */
	uint64_t known_hash;
	int64_t unchanged_at; /* a revision at which it has the orders that it knows, or -1 */
};

struct order_book {
	Catalog *catalog;
	void (*on_change)(void *context);
	void *context;
	Periodic *thread;
	bool is_failing; /* only the thread uses it */

	GMutex lock;
	Snapshot *snapshot;
	int64_t read_us;    /* when the last read that succeeded began, or 0 */
	int64_t changed_us; /* when this collector last changed the catalog's bursts, or 0 */
	bool is_awaited;    /* an agent waits for the next read */
	GQueue waiting, between_polls;
	GHashTable *expected; /* the second as a set, by host and agent */
};

static void entry_clear(void *data)
{
	struct entry *entry = data;
	target_free(entry->target);
	g_clear_pointer(&entry->chosen, g_hash_table_unref);
	g_free(entry->text);
}

static Snapshot *snapshot_new(int64_t revision)
{
	Snapshot *snapshot = g_atomic_rc_box_new(Snapshot);
	*snapshot = (Snapshot){ revision, g_get_monotonic_time(),
				g_array_new(false, true, sizeof(struct entry)) };
	g_array_set_clear_func(snapshot->entries, entry_clear);
	return snapshot;
}

static void snapshot_clear(void *data)
{
	g_array_unref(((Snapshot *)data)->entries);
}

static void snapshot_unref(Snapshot *snapshot)
{
	g_atomic_rc_box_release_full(snapshot, snapshot_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_unref)

static struct error *add_entry(Snapshot *snapshot, Transaction *transaction,
			       const StoredBurst *burst)
{
	Order order = {
		.start_ns = burst->start_ns,
		.end_ns = burst->end_ns == BURST_NO_END ? 0 : burst->end_ns,
		.groups = burst->spec->groups,
		.ordered_by = burst->ordered.token_name,
	};
	struct entry entry = { .end_ns = burst->end_ns };

	TRY(target_new(burst->spec, burst->scope, &entry.target));
	g_strlcpy(order.id, burst->id, sizeof(order.id));
	g_autoptr(json_t) object = order_to_json(&order);
	entry.text = json_dumps(object, JSON_COMPACT);
	entry.hash = XXH3_64bits(order.id, BURST_ID_SIZE);
	entry.chosen = target_reads_pods(entry.target) ? host_set_new() : NULL;
	g_array_append_val(snapshot->entries, entry);
	return entry.chosen ? catalog_list_chosen_hosts(transaction, burst->row, entry.chosen)
			    : NULL;
}

/* Leaves *loaded NULL if the book's snapshot will do. */
static struct error *read_catalog(OrderBook *book, Snapshot **loaded)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t revision = 0;

	TRY(transaction_begin(book->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_get_burst_revision(transaction, &revision));
	if (revision == book->snapshot->revision &&
	    g_get_monotonic_time() - book->snapshot->loaded_us < RELOAD_INTERVAL_US)
		return NULL;

	g_autoptr(GPtrArray) bursts = stored_bursts_new();
	g_autoptr(Snapshot) snapshot = snapshot_new(revision);
	TRY(catalog_list_active_bursts(
		transaction, catalog_now(book->catalog, NULL) - ORDER_LINGERS_NS, bursts));
	for (unsigned i = 0; i < bursts->len; i++)
		TRY(add_entry(snapshot, transaction, bursts->pdata[i]));
	*loaded = g_steal_pointer(&snapshot);
	return NULL;
}

/* Takes loaded, which may be NULL. Returns whether a waiting agent may now have an answer. */
static bool publish(OrderBook *book, Snapshot *loaded, int64_t began_us)
{
	g_autoptr(Snapshot) old = NULL;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);
	bool is_news = book->is_awaited || (loaded && loaded->revision != book->snapshot->revision);

	if (loaded) {
		old = book->snapshot;
		book->snapshot = loaded;
	}
	book->read_us = began_us;
	book->is_awaited = false;
	return is_news;
}

static void agent_clear(void *data)
{
	OrdersPoll *poll = data;
	g_free(poll->host);
	g_free(poll->agent);
	json_decref(poll->labels);
	g_free(poll->tag);
}

static void agent_unref(void *agent)
{
	g_atomic_rc_box_release_full(agent, agent_clear);
}

static unsigned agent_hash(const void *data)
{
	const OrdersPoll *poll = data;
	return g_str_hash(poll->host) * 31 + g_str_hash(poll->agent);
}

static int agent_equal(const void *a, const void *b)
{
	const OrdersPoll *one = a, *other = b;
	return g_str_equal(one->host, other->host) && g_str_equal(one->agent, other->agent);
}

/* Forgets the last poll of this agent. The caller holds the lock. */
static void stop_expecting(OrderBook *book, const WaitingAgent *agent)
{
	WaitingAgent *last = g_hash_table_lookup(book->expected, agent);

	if (!last)
		return;
	g_queue_unlink(&book->between_polls, &last->link);
	g_hash_table_remove(book->expected, last);
}

/* Returns whether any agent is left. */
static bool forget_absent_agents(OrderBook *book, int64_t before_us)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);

	for (WaitingAgent *agent; (agent = g_queue_peek_head(&book->between_polls));) {
		if (agent->left_us >= before_us)
			return true;
		stop_expecting(book, agent);
	}
	return book->waiting.length > 0;
}

static int64_t watch_catalog(void *data)
{
	OrderBook *book = data;
	int64_t began_us = g_get_monotonic_time();
	Snapshot *loaded = NULL;
	struct error *err = read_catalog(book, &loaded);
	bool failed_before = book->is_failing;

	book->is_failing = err != NULL;
	if (failed_before && err)
		error_free(err);
	else if (err)
		log_as_warning(error_wrap(err, "agents get no new orders"));
	else if (publish(book, loaded, began_us))
		book->on_change(book->context);

	if (!forget_absent_agents(book, began_us - PRESENT_BETWEEN_POLLS_US))
		return PERIODIC_UNTIL_WOKEN;
	return catalog_is_shared(book->catalog) ? SHARED_READ_INTERVAL_US : OWN_READ_INTERVAL_US;
}

OrderBook *order_book_new(Catalog *catalog, void (*on_change)(void *context), void *context)
{
	OrderBook *book = g_new(OrderBook, 1);
	*book = (OrderBook){ catalog, on_change, context, .snapshot = snapshot_new(0) };
	book->expected = g_hash_table_new_full(agent_hash, agent_equal, agent_unref, NULL);
	g_mutex_init(&book->lock);
	periodic_start(&(struct periodic_options){ "order-book", watch_catalog, book,
						   PERIODIC_UNTIL_WOKEN },
		       &book->thread);
	return book;
}

/* The caller holds the lock. */
static void read_within(OrderBook *book, int64_t wait_us)
{
	if (book->thread)
		periodic_wake_within(book->thread, wait_us);
}

void order_book_stop(OrderBook *book)
{
	g_mutex_lock(&book->lock);
	Periodic *thread = g_steal_pointer(&book->thread);
	g_mutex_unlock(&book->lock);
	periodic_free(thread);
}

void order_book_free(OrderBook *book)
{
	order_book_stop(book);
	g_hash_table_unref(book->expected);
	snapshot_unref(book->snapshot);
	g_mutex_clear(&book->lock);
	g_free(book);
}

void order_book_refresh(OrderBook *book)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);

	/* Until that read, an agent that has just come must not get the orders from before. */
	book->changed_us = g_get_monotonic_time();
	read_within(book, 0);
}

/* A tag is "REVISION-HASH". The hash of no orders is 1, so a text that is no tag matches none. */
static void read_tag(WaitingAgent *agent)
{
	char *end = NULL;

	if (!agent->poll.tag)
		return;
	agent->known_revision = g_ascii_strtoll(agent->poll.tag, &end, 16);
	agent->known_hash = *end == '-' ? g_ascii_strtoull(end + 1, NULL, 16) : 0;
}

WaitingAgent *order_book_enter(OrderBook *book, OrdersPoll *poll)
{
	WaitingAgent *agent = g_atomic_rc_box_new(WaitingAgent);
	*agent = (WaitingAgent){ *poll, book, .link.data = agent,
				 .arrived_us = g_get_monotonic_time(), .unchanged_at = -1 };
	g_free(poll);
	read_tag(agent);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);
	if (!book->waiting.length)
		read_within(book, SHARED_READ_INTERVAL_US);
	stop_expecting(book, agent);
	g_queue_push_tail_link(&book->waiting, &agent->link);
	return agent;
}

void order_book_leave(WaitingAgent *agent, bool hung_up)
{
	OrderBook *book = agent->book;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);

	g_queue_unlink(&book->waiting, &agent->link);
	if (hung_up) {
		agent_unref(agent);
		return;
	}
	agent->left_us = g_get_monotonic_time();
	stop_expecting(book, agent);
	g_hash_table_add(book->expected, agent);
	g_queue_push_tail_link(&book->between_polls, &agent->link);
}

/*
 * An agent may come from a collector that has read the catalog later than this one. An answer from
 * an older revision would take back a new order, or bring back a cancelled one. So this returns
 * NULL then, and has the catalog read. That read settles it, also if the catalog has been restored.
 */
static Snapshot *snapshot_for(const WaitingAgent *agent)
{
	OrderBook *book = agent->book;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);
	bool is_fresh = book->read_us > book->changed_us &&
			g_get_monotonic_time() - book->read_us < FRESH_FOR_US;

	if (is_fresh && (book->snapshot->revision >= agent->known_revision ||
			 book->read_us > agent->arrived_us))
		return g_atomic_rc_box_acquire(book->snapshot);
	book->is_awaited = true;
	read_within(book, AWAITED_READ_WITHIN_US);
	return NULL;
}

/* Appends the agent's orders to list, and returns their hash. */
static uint64_t list_orders(const Snapshot *snapshot, const WaitingAgent *agent, GString *list)
{
	int64_t ended_ns = catalog_now(agent->book->catalog, NULL) - ORDER_LINGERS_NS;
	uint64_t hash = 1;
	unsigned count = 0;

	for (unsigned i = 0; i < snapshot->entries->len && count < ORDERS_MAX; i++) {
		const struct entry *entry = &g_array_index(snapshot->entries, struct entry, i);

		if (entry->end_ns <= ended_ns || !target_takes(entry->target, agent->poll.host,
							       agent->poll.labels, entry->chosen))
			continue;
		if (count++)
			g_string_append_c(list, ',');
		g_string_append(list, entry->text);
		hash += entry->hash;
	}
	return hash;
}

GBytes *order_book_answer(WaitingAgent *agent, bool even_if_unchanged)
{
	g_autoptr(Snapshot) snapshot = snapshot_for(agent);
	if (!snapshot || (!even_if_unchanged && agent->unchanged_at == snapshot->revision))
		return NULL;

	g_autoptr(GString) list = g_string_new(NULL);
	uint64_t hash = list_orders(snapshot, agent, list);
	if (hash == agent->known_hash && !even_if_unchanged) {
		agent->unchanged_at = snapshot->revision;
		return NULL;
	}
	char *body = g_strdup_printf("{\"tag\":\"%" PRIx64 "-%" PRIx64 "\",\"orders\":[%s]}\n",
				     (uint64_t)snapshot->revision, hash, list->str);
	return g_bytes_new_take(body, strlen(body));
}

GPtrArray *order_book_list_agents(OrderBook *book)
{
	GPtrArray *polls = g_ptr_array_new_with_free_func(agent_unref);
	const GQueue *queues[] = { &book->waiting, &book->between_polls };
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&book->lock);

	for (size_t i = 0; i < G_N_ELEMENTS(queues); i++)
		for (GList *link = queues[i]->head; link; link = link->next)
			g_ptr_array_add(polls, g_atomic_rc_box_acquire(link->data));
	return polls;
}
