#include "agent/delivery/delivery.h"

#include <inttypes.h>

#include "agent/delivery/backoff.h"
#include "agent/delivery/chunk_sender.h"
#include "agent/delivery/symbol_sender.h"
#include "agent/host/host_clock.h"
#include "shared/log.h"

struct delivery {
	bool never_drop, take_all;
	Spool *spool;
	SymbolSender *symbol_sender;
	Worker *symbols;

	/* All NULL without a collector. */
	Collectors *collectors;
	ChunkSender *chunk_sender;
	Worker *chunks;
};

struct error *delivery_open(const struct delivery_options *options, Delivery **delivery)
{
	g_autoptr(Delivery) opened = g_new0(Delivery, 1);
	opened->never_drop = options->never_drop;
	opened->take_all = options->take_all;
	TRY(collectors_new(options, &opened->collectors));
	TRY(spool_open(options, &opened->spool));
	opened->symbol_sender = symbol_sender_new(opened->spool);
	opened->symbols = worker_start("symbols", opened->collectors, symbol_sender_step,
				       symbol_sender_timer, opened->symbol_sender);
	if (opened->collectors) {
		TRY(chunk_sender_new(opened->spool, opened->symbols, options->never_drop,
				     &opened->chunk_sender));
		opened->chunks = worker_start("chunks", opened->collectors, chunk_sender_step, NULL,
					      opened->chunk_sender);
	}
	*delivery = g_steal_pointer(&opened);
	return NULL;
}

void delivery_free(Delivery *delivery)
{
	if (!delivery)
		return;
	worker_free(delivery->chunks);
	worker_free(delivery->symbols);
	chunk_sender_free(delivery->chunk_sender);
	symbol_sender_free(delivery->symbol_sender);
	spool_free(delivery->spool);
	collectors_free(delivery->collectors);
	g_free(delivery);
}

const char *delivery_spool_path(const Delivery *delivery)
{
	return spool_dir_path(spool_directory(delivery->spool));
}

static struct error *submit_without_loss(Delivery *delivery, const struct envelope *envelope,
					 GBytes *file)
{
	for (;;) {
		bool others_wait = spool_stats(delivery->spool).waiting[SPOOL_CHUNK] > 0;
		g_autoptr(Error) full =
			spool_add_chunk(delivery->spool, envelope, file, SPOOL_FAIL);
		if (!full || full->code != ERROR_NO_SPACE || !delivery->chunks || !others_wait)
			return g_steal_pointer(&full);
		worker_set_hurry(delivery->chunks, true);
		struct error *err = worker_wait(delivery->chunks, true);
		worker_set_hurry(delivery->chunks, false);
		TRY(error_wrap(err, "%s, and cannot be sent", full->message));
	}
}

struct error *delivery_submit(Delivery *delivery, const struct envelope *envelope, GBytes *file)
{
	if (delivery->never_drop) {
		TRY(submit_without_loss(delivery, envelope, file));
	} else {
		bool in_reach = delivery->chunks && !worker_health(delivery->chunks).failing;
		TRY(spool_add_chunk(delivery->spool, envelope, file,
				    in_reach ? SPOOL_HOLD : SPOOL_DROP));
	}
	if (!delivery->chunks)
		return NULL;
	/* The spool may have adopted the files of an agent that died. */
	if (spool_stats(delivery->spool).waiting[SPOOL_SYMBOLS])
		worker_wake(delivery->symbols);
	worker_wake(delivery->chunks);
	return NULL;
}

void delivery_offer_symbols(Delivery *delivery, const struct symbol_offer *offer)
{
	symbol_sender_offer(delivery->symbol_sender, offer);
	worker_wake(delivery->symbols);
}

void delivery_await_symbols(Delivery *delivery)
{
	symbol_sender_hurry(delivery->symbol_sender);
	worker_wake(delivery->symbols);
	worker_wait_until_idle(delivery->symbols);
}

void delivery_stop_waiting(Delivery *delivery)
{
	symbol_sender_stop_waiting(delivery->symbol_sender);
}

/* Leaves the state alone if the collector does not know the stream. */
static struct error *ask_for_stream(Client *client, const char *stream_id,
				    struct stream_state *state)
{
	g_autofree char *path = g_strconcat("streams/", stream_id, NULL);
	g_auto(Reply) reply = { 0 };
	TRY(client_call(client, &(struct call){ .method = "GET", .path = path }, &reply));
	if (reply.status == 404 && reply_error_code(&reply)) {
		if (g_str_equal(reply_error_code(&reply), "deleted"))
			*state = (struct stream_state){ .deleted = true };
		return NULL;
	}
	int complete;
	json_int_t cut_bytes, cut_ns, perf_ns, wall_ns;
	if (reply.status != 200 || json_unpack(reply.json, "{sbsIsIs{sIsI}}", "complete", &complete,
					       "cut_bytes", &cut_bytes, "cut_ns", &cut_ns, "origin",
					       "perf_ns", &perf_ns, "wall_ns", &wall_ns) != 0)
		return client_reject(client, &reply);
	*state = (struct stream_state){
		.known = true,
		.complete = complete,
		.cut_bytes = cut_bytes,
		.cut_ns = cut_ns,
		.whole_heads = !json_is_false(json_object_get(reply.json, "whole_heads")),
		.origin = { .perf_ns = perf_ns, .wall_ns = wall_ns },
	};
	return NULL;
}

/* The stream's new chunks get the names of those that it had before it was deleted. */
static struct error *send_leftovers(Delivery *delivery)
{
	worker_set_hurry(delivery->chunks, true);
	struct error *err = worker_wait(delivery->chunks, false);
	worker_set_hurry(delivery->chunks, false);
	return error_wrap(err, "sending what the spool has left of the import that was deleted");
}

