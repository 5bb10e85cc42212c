/*
 * Lists the spool's files in memory, so that adding a chunk needs no directory listing. It is not
 * thread-safe.
 */
#pragma once

#include "agent/delivery/spool_dir.h"
#include "shared/chunk/envelope.h"

/* A file's name is KEY.ENDING or KEY-MORE.ENDING, where the key is a stream, module or boot. */
enum spool_kind {
	SPOOL_CHUNK,
	SPOOL_TOMBSTONES,
	SPOOL_SYMBOLS,
	SPOOL_CLOCK,
	SPOOL_REFUSED,
	SPOOL_KIND_COUNT,
};

const char *spool_kind_ending(enum spool_kind kind);

struct spool_entry {
	char *name;
	enum spool_kind kind;
	uint64_t size;
	int64_t made_ns;
	GBytes *memory; /* the content, if it is not on disk */
	bool own;       /* this run made it */
	bool external;  /* another agent that is still running looks after it */
	bool seen;      /* by the scan in progress */
	uint64_t postponed_until;
	GList link;
};

struct spool_index {
	SpoolDir *dir;
	bool take_all;                    /* nothing is external */
	GHashTable *entries;              /* by name */
	GQueue queues[SPOOL_KIND_COUNT];  /* oldest first */
	uint64_t bytes[SPOOL_KIND_COUNT]; /* on disk, in whole blocks */
	uint64_t memory_bytes;
	unsigned external[SPOOL_KIND_COUNT];
	GHashTable *claims; /* from a key to the number of entries that need it */
};

/* What a file of this size takes on disk. */
uint64_t spool_footprint(uint64_t size);

void spool_index_init(struct spool_index *index, SpoolDir *dir, bool take_all);
void spool_index_clear(struct spool_index *index);

/* Catches up with the directory, and adopts what no running agent looks after. */
struct error *spool_index_scan(struct spool_index *index);

struct spool_entry *spool_index_find(const struct spool_index *index, const char *name);
uint64_t spool_index_disk_bytes(const struct spool_index *index);

/* As the newest of its kind, in place of any entry of that name. Takes a reference to memory. */
struct spool_entry *spool_index_add(struct spool_index *index, const char *name,
				    enum spool_kind kind, uint64_t size, GBytes *memory);

/* Leaves the file alone. */
void spool_index_forget(struct spool_index *index, struct spool_entry *entry);

void spool_index_set_external(struct spool_index *index, struct spool_entry *entry, bool external);
bool spool_index_claimed_by_other(const struct spool_index *index, const char *name);

/* Counts a claim on the name's key up or down. An entry holds one unless it is external. */
void spool_index_claim(struct spool_index *index, const char *name, int change);

struct error *spool_index_read(const struct spool_index *index, const struct spool_entry *entry,
			       GBytes **content);
struct error *spool_index_read_envelope(const struct spool_index *index,
					const struct spool_entry *entry,
					struct envelope **envelope);
