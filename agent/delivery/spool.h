/*
 * The spool queues chunks and symbol files on disk until a collector has them. When it is full, it
 * drops its oldest chunks and keeps tombstones of them. All calls are thread-safe.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/delivery/spool_index.h"

typedef struct spool Spool;

struct error *spool_open(const struct delivery_options *options, Spool **spool);
void spool_free(Spool *spool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Spool, spool_free)

SpoolDir *spool_directory(const Spool *spool);

/* What becomes of a chunk that the bound or the disk has no room for. */
enum spool_overflow {
	SPOOL_FAIL, /* an error, ERROR_NO_SPACE if sending other chunks would help */
	SPOOL_DROP, /* the oldest chunks leave tombstones, and if need be this one does */
	SPOOL_HOLD, /* the same, but this one stays in memory: it is about to be sent */
};

struct error *spool_add_chunk(Spool *spool, const struct envelope *envelope, GBytes *file,
			      enum spool_overflow overflow);

/* Stores the file as KEY.ENDING if that pushes out nothing; else an ERROR_NO_SPACE. */
struct error *spool_add_file(Spool *spool, enum spool_kind kind, const char *key,
			     const struct payload *content);

/* Whether KEY.ENDING is there. If so it stays until this agent is done with it too. */
bool spool_keep_file(Spool *spool, enum spool_kind kind, const char *key);

char *spool_file_name(enum spool_kind kind, const char *key);

/* The name of a file that this agent has to send, or NULL. The caller frees it. */
char *spool_next(Spool *spool, enum spool_kind kind, bool oldest_first);

/* Lets the other files of its kind go first for a minute. */
void spool_postpone(Spool *spool, const char *name);

/*
 * Does the same with the minute counted from time. Postponed files come in the order of their
 * times.
 */
void spool_postpone_from(Spool *spool, const char *name, uint64_t time);

/* An ERROR_NOT_FOUND if the file has been dropped or sent meanwhile. */
struct error *spool_read(Spool *spool, const char *name, GBytes **content);

void spool_remove(Spool *spool, const char *name);

/* Keeps a chunk that can never be sent under another ending. envelope is NULL if unreadable. */
void spool_set_aside(Spool *spool, const char *name, const struct envelope *envelope);

/* Writes what is only in memory to disk, or else counts it as dropped. */
void spool_flush_memory(Spool *spool);

bool spool_holds_stream(Spool *spool, const char *stream_id);
void spool_find_stream(Spool *spool, const char *stream_id, struct stream_state *state);

struct spool_stats {
	uint64_t bytes;
	unsigned waiting[SPOOL_KIND_COUNT]; /* files that are this agent's to send */
	uint64_t dropped_chunks, refused_chunks;
	uint64_t own_refused_chunks; /* of those that this run made */
};

/* Never waits for the disk. */
struct spool_stats spool_stats(Spool *spool);
