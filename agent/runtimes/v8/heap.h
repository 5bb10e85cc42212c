/* Reads objects of V8's heap. An object is given by its tagged address. */
#pragma once

#include "agent/runtimes/v8/layout.h"

enum {
	V8_WEAK_TAG = 2,
	V8_NO_TYPE = 1 << 16,
};

struct v8_heap {
	const struct v8_layout *layout;
	struct memory *memory;
};

/* Characters that lie in one piece. */
struct v8_characters {
	uint64_t address;
	uint32_t count, width;
};

/* These give 0 for what cannot be read. */
uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset);
uint32_t v8_field_u32(const struct v8_heap *heap, uint64_t object, uint64_t offset);
int32_t v8_field_smi(const struct v8_heap *heap, uint64_t object, uint64_t offset);

/* An element of an array, strong or weak. 0 if it has none at the index. */
uint64_t v8_element(const struct v8_heap *heap, uint64_t array, uint32_t index);

/* Where the object is now, if the garbage collector has just moved it. */
uint64_t v8_forwarded(const struct v8_heap *heap, uint64_t object);

/* V8_NO_TYPE for what is no object. */
uint32_t v8_type(const struct v8_heap *heap, uint64_t object);

/* The contents of a byte array, or NULL. */
GBytes *v8_bytes(const struct v8_heap *heap, uint64_t array);

/* False for what is no string, or is one in several pieces. */
bool v8_flat_string(const struct v8_heap *heap, uint64_t string, struct v8_characters *out);

/* A string's start as UTF-8, which the caller frees. Empty for `undefined`, and else NULL. */
char *v8_name(const struct v8_heap *heap, uint64_t string);

bool v8_is_string(const struct v8_heap *heap, uint64_t object);

/* True for `null` and the like too. */
bool v8_is_undefined(const struct v8_heap *heap, uint64_t object);
