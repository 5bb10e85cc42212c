/*
 * A module id identifies a piece of code on every host. A frame is a module and an offset into it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Stored in chunks and segments: never renumber. */
enum module_kind {
	MODULE_UNIDENTIFIED = 0, /* known by its path alone, so never named */
	MODULE_BUILD_ID = 1,
	MODULE_CONTENT_HASH = 2, /* a file without a build-id */
	MODULE_JIT = 3,          /* a hash of boot, process and generation of the code */
	MODULE_BPF = 4,          /* a hash of the function's name and size */
	MODULE_KIND_COUNT,
};

enum {
	MODULE_ID_MAX = 20,
	MODULE_HASH_SIZE = 16, /* of every kind but a build-id */
	MODULE_HEX_SIZE = 2 * MODULE_ID_MAX + 1,
};

/* Bytes past size are zero, so ids compare and hash as plain memory. */
struct module_id {
	uint8_t kind;
	uint8_t size;
	uint8_t bytes[MODULE_ID_MAX];
};

/* Keeps the first 20 bytes of a longer id, as the kernel does. An empty id is unidentified. */
struct module_id module_id_make(enum module_kind kind, const void *bytes, unsigned size);

/* The name of its symbol file. The kind is no part of it: hashes do not collide. */
const char *module_id_hex(const struct module_id *id, char hex[MODULE_HEX_SIZE]);

/* Reads it back, as a build-id. */
bool module_id_from_hex(const char *hex, struct module_id *id);

/* For a GHashTable whose keys start with a struct module_id. */
unsigned module_id_hash(const void *id);
int module_id_equal(const void *a, const void *b);
