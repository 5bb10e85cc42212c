/* Keeping the spool within its bound, with a count of what that costs. Not thread-safe. */
#pragma once

#include "agent/delivery/spool_index.h"

struct spool_room {
	struct spool_index index;
	uint64_t max_bytes;
	uint64_t dropped_chunks;
	uint64_t quiet_until; /* no warning before then */
};

bool spool_room_fits(const struct spool_room *room, uint64_t size);

/* Removes chunks that were set aside, the oldest first, until size more bytes fit. */
void spool_room_clear_refused(struct spool_room *room, uint64_t size);

/* The same, and then it drops the oldest chunks. */
void spool_room_make(struct spool_room *room, uint64_t size);

/* Drops the oldest chunks on disk until they have freed size bytes. False if there are none. */
bool spool_room_free_disk(struct spool_room *room, uint64_t size);

/* Drops the oldest chunks that are only in memory, down to that many bytes of it or to keep. */
void spool_room_trim_memory(struct spool_room *room, uint64_t max, const struct spool_entry *keep);

/* Writes the file and lists it. */
struct error *spool_room_store(struct spool_room *room, const char *name, enum spool_kind kind,
			       GBytes *content);

/* Removes the entry and its file. */
void spool_room_delete(struct spool_room *room, struct spool_entry *entry);

/* Keeps a tombstone of the chunk: on disk if it can, else in memory. */
void spool_room_bury(struct spool_room *room, const struct envelope *chunk);

/* Logs and frees err, but at most one a minute. */
void spool_room_warn(struct spool_room *room, struct error *err);
