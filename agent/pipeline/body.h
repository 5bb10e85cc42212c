/*
 * Buffers the records of the open chunk. An MMAP2 record can be added on condition: it stays only
 * if a sample falls into its mapping.
 */
#pragma once

#include "shared/bytes.h"

enum {
	BODY_RESERVE_STEP = 64 << 10
};

typedef struct body {
	GByteArray *records;  /* all others are appended here */
	size_t reserved;      /* records can grow to this size in place */
	size_t unneeded_size; /* of the MMAP2 records among them that are only held so far */
	GArray *mappings;     /* private */
} Body;

Body *body_new(void);
void body_free(Body *body);

/* Adds the MMAP2 record of the mapping with this mmap_version. The versions must rise. */
void body_add_mapping(Body *body, struct span record, uint64_t mmap_version, bool needed);

/* Keeps the MMAP2 record with this mmap_version. False if the body has no such record. */
bool body_need_mapping(Body *body, uint64_t mmap_version);

/* The records without the unneeded ones, valid until body_reset() starts the next chunk. */
struct span body_finish(Body *body);
void body_reset(Body *body);

/* put_space() for samples, which mostly spares them the call into GLib. */
static inline uint8_t *body_add_space(Body *body, size_t size)
{
	GByteArray *records = body->records;
	size_t used = records->len;
	if (G_UNLIKELY(used + size > body->reserved)) {
		body->reserved = used + size + -(used + size) % BODY_RESERVE_STEP;
		g_byte_array_set_size(records, body->reserved);
	}
	records->len = used + size;
	return records->data + used;
}
