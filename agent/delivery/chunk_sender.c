#include "agent/delivery/chunk_sender.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/delivery/clock_sync.h"
#include "agent/delivery/tombstones.h"
#include "shared/chunk/chunk.h"
#include "shared/log.h"
#include "shared/units.h"

#define SYMBOLS_HEAD_START_NS (2 * NS_PER_SECOND)

struct chunk_sender {
	Spool *spool;
	Worker *symbols;
	ClockSync *clock;
	bool oldest_first;
	bool started;     /* the first probe has been tried */
	bool had_failure; /* in the last step */
	bool tombstones_turn;

	/* The batch that is being sent, one tombstone at a time. */
	char *batch_name;
	GByteArray *tombstones;
	size_t tombstones_sent; /* in bytes */
};

struct error *chunk_sender_new(Spool *spool, Worker *symbols, bool oldest_first,
			       ChunkSender **sender)
{
	ClockSync *clock;
	TRY(clock_sync_new(spool, &clock));
	*sender = g_new(ChunkSender, 1);
	**sender = (ChunkSender){
		.spool = spool, .symbols = symbols, .clock = clock, .oldest_first = oldest_first
	};
	return NULL;
}

static void close_batch(ChunkSender *sender)
{
	g_clear_pointer(&sender->batch_name, g_free);
	g_clear_pointer(&sender->tombstones, g_byte_array_unref);
	sender->tombstones_sent = 0;
}

void chunk_sender_free(ChunkSender *sender)
{
	if (!sender)
		return;
	close_batch(sender);
	clock_sync_free(sender->clock);
	g_free(sender);
}

/* Only a collector that has read the whole body can give this answer. */
static bool acknowledges(const struct reply *reply, const struct envelope *envelope,
			 struct span file)
{
	const char *stream, *digest;
	json_int_t sequence;
	if (reply->status != 200 || json_unpack(reply->json, "{sssIss}", "stream", &stream,
						"sequence", &sequence, "digest", &digest) != 0)
		return false;
	g_autofree char *expected = g_strdup_printf("%016" PRIx64, chunk_digest(file));
	return g_str_equal(stream, envelope->stream_id) &&
	       (uint64_t)sequence == envelope->sequence && g_str_equal(digest, expected);
}

/* Succeeds if the file is acknowledged, or refused for good; then *refusal says why. */
static struct error *upload(ChunkSender *sender, Client *client, const char *name,
			    const struct envelope *envelope, struct span file,
			    struct error **refusal)
{
	g_autofree char *path = g_strdup_printf("streams/%s/chunks/%" PRIu64, envelope->stream_id,
						envelope->sequence);
	g_autofree char *statement = clock_sync_statement(sender->clock, envelope);
	struct payload body = payload_of_span(file);
	struct call call = { "PUT", path, &body, statement };
	g_auto(Reply) reply = { 0 };
	TRY(client_call(client, &call, &reply));
	clock_sync_add_reply(sender->clock, &reply);
	if (acknowledges(&reply, envelope, file)) {
		const char *notice = json_string_value(json_object_get(reply.json, "notice"));
		if (notice)
			log_info("stream %s: %s", envelope->stream_id, notice);
		return NULL;
	}
	if (reply_is_refusal(&reply)) {
		*refusal = client_reject(client, &reply);
		return NULL;
	}
	if (reply_blames_content(&reply))
		spool_postpone(sender->spool, name);
	return client_reject(client, &reply);
}

/* Whether reading the file would fail again in the same way. */
static bool is_permanent(const struct error *err)
{
	return err->errnum == 0 || err->errnum == EIO || err->errnum == ELOOP;
}

/* Takes err. A file that is gone is no failure, and one that may be readable later waits. */
static struct error *postpone(ChunkSender *sender, const char *name, struct error *err)
{
	if (err->code == ERROR_NOT_FOUND) {
		error_free(err);
		return NULL;
	}
	spool_postpone(sender->spool, name);
	return err;
}

