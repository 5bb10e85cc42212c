/*
 * Reads and writes chunks. A chunk is an .lz4 file that holds an envelope and a pipe-mode perf
 * stream in normal form:
 *
 *   preamble  see perf/preamble.h
 *   head      MMAP2, COMM and CGROUP with time 0: the state that the body starts from. No
 *             statistic counts them. FINISHED_INIT follows.
 *   body      the kernel's record types that perf 6.1 knows, but MMAP (it is MMAP2 here), in
 *             time order but for late ones. A LOST record's id names the event that lost.
 *   foreign   in a skippable frame: other imported records, each after its u64 time.
 */
#pragma once

#include "shared/chunk/envelope.h"
#include "shared/perf/time_conv.h"

enum {
	CHUNK_MAX_SIZE = 64 << 20,        /* the file */
	CHUNK_STREAM_MAX_SIZE = 64 << 20, /* its records, decompressed */
};

/* The head comes without FINISHED_INIT. */
struct chunk_parts {
	struct span preamble, head, body, foreign;
};

/* Appends the whole file to out. */
struct error *chunk_write(GByteArray *out, const struct envelope *envelope,
			  const struct chunk_parts *parts);

typedef struct chunk {
	struct envelope *envelope;
	EventTable *events; /* empty in a tombstone */
	struct time_conv time_conv;
	struct chunk_parts parts;
	GByteArray *storage; /* what the parts point into */
} Chunk;

/* Decompresses file, checks its checksums and reads its preamble. Keeps nothing of file. */
struct error *chunk_open(struct span file, struct chunk **chunk);

/*
 * The same, into a buffer of which the chunk takes a reference. Using one again saves the faults of
 * new pages. is_known says that the file has the digest of one that was opened before.
 */
struct error *chunk_open_in(struct span file, GByteArray *buffer, bool is_known,
			    struct chunk **chunk);

/* Makes a chunk of parts that lie in storage, and takes envelope and storage, also on failure. */
struct error *chunk_from_parts(struct envelope *envelope, GByteArray *storage,
			       const struct chunk_parts *parts, struct chunk **chunk);

/* Parses every record, and checks them against the rules above and the envelope's counts. */
struct error *chunk_verify(const struct chunk *chunk);

void chunk_free(struct chunk *chunk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Chunk, chunk_free)

/* Whether a record of this type may stand in a body. */
bool chunk_body_allows(uint32_t type);

/* Takes the next record from a cursor over the foreign part. */
struct error *chunk_next_foreign(struct cursor *foreign, uint64_t *time, struct record *record);

/* Whether file starts like a chunk. */
bool chunk_has_magic(struct span file);

/* The frame of the envelope, in a file that chunk_open() has taken. */
struct span chunk_envelope_frame(struct span file);

/* What tells a repeated chunk from another one under the same number. */
uint64_t chunk_digest(struct span file);
