#include "agent/delivery/symbol_sender.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "agent/delivery/upload_lease.h"
#include "agent/host/host_clock.h"
#include "shared/log.h"
#include "shared/symbols/elf_file.h"
#include "shared/units.h"

/* The interval at which to poll for a file that another agent is sending. */
#define FIRST_POLL_NS (100 * NS_PER_MS)
#define LONGEST_POLL_NS (2 * NS_PER_SECOND)
#define LONGEST_HURRIED_POLL_NS (500 * NS_PER_MS)

/* After uploads that failed in a row: long enough for a waiting agent to take the lease. */
#define FIRST_YIELD_NS (3 * NS_PER_SECOND)
#define LONGEST_YIELD_NS (10 * NS_PER_SECOND)

/* After this the agent sends the file itself, whoever holds the lease. */
#define LONGEST_WAIT_NS (600 * NS_PER_SECOND)
#define LONGEST_HURRIED_WAIT_NS (30 * NS_PER_SECOND)

enum {
	HELD_OFFERS_MAX = 256, /* each may keep a file open */
};

/* The state of the attempts to deliver one module's file. */
struct retry_state {
	uint64_t due; /* of the next one */
	uint64_t waiting_since, poll_ns;
	unsigned failed_uploads;
	bool has_dwarf;
};

struct symbol_sender {
	Spool *spool;
	char *name; /* in its leases */
	atomic_bool hurried, stop_waiting;

	GMutex lock;
	GQueue fresh;    /* of Offer */
	GQueue deferred; /* those that are due later, the earliest first */
	GQueue held;     /* those that the spool had no room for */
	unsigned abandoned;

	/* The worker's own. */
	GHashTable *retries;    /* by module, in hexadecimal */
	uint64_t hurried_since; /* or 0 */
	bool announced_wait;
};

typedef struct {
	struct symbol_offer source;
	uint64_t due; /* while it is deferred */
	bool spool_was_full;
} Offer;

static void offer_free(Offer *offer)
{
	if (offer->source.release)
		offer->source.release(offer->source.context);
	g_free(offer);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Offer, offer_free)

SymbolSender *symbol_sender_new(Spool *spool)
{
	SymbolSender *sender = g_new0(SymbolSender, 1);
	sender->spool = spool;
	sender->name = g_uuid_string_random();
	sender->retries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_mutex_init(&sender->lock);
	return sender;
}

void symbol_sender_free(SymbolSender *sender)
{
	if (!sender)
		return;
	g_queue_clear_full(&sender->fresh, (GDestroyNotify)offer_free);
	g_queue_clear_full(&sender->held, (GDestroyNotify)offer_free);
	g_queue_clear_full(&sender->deferred, (GDestroyNotify)offer_free);
	g_hash_table_unref(sender->retries);
	g_mutex_clear(&sender->lock);
	g_free(sender->name);
	g_free(sender);
}

static void enqueue(SymbolSender *sender, GQueue *queue, Offer *offer)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	g_queue_push_tail(queue, offer);
}

static Offer *dequeue(SymbolSender *sender, GQueue *queue)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	return g_queue_pop_head(queue);
}

void symbol_sender_offer(SymbolSender *sender, const struct symbol_offer *offer)
{
	enqueue(sender, &sender->fresh, g_memdup2(&(Offer){ *offer }, sizeof(Offer)));
}

void symbol_sender_stop_waiting(SymbolSender *sender)
{
	sender->stop_waiting = true;
}

void symbol_sender_hurry(SymbolSender *sender)
{
	sender->hurried = true;
}

unsigned symbol_sender_pending(SymbolSender *sender)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	return sender->fresh.length + sender->deferred.length + sender->held.length +
	       sender->abandoned;
}

static int compare_modules(const void *a, const void *b)
{
	return memcmp(&((const Offer *)a)->source.module, &((const Offer *)b)->source.module,
		      sizeof(struct module_id));
}

/* Takes the offer. */
static void hold(SymbolSender *sender, Offer *offer)
{
	g_autoptr(Offer) evicted = NULL;
	offer->spool_was_full = true;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	if (g_queue_find_custom(&sender->held, offer, compare_modules)) {
		evicted = offer;
		return;
	}
	g_queue_push_tail(&sender->held, offer);
	if (sender->held.length > HELD_OFFERS_MAX) {
		evicted = g_queue_pop_head(&sender->held);
		sender->abandoned++;
	}
}