static struct error *send_chunk(ChunkSender *sender, Client *client, const char *name)
{
	g_autoptr(GBytes) file = NULL;
	g_autoptr(Envelope) envelope = NULL;
	g_autoptr(Error) refusal = spool_read(sender->spool, name, &file);
	if (refusal && (refusal->code == ERROR_NOT_FOUND || !is_permanent(refusal)))
		return postpone(sender, name, g_steal_pointer(&refusal));
	if (!refusal) {
		struct cursor input = cursor_over(span_of_bytes(file));
		refusal = envelope_read(&input, &envelope);
	}
	if (!refusal)
		TRY(upload(sender, client, name, envelope, span_of_bytes(file), &refusal));
	if (!refusal) {
		spool_remove(sender->spool, name);
		return NULL;
	}
	log_warning("the chunk %s/%s is set aside as *%s: %s",
		    spool_dir_path(spool_directory(sender->spool)), name,
		    spool_kind_ending(SPOOL_REFUSED), refusal->message);
	spool_set_aside(sender->spool, name, envelope);
	return NULL;
}

static struct error *open_batch(ChunkSender *sender, const char *name)
{
	if (g_strcmp0(sender->batch_name, name) == 0)
		return NULL;
	close_batch(sender);
	g_autoptr(GBytes) batch = NULL;
	TRY(spool_read(sender->spool, name, &batch));
	TRY(tombstones_unpack(span_of_bytes(batch), &sender->tombstones));
	sender->batch_name = g_strdup(name);
	return NULL;
}

static struct error *next_tombstone(ChunkSender *sender, const char *name,
				    struct envelope **envelope, struct span *tombstone)
{
	TRY(open_batch(sender, name));
	struct span rest = { sender->tombstones->data + sender->tombstones_sent,
			     sender->tombstones->len - sender->tombstones_sent };
	struct cursor input = cursor_over(rest);
	TRY(envelope_read(&input, envelope));
	*tombstone = (struct span){ rest.data, input.offset };
	return NULL;
}

static struct error *send_tombstone(ChunkSender *sender, Client *client, const char *name)
{
	g_autoptr(Envelope) envelope = NULL;
	struct span tombstone = { 0 };
	g_autoptr(Error) refusal = next_tombstone(sender, name, &envelope, &tombstone);
	if (refusal && (refusal->code == ERROR_NOT_FOUND || !is_permanent(refusal)))
		return postpone(sender, name, g_steal_pointer(&refusal));
	bool readable = !refusal;
	if (readable)
		TRY(upload(sender, client, name, envelope, tombstone, &refusal));
	if (refusal)
		log_warning("a dropped chunk in %s stays uncounted: %s", name, refusal->message);
	sender->tombstones_sent += tombstone.size;
	if (!readable || sender->tombstones_sent == sender->tombstones->len) {
		spool_remove(sender->spool, name);
		close_batch(sender);
	}
	return NULL;
}

/* Chunks and tombstones take turns, so that loss shows even on a link that cannot keep up. */
static struct error *send_next(ChunkSender *sender, Client *client)
{
	g_autofree char *chunk = spool_next(sender->spool, SPOOL_CHUNK, sender->oldest_first);
	g_autofree char *batch = spool_next(sender->spool, SPOOL_TOMBSTONES, true);
	if (chunk && !(batch && sender->tombstones_turn)) {
		TRY(send_chunk(sender, client, chunk));
		sender->tombstones_turn = true;
		return NULL;
	}
	sender->tombstones_turn = false;
	return batch ? send_tombstone(sender, client, batch) : NULL;
}

static struct error *make_contact_and_send(ChunkSender *sender, Client *client)
{
	worker_give_head_start(sender->symbols, SYMBOLS_HEAD_START_NS);
	TRY(clock_sync_probe(sender->clock, client));
	if (sender->had_failure) {
		worker_retry_now(sender->symbols);
		worker_give_head_start(sender->symbols, SYMBOLS_HEAD_START_NS);
	}
	return send_next(sender, client);
}

struct error *chunk_sender_step(void *context, Client *client, bool *more)
{
	ChunkSender *sender = context;
	if (!client)
		return NULL;
	struct spool_stats spool = spool_stats(sender->spool);
	bool has_work = spool.waiting[SPOOL_CHUNK] || spool.waiting[SPOOL_TOMBSTONES];
	if (sender->started && !has_work) {
		if (spool.waiting[SPOOL_CLOCK] && !sender->had_failure)
			clock_sync_forget_saved(sender->clock);
		return NULL;
	}
	/* A probe at the start gives the first chunk an exchange at either end. */
	sender->started = true;
	struct error *err = make_contact_and_send(sender, client);
	sender->had_failure = err != NULL;
	if (err)
		clock_sync_lose_contact(sender->clock);
	*more = !err;
	return err;
}