struct error *delivery_find_stream(Delivery *delivery, const char *stream_id,
				   struct stream_state *state)
{
	/* The spool comes first: a chunk that leaves it meanwhile is at the collector by then. */
	spool_find_stream(delivery->spool, stream_id, state);
	if (!delivery->collectors)
		return NULL;
	bool in_spool = state->known;
	g_autoptr(Client) client = client_new(delivery->collectors);
	client_set_pace(client, CLIENT_HURRIED);
	struct backoff backoff = { .collectors = delivery->collectors->count, .hurried = true };
	for (;;) {
		g_autoptr(Error) err = ask_for_stream(client, stream_id, state);
		uint64_t now = host_clock_now();
		backoff_fail(&backoff, now, collectors_quiet_until(delivery->collectors));
		/* Without an answer the chunks go to the spool, and delivery_finish() says why. */
		if (!err || backoff.given_up)
			return state->deleted && in_spool ? send_leftovers(delivery) : NULL;
		g_usleep((backoff.retry_at - now) / 1000);
	}
}

bool delivery_holds_stream(Delivery *delivery, const char *stream_id)
{
	return spool_holds_stream(delivery->spool, stream_id);
}

uint64_t delivery_count_lost_chunks(Delivery *delivery)
{
	struct spool_stats spool = spool_stats(delivery->spool);
	return spool.dropped_chunks + spool.own_refused_chunks;
}

double delivery_symbols_cpu_seconds(Delivery *delivery)
{
	return worker_cpu_seconds(delivery->symbols);
}

Collectors *delivery_collectors(const Delivery *delivery)
{
	return delivery->collectors;
}

void delivery_add_status(Delivery *delivery, json_t *status)
{
	struct spool_stats spool = spool_stats(delivery->spool);
	uint64_t failures = delivery->chunks ? worker_health(delivery->chunks).failures : 0;
	json_object_set_new(status, "spool_bytes", json_count(spool.bytes));
	json_object_set_new(status, "spool_chunks", json_count(spool.waiting[SPOOL_CHUNK]));
	json_object_set_new(status, "dropped_chunks", json_count(spool.dropped_chunks));
	json_object_set_new(status, "refused_chunks", json_count(spool.refused_chunks));
	json_object_set_new(status, "upload_failures", json_count(failures));
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static struct error *undelivered(Delivery *delivery, const char *what, const struct error *why)
{
	g_autofree char *spool = g_shell_quote(delivery_spool_path(delivery));
	const Collectors *collectors = delivery->collectors;
	return error_new(ERROR_UNAVAILABLE,
			 "%s could not be delivered: %s; kept in the spool, to send later with:"
			 " perfleet-agent flush --spool %s --collector %s%s%s%s%s",
			 what, why->message, spool, collectors->addresses[0].endpoint.display,
			 collectors->token_file ? " --token-file " : "",
			 collectors->token_file ? collectors->token_file : "",
			 collectors->ca_file ? " --ca-file " : "",
			 collectors->ca_file ? collectors->ca_file : "");
}

/* The errors are those that the two workers gave up on. */
static struct error *report_unsent(Delivery *delivery, const struct error *chunks_error,
				   const struct error *symbols_error)
{
	struct spool_stats spool = spool_stats(delivery->spool);
	unsigned chunks = spool.waiting[SPOOL_CHUNK];
	unsigned symbols = spool.waiting[SPOOL_SYMBOLS];
	if (chunks_error && (chunks || spool.waiting[SPOOL_TOMBSTONES])) {
		g_autofree char *what =
			chunks ? g_strdup_printf("%u chunk%s", chunks, plural(chunks))
			       : g_strdup("the counts of dropped chunks");
		return undelivered(delivery, what, chunks_error);
	}
	if (symbols_error && symbols) {
		g_autofree char *what =
			g_strdup_printf("%u symbol file%s", symbols, plural(symbols));
		struct error *err = undelivered(delivery, what, symbols_error);
		if (delivery->take_all)
			return err;
		log_as_warning(err);
	} else if (symbols && delivery->collectors) {
		log_info(
			"other agents are sending %u symbol file%s. In case they fail, a copy stays in"
			" %s for the next recording or flush",
			symbols, plural(symbols), delivery_spool_path(delivery));
	}
	if (spool.own_refused_chunks)
		return error_new(ERROR_FAILED,
				 "the collector refused %" PRIu64 " chunk%s, set aside in %s",
				 spool.own_refused_chunks, plural(spool.own_refused_chunks),
				 delivery_spool_path(delivery));
	return NULL;
}

struct error *delivery_finish(Delivery *delivery)
{
	g_autoptr(Error) chunks_error = NULL;
	symbol_sender_hurry(delivery->symbol_sender);
	worker_set_hurry(delivery->symbols, true);
	if (delivery->chunks) {
		worker_set_hurry(delivery->chunks, true);
		chunks_error = worker_wait(delivery->chunks, false);
	}
	g_autoptr(Error) symbols_error = worker_wait(delivery->symbols, false);
	spool_flush_memory(delivery->spool);

	uint64_t dropped = spool_stats(delivery->spool).dropped_chunks;
	if (dropped)
		log_warning("%" PRIu64 " chunk%s dropped for lack of room in the spool", dropped,
			    plural(dropped));
	unsigned pending = symbol_sender_pending(delivery->symbol_sender);
	if (pending)
		log_warning(
			"the spool had no room for the symbols of %u file%s: their functions have"
			" no names until a later recording sends them",
			pending, plural(pending));
	return report_unsent(delivery, chunks_error, symbols_error);
}
