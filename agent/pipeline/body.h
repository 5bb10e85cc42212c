/* The open chunk's records. An MMAP2 among them can be held in case a sample falls into it. */
#pragma once

#include "shared/bytes.h"

typedef struct body {
	GByteArray *records;  /* all others are appended here */
	size_t unneeded_size; /* of the MMAP2 records among them that are only held so far */
	GArray *mappings;     /* private */
} Body;

Body *body_new(void);
void body_free(Body *body);

/* The record has made the mapping with this birth. Births come in rising order. */
void body_add_mapping(Body *body, struct span record, uint64_t birth, bool needed);

/* Keeps the record that made the mapping with this birth. False if that is none of the body's. */
bool body_need_mapping(Body *body, uint64_t birth);

/* The records without the unneeded ones, valid until body_reset() starts the next chunk. */
struct span body_finish(Body *body);
void body_reset(Body *body);
