/*
 * Tells whether one imported perf.data is the beginning of another, from hashes of their records.
 * docs/internals/chunk-format.md has the fields.
 */
#pragma once

#include <stdbool.h>

#include "shared/error.h"
#include "shared/json.h"

enum {
	FINGERPRINT_ID_SIZE = 32, /* lower-case hex digits */
	FINGERPRINT_FILES_MAX = 1024,
	FINGERPRINT_CHECKPOINTS_MAX = 32 * FINGERPRINT_FILES_MAX,
};

/* A checkpoint is the hash of one file's records up to a certain number of them. */
typedef struct fingerprint {
	char recording[FINGERPRINT_ID_SIZE + 1]; /* the same however much of it there is */
	bool open_ended;                         /* the recording may have gone on */
	uint64_t records, bytes;
	uint64_t digest;     /* of all records */
	GArray *tips;        /* uint32_t: the last checkpoint of each file */
	GArray *checkpoints; /* uint32_t: all of them, or none if they are not known yet */
} Fingerprint;

Fingerprint *fingerprint_new(void);
Fingerprint *fingerprint_copy(const Fingerprint *fingerprint);
void fingerprint_free(Fingerprint *fingerprint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fingerprint, fingerprint_free)

json_t *fingerprint_to_json(const Fingerprint *fingerprint, bool with_checkpoints);

/* ERROR_INVALID or ERROR_LIMIT. */
struct error *fingerprint_from_json(json_t *object, Fingerprint **fingerprint);

/* As far as can be told without checkpoints. Two with the same records may begin each other. */
bool fingerprint_may_begin(const Fingerprint *part, const Fingerprint *whole);

/* whole must come from fingerprint_from_json(), with its checkpoints. */
bool fingerprint_begins(const Fingerprint *part, const Fingerprint *whole);
