#include "agent/delivery/symbol_sender.h"

#include <errno.h>
#include <sys/stat.h>

#include "shared/log.h"
#include "shared/symbols/elf_file.h"

enum {
	HELD_OFFERS_MAX = 256, /* each may keep a file open */
};

struct symbol_sender {
	Spool *spool;
	GMutex lock;
	GQueue fresh; /* of struct symbol_offer */
	GQueue held;  /* those that the spool had no room for */
	unsigned abandoned;
};

typedef struct symbol_offer Offer;

static void offer_free(Offer *offer)
{
	if (offer->release)
		offer->release(offer->context);
	g_free(offer);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Offer, offer_free)

SymbolSender *symbol_sender_new(Spool *spool)
{
	SymbolSender *sender = g_new0(SymbolSender, 1);
	sender->spool = spool;
	g_mutex_init(&sender->lock);
	return sender;
}

void symbol_sender_free(SymbolSender *sender)
{
	if (!sender)
		return;
	g_queue_clear_full(&sender->fresh, (GDestroyNotify)offer_free);
	g_queue_clear_full(&sender->held, (GDestroyNotify)offer_free);
	g_mutex_clear(&sender->lock);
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
	enqueue(sender, &sender->fresh, g_memdup2(offer, sizeof(*offer)));
}

unsigned symbol_sender_unsettled(SymbolSender *sender)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	return sender->fresh.length + sender->held.length + sender->abandoned;
}

static int compare_modules(const void *a, const void *b)
{
	return memcmp(&((const Offer *)a)->module, &((const Offer *)b)->module,
		      sizeof(struct module_id));
}

/* Takes the offer. */
static void hold(SymbolSender *sender, Offer *offer)
{
	g_autoptr(Offer) surplus = NULL;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sender->lock);
	if (g_queue_find_custom(&sender->held, offer, compare_modules)) {
		surplus = offer;
		return;
	}
	g_queue_push_tail(&sender->held, offer);
	if (sender->held.length > HELD_OFFERS_MAX) {
		surplus = g_queue_pop_head(&sender->held);
		sender->abandoned++;
	}
}

static struct error *write_scratch(SymbolSender *sender, const Offer *offer, bool in_memory,
				   struct payload *file)
{
	g_auto(Fd) fd = -1;
	TRY(spool_dir_scratch(spool_directory(sender->spool), in_memory, &fd));
	TRY(offer->write(offer->context, fd));
	struct stat status;
	if (fstat(fd, &status) != 0)
		return error_errno(errno, "writing a symbol file");
	*file = (struct payload){ .fd = g_steal_fd(&fd), .size = status.st_size };
	return NULL;
}

/* The caller closes file->fd. False if the offer has no symbols to give. */
static bool write_symbols(SymbolSender *sender, const Offer *offer, struct payload *file)
{
	*file = (struct payload){ .fd = -1 };
	struct error *err = write_scratch(sender, offer, false, file);
	/* Not every writer can tell that the disk is to blame. */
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
	module_id_hex(&offer->module, hex);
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

static struct error *send_offer(SymbolSender *sender, Client *client, const Offer *offer)
{
	char hex[MODULE_HEX_SIZE];
	module_id_hex(&offer->module, hex);
	bool wanted, wanted_with_dwarf;
	TRY(ask_if_wanted(client, hex, &wanted, &wanted_with_dwarf));
	if (!wanted && !(wanted_with_dwarf && offer->has_dwarf && offer->has_dwarf(offer->context)))
		return NULL;
	struct payload file;
	bool written = write_symbols(sender, offer, &file);
	g_auto(Fd) fd = file.fd;
	return written ? upload(client, hex, &file) : NULL;
}

static bool file_has_dwarf(int fd)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	return !err && elf_file_has_dwarf(elf);
}

static struct error *send_spooled(SymbolSender *sender, Client *client, const char *name)
{
	g_autofree char *hex = g_strndup(name, strspn(name, "0123456789abcdef"));
	bool wanted, wanted_with_dwarf;
	TRY(ask_if_wanted(client, hex, &wanted, &wanted_with_dwarf));
	if (!wanted && !wanted_with_dwarf)
		return NULL;
	struct payload file;
	g_autoptr(Error) err = spool_dir_open_file(spool_directory(sender->spool), name, &file);
	if (err)
		return err->errnum == ENOENT ? NULL : g_steal_pointer(&err);
	g_auto(Fd) fd = file.fd;
	return wanted || file_has_dwarf(fd) ? upload(client, hex, &file) : NULL;
}

/* Whatever fails goes to the back of its line, so that it blocks no other file. */
static struct error *send_next(SymbolSender *sender, Client *client, bool *more)
{
	*more = true;
	g_autoptr(Offer) offer = dequeue(sender, &sender->fresh);
	g_autofree char *name = offer ? NULL : spool_next(sender->spool, SPOOL_SYMBOLS, false);
	if (name) {
		struct error *err = send_spooled(sender, client, name);
		if (err)
			spool_postpone(sender->spool, name);
		else
			spool_remove(sender->spool, name);
		return err;
	}
	GQueue *line = offer ? &sender->fresh : &sender->held;
	if (!offer)
		offer = dequeue(sender, line);
	if (!offer) {
		*more = false;
		client_hang_up(client); /* a collector has a whole fleet's connections to keep */
		return NULL;
	}
	struct error *err = send_offer(sender, client, offer);
	if (err)
		enqueue(sender, line, g_steal_pointer(&offer));
	return err;
}

struct error *symbol_sender_step(void *context, Client *client, bool *more)
{
	SymbolSender *sender = context;
	if (client)
		return send_next(sender, client, more);
	Offer *offer = dequeue(sender, &sender->fresh);
	*more = offer != NULL;
	if (offer)
		spool_offer(sender, offer);
	return NULL;
}
