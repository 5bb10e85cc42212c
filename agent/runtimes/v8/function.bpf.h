/*
 * Identifies functions and their machine code. Each is read once in a walk, since no address gets
 * another object while the thread stands still. None is kept for the next walk: by then the garbage
 * collector may have given all the same addresses to another script's.
 */
#pragma once

#include "agent/bpf/walk.bpf.h"
#include "agent/runtimes/v8/abi.h"

enum {
	SHARED_DATA = 8,

	KNOWN_FUNCTIONS = 4,
	KNOWN_SCRIPTS = 4,
	KNOWN_BLOCKS = 4,
};

struct known_function {
	__u64 address, shared, identity;
	bool is_builtin;
};

struct known_word {
	__u64 address, value;
};

/* Direct-mapped by address. */
struct known_objects {
	struct known_function functions[KNOWN_FUNCTIONS];
	struct known_word script_ids[KNOWN_SCRIPTS], block_hashes[KNOWN_BLOCKS];
	__u64 shared_map;
	__u64 words[V8_SHARED_WORDS]; /* of what is being read */
};

_Static_assert(V8_BLOCK_WORDS <= V8_SHARED_WORDS, "a block fits");

static __always_inline __u64 address_hash(__u64 address)
{
	return opaque(v8_mix(0, address) >> 32);
}

static __always_inline void forget_objects(struct known_objects *known)
{
	*known = (struct known_objects){ .shared_map = ~0ULL };
}

static __always_inline __u32 read_script_id(struct known_objects *known, __u64 script)
{
	struct known_word *id = &known->script_ids[address_hash(script) % KNOWN_SCRIPTS];
	if (id->address != script)
		*id = (struct known_word){ script, user_u32(script - V8_HEAP_TAG + V8_SCRIPT_ID) };
	return id->value;
}

static __always_inline __u64 read_block_hash(struct known_objects *known, __u64 block)
{
	struct known_word *hash = &known->block_hashes[address_hash(block) % KNOWN_BLOCKS];
	if (hash->address != block) {
		user_read(known->words, V8_BLOCK_SIZE, block);
		*hash = (struct known_word){ block, v8_block_hash(known->words) };
	}
	return hash->value;
}

static __always_inline bool is_shared_map(struct known_objects *known,
					  const struct v8_config *config, __u64 map)
{
	if (map != known->shared_map &&
	    (__u16)user_u32(map - V8_HEAP_TAG + config->map_type) != config->shared_type)
		return false;
	known->shared_map = map;
	return true;
}

/* NULL if the word is no function. The result holds until the next call. */
static __always_inline const struct known_function *
read_function(struct known_objects *known, const struct v8_config *config, __u64 address)
{
	if (address % 8 != V8_HEAP_TAG)
		return NULL;
	struct known_function *function =
		&known->functions[address_hash(address) % KNOWN_FUNCTIONS];
	if (function->address == address)
		return function;
	__u64 shared = user_u64(address - V8_HEAP_TAG + config->function_shared);
	if (shared % 8 != V8_HEAP_TAG)
		return NULL;
	__u64 *words = known->words;
	user_read(words, sizeof(known->words), shared - V8_HEAP_TAG);
	/* While the heap is compacted, an object's new address takes the place of its map. */
	if (words[0] % 8 == 0) {
		shared = words[0] + V8_HEAP_TAG;
		user_read(words, sizeof(known->words), shared - V8_HEAP_TAG);
	}
	if (!is_shared_map(known, config, words[0]))
		return NULL;
	__u32 script_id = read_script_id(known, v8_shared_word(words, config->shared_script));
	*function = (struct known_function){ address, shared, v8_identity(config, words, script_id),
					     !(words[SHARED_DATA / 8] & V8_HEAP_TAG) };
	return function;
}