static struct error *write_scratch(SymbolSender *sender, const Offer *offer, bool in_memory,
				   struct payload *file)
{
	g_auto(Fd) fd = -1;
	TRY(spool_dir_scratch(spool_directory(sender->spool), in_memory, &fd));
	TRY(offer->source.write(offer->source.context, fd));
	struct stat status;
	if (fstat(fd, &status) != 0)
		return error_errno(errno, "writing a symbol file");
	*file = (struct payload){ .fd = fd_steal(&fd), .size = status.st_size };
	return NULL;
}

/* The caller closes file->fd. False if the offer has no symbols to give. */
static bool write_symbols(SymbolSender *sender, const Offer *offer, struct payload *file)
{
	*file = (struct payload){ .fd = -1 };
	struct error *err = write_scratch(sender, offer, false, file);
	/* Not every writer reports a full disk as such. */
	if (err && err->code != ERROR_NOT_FOUND) {
		error_free(err);
		err = write_scratch(sender, offer, true, file);
	}
	log_as_warning(err);
	return file->size > 0;
}

/* Takes the offer. */
static void spool_offer(SymbolSender *sender, Offer *taken)
{
	g_autoptr(Offer) offer = taken;
	char hex[MODULE_HEX_SIZE];
	module_id_hex(&offer->source.module, hex);
	if (spool_keep_file(sender->spool, SPOOL_SYMBOLS, hex))
		return;
	struct payload file;
	bool written = write_symbols(sender, offer, &file);
	g_auto(Fd) fd = file.fd;
	if (!written)
		return;
	g_autoptr(Error) err = spool_add_file(sender->spool, SPOOL_SYMBOLS, hex, &file);
	if (err)
		hold(sender, g_steal_pointer(&offer));
}

/* Succeeds if a collector answers about this module, or refuses it for good. */
static struct error *call_about(Client *client, const char *hex, const struct call *call,
				struct reply *reply)
{
	TRY(client_call(client, call, reply));
	const char *module = json_string_value(json_object_get(reply->json, "module"));
	if (reply->status == 200 && g_strcmp0(module, hex) == 0)
		return NULL;
	struct error *err = client_reject(client, reply);
	if (!reply_is_refusal(reply))
		return err;
	log_as_warning(error_wrap(err, "the symbols of %s are refused", hex));
	return NULL;
}

/* With *wanted_with_dwarf alone, the collector has names, and would take a file for its lines. */
static struct error *ask_if_wanted(Client *client, const char *hex, bool *wanted,
				   bool *wanted_with_dwarf)
{
	g_autofree char *path = g_strdup_printf("symbols/%s/offer", hex);
	g_auto(Reply) reply = { 0 };
	TRY(call_about(client, hex, &(struct call){ .method = "POST", .path = path }, &reply));
	*wanted = json_is_true(json_object_get(reply.json, "wanted"));
	*wanted_with_dwarf = json_is_true(json_object_get(reply.json, "wants_dwarf"));
	return NULL;
}

static struct error *upload(Client *client, const char *hex, const struct payload *file)
{
	g_autofree char *path = g_strconcat("symbols/", hex, NULL);
	g_auto(Reply) reply = { 0 };
	return call_about(client, hex,
			  &(struct call){ .method = "PUT", .path = path, .body = file }, &reply);
}

static struct retry_state *retry_of(SymbolSender *sender, const char *hex)
{
	struct retry_state *retry = g_hash_table_lookup(sender->retries, hex);
	if (!retry) {
		retry = g_new0(struct retry_state, 1);
		g_hash_table_insert(sender->retries, g_strdup(hex), retry);
	}
	return retry;
}

static bool has_passed(uint64_t since, uint64_t ns)
{
	return since && host_clock_now() - since > ns;
}

static void schedule_poll(SymbolSender *sender, const char *hex, struct retry_state *retry)
{
	uint64_t now = host_clock_now();
	uint64_t longest = sender->hurried_since ? LONGEST_HURRIED_POLL_NS : LONGEST_POLL_NS;
	retry->waiting_since = retry->waiting_since ?: now;
	retry->poll_ns = CLAMP(2 * retry->poll_ns, FIRST_POLL_NS, longest);
	/* The jitter spreads a fleet's questions. */
	retry->due = now + (uint64_t)(g_random_double_range(0.5, 1) * (double)retry->poll_ns);
	if (has_passed(sender->hurried_since, LONGEST_POLL_NS) && !sender->announced_wait) {
		log_info("waiting for another agent, which is sending the symbols of %s", hex);
		sender->announced_wait = true;
	}
}

/* Repeated failures may be this host's fault, so it pauses and lets other agents take the lease. */
static void on_failed_upload(const SymbolSender *sender, struct retry_state *retry)
{
	uint64_t pause = MIN(retry->failed_uploads * FIRST_YIELD_NS, LONGEST_YIELD_NS);
	retry->failed_uploads++;
	retry->due = sender->hurried ? 0 : host_clock_now() + pause;
}

