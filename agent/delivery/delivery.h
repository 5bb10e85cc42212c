/*
 * Delivery stores finished chunks and symbol files in the spool, and uploads them on two threads
 * until a collector acknowledges them. All calls are thread-safe.
 */
#pragma once

#include "shared/chunk/envelope.h"
#include "shared/module_id.h"

/* Zero means the default. */
struct delivery_options {
	const char *const *collectors; /* NULL-ended URLs; with none, chunks stay in the spool */
	const char *host;
	const char *spool;
	uint64_t spool_max;
	const char *token_file;
	const char *ca_file;
	bool never_drop; /* a full spool makes delivery_submit() wait or fail, as an import needs */
	bool take_all;   /* also sends what running agents have in the spool, as flush does */
};

typedef struct delivery Delivery;

/* Starts to upload what earlier runs left in the spool. */
struct error *delivery_open(const struct delivery_options *options, Delivery **delivery);
void delivery_free(Delivery *delivery);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Delivery, delivery_free)

const char *delivery_spool_path(const Delivery *delivery);

/*
 * Makes the chunk durable in the spool, and waits for the disk. Only with never_drop can it wait
 * for the network, or fail. Otherwise a chunk without room is sent from memory or counted as
 * dropped.
 */
struct error *delivery_submit(Delivery *delivery, const struct envelope *envelope, GBytes *file);

struct symbol_offer {
	struct module_id module;
	/*
	 * Writes the symbol file to fd, an empty file, on another thread. Called again if the
	 * result could be neither sent nor kept.
	 */
	struct error *(*write)(void *context, int fd);
	void (*release)(void *context);
	void *context;
	/* Whether the file would hold DWARF; NULL if it never does. On the thread of write. */
	bool (*has_dwarf)(void *context);
};

/*
 * Sends these symbols unless the collector has them, through the spool if it is out of reach. While
 * another agent is sending them, the offer waits for the outcome. Returns at once. Releases the
 * offer in every case.
 */
void delivery_offer_symbols(Delivery *delivery, const struct symbol_offer *offer);

/*
 * For an agent that is ending. Waits until the offers so far are sent, or are in the spool as far
 * as that has room.
 */
void delivery_await_symbols(Delivery *delivery);

/* Safe in a signal handler. delivery_finish() leaves in the spool what other agents are sending. */
void delivery_stop_waiting(Delivery *delivery);

/* What the collector, or else the spool, holds of a stream. */
struct stream_state {
	bool known;
	bool deleted;  /* by a user; it is then not known, and may begin anew */
	bool complete; /* every chunk up to the last */
	uint64_t cut_bytes, cut_ns;
	bool whole_heads;
	struct clock_anchor origin;
};

struct error *delivery_find_stream(Delivery *delivery, const char *stream_id,
				   struct stream_state *state);

/* Whether the spool holds a chunk of the stream. It may wait for the disk. */
bool delivery_holds_stream(Delivery *delivery, const char *stream_id);

/* How many chunks have been dropped or refused so far. */
uint64_t delivery_count_lost_chunks(Delivery *delivery);

/* The CPU time that has gone into making and sending symbol files. */
double delivery_symbols_cpu_seconds(Delivery *delivery);

/* NULL without a collector. */
struct collectors *delivery_collectors(const Delivery *delivery);

/* Adds the spool's statistics to an envelope's status. */
void delivery_add_status(Delivery *delivery, json_t *status);

/*
 * Delivers what is left, for as long as that makes progress, and waits up to 30 s for agents
 * that are sending the same symbols. If chunks remain though there is a collector, the error says
 * how many, where they are kept, why, and how to send them later.
 */
struct error *delivery_finish(Delivery *delivery);