/* One try to deliver a module's file: that of an offer, or else one in the spool. */
struct attempt {
	SymbolSender *sender;
	Client *client;
	const char *hex;
	const Offer *offer;
	const char *spooled;
	struct retry_state *retry;
	bool deferred; /* until retry->due */
};

/* The caller closes file->fd. The size is 0 if there is nothing to send. */
static struct error *open_file(const struct attempt *attempt, struct payload *file)
{
	if (attempt->offer) {
		write_symbols(attempt->sender, attempt->offer, file);
		return NULL;
	}
	g_autoptr(Error) err = spool_dir_open_file(spool_directory(attempt->sender->spool),
						   attempt->spooled, file);
	if (err)
		*file = (struct payload){ .fd = -1 };
	return err && err->errnum != ENOENT ? g_steal_pointer(&err) : NULL;
}

static struct error *look_for_dwarf(const struct attempt *attempt, bool *found)
{
	if (attempt->offer) {
		const struct symbol_offer *source = &attempt->offer->source;
		*found = source->has_dwarf && source->has_dwarf(source->context);
		return NULL;
	}
	struct payload file;
	TRY(open_file(attempt, &file));
	g_auto(Fd) fd = file.fd;
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	*found = !err && elf_file_has_dwarf(elf);
	return NULL;
}

static bool needs_lease(const struct attempt *attempt)
{
	const Offer *offer = attempt->offer;
	/* No other host has a JIT module. */
	if (offer && offer->source.module.kind == MODULE_JIT)
		return false;
	if (offer && offer->spool_was_full && attempt->sender->stop_waiting)
		return false;
	uint64_t since = attempt->retry->waiting_since;
	uint64_t hurried_since = attempt->sender->hurried_since;
	return !has_passed(since, LONGEST_WAIT_NS) &&
	       !(has_passed(since, LONGEST_HURRIED_WAIT_NS) &&
		 has_passed(hurried_since, LONGEST_HURRIED_WAIT_NS));
}

/* lease may be NULL. */
static struct error *send_file(const struct attempt *attempt, UploadLease *lease)
{
	struct payload file;
	TRY(open_file(attempt, &file));
	g_auto(Fd) fd = file.fd;
	if (!file.size)
		return NULL;
	if (lease)
		upload_lease_start_sending(lease);
	return upload(attempt->client, attempt->hex, &file);
}

static struct error *send_if_wanted(struct attempt *attempt)
{
	struct retry_state *retry = attempt->retry;
	bool wanted, wanted_with_dwarf;
	TRY(ask_if_wanted(attempt->client, attempt->hex, &wanted, &wanted_with_dwarf));
	if (!wanted && wanted_with_dwarf && !retry->has_dwarf)
		TRY(look_for_dwarf(attempt, &retry->has_dwarf));
	if (!wanted && !(wanted_with_dwarf && retry->has_dwarf))
		return NULL;
	if (!needs_lease(attempt))
		return send_file(attempt, NULL);

	const struct upload_lease_request request = { attempt->hex, attempt->sender->name,
						      !wanted };
	g_autoptr(UploadLease) lease = NULL;
	TRY(upload_lease_take(attempt->client, &request, &lease));
	if (!lease) {
		schedule_poll(attempt->sender, attempt->hex, retry);
		attempt->deferred = true;
		return NULL;
	}
	struct error *err = send_file(attempt, lease);
	g_clear_pointer(&lease, upload_lease_release);
	if (err)
		on_failed_upload(attempt->sender, retry);
	return err;
}

/* attempt->retry is freed unless this fails or defers. */
static struct error *make_attempt(struct attempt *attempt)
{
	attempt->retry = retry_of(attempt->sender, attempt->hex);
	attempt->deferred = attempt->retry->due > host_clock_now();
	if (!attempt->deferred)
		TRY(send_if_wanted(attempt));
	if (!attempt->deferred)
		g_hash_table_remove(attempt->sender->retries, attempt->hex);
	return NULL;
}

static int compare_due(const void *a, const void *b, void *unused)
{
	return ((const Offer *)a)->due < ((const Offer *)b)->due ? -1 : 1;
}

/*
 * Takes the offer. If it fails it goes to the back of its queue, so that it blocks no other file.
 */
static struct error *send_offer(SymbolSender *sender, Client *client, Offer *taken, GQueue *queue)
{
	g_autoptr(Offer) offer = taken;
	char hex[MODULE_HEX_SIZE];
	struct attempt attempt = { sender, client, module_id_hex(&offer->source.module, hex),
				   offer };
	struct error *err = make_attempt(&attempt);
	if (err) {
		enqueue(sender, queue, g_steal_pointer(&offer));
	} else if (attempt.deferred && sender->hurried_since && !offer->spool_was_full) {
		/* A signal may end the wait at any time. */
		spool_offer(sender, g_steal_pointer(&offer));
	} else if (attempt.deferred) {
		g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
		offer->due = attempt.retry->due;
		g_queue_insert_sorted(&sender->deferred, g_steal_pointer(&offer), compare_due,
				      NULL);
	}
	return err;
}

static char *module_of_spooled(const char *name)
{
	return g_strndup(name, strspn(name, "0123456789abcdef"));
}

static struct error *send_spooled(SymbolSender *sender, Client *client, const char *name)
{
	g_autofree char *hex = module_of_spooled(name);
	struct attempt attempt = { sender, client, hex, .spooled = name };
	struct error *err = make_attempt(&attempt);
	if (err || attempt.deferred)
		spool_postpone_from(sender->spool, name, MAX(attempt.retry->due, host_clock_now()));
	else
		spool_remove(sender->spool, name);
	return err;
}

static uint64_t due_of_spooled(const SymbolSender *sender, const char *name)
{
	g_autofree char *hex = name ? module_of_spooled(name) : NULL;
	const struct retry_state *retry = hex ? g_hash_table_lookup(sender->retries, hex) : NULL;
	return retry ? retry->due : 0;
}

static bool is_due(const SymbolSender *sender, uint64_t due)
{
	return !due || (!sender->stop_waiting && due <= host_clock_now());
}

/* The spool's next file or NULL, and when it is due. */
static char *next_spooled(SymbolSender *sender, uint64_t *due)
{
	for (g_autofree char *before = NULL;;) {
		char *name = spool_next(sender->spool, SPOOL_SYMBOLS, false);
		*due = due_of_spooled(sender, name);
		if (is_due(sender, *due) || g_strcmp0(name, before) == 0)
			return name;
		/* It may be new in the spool, and stand before files that are due earlier. */
		spool_postpone_from(sender->spool, name, *due);
		g_free(before);
		before = name;
	}
}

/* The deferred offer that is due first, if that is no later than time. */
static Offer *take_deferred(SymbolSender *sender, uint64_t time)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	const Offer *first = g_queue_peek_head(&sender->deferred);
	return first && first->due <= time ? g_queue_pop_head(&sender->deferred) : NULL;
}

uint64_t symbol_sender_timer(void *context)
{
	SymbolSender *sender = context;
	uint64_t due;
	g_autofree char *name = next_spooled(sender, &due);
	if (sender->stop_waiting)
		due = 0;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	const Offer *first = g_queue_peek_head(&sender->deferred);
	return first && (!due || first->due < due) ? first->due : due;
}

static struct error *send_next(SymbolSender *sender, Client *client, bool *more)
{
	*more = true;
	Offer *offer = dequeue(sender, &sender->fresh) ?: take_deferred(sender, host_clock_now());
	if (offer)
		return send_offer(sender, client, offer, &sender->fresh);
	uint64_t due;
	g_autofree char *name = next_spooled(sender, &due);
	if (name && is_due(sender, due))
		return send_spooled(sender, client, name);
	offer = dequeue(sender, &sender->held);
	if (offer)
		return send_offer(sender, client, offer, &sender->held);
	*more = false;
	if (!symbol_sender_timer(sender)) {
		g_hash_table_remove_all(sender->retries); /* of files that left in another way */
		client_hang_up(client); /* a collector has a whole fleet's connections to keep */
	}
	return NULL;
}

static void make_all_due(SymbolSender *sender)
{
	GHashTableIter each;
	struct retry_state *retry;
	g_hash_table_iter_init(&each, sender->retries);
	while (g_hash_table_iter_next(&each, NULL, (void **)&retry))
		retry->due = 0;
	for (Offer *offer; (offer = take_deferred(sender, UINT64_MAX));)
		enqueue(sender, &sender->fresh, offer);
}

struct error *symbol_sender_step(void *context, Client *client, bool *more)
{
	SymbolSender *sender = context;
	if (sender->hurried && !sender->hurried_since) {
		sender->hurried_since = host_clock_now();
		make_all_due(sender);
	}
	if (!client) {
		Offer *offer = dequeue(sender, &sender->fresh) ?: take_deferred(sender, UINT64_MAX);
		*more = offer != NULL;
		if (offer)
			spool_offer(sender, offer);
		return NULL;
	}
	return send_next(sender, client, more);
}
