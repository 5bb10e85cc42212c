/* What the BPF program for V8 and the code that names its frames tell each other. */
#pragma once

#include "agent/bpf/managed_frame.h"

enum {
	V8_HEAP_TAG = 1, /* is set in a pointer to an object, and clear in a small integer */
	V8_SMI_SHIFT = 32,
	V8_PAGE_SIZE = 256 << 10, /* of the heap; each page starts with a header */

	/* Instructions start at a multiple of this, so a block belongs to one piece of code. */
	V8_BLOCK_SIZE = 64,
	V8_BLOCK_WORDS = V8_BLOCK_SIZE / 8,
	V8_SHARED_WORDS = 8, /* the part of a SharedFunctionInfo that both sides read */
	V8_SCRIPT_ID = 68,

	V8_KIND_MASK = 7,
	V8_BLOCK_SHIFT = 3,
	V8_HASH_SHIFT = 44,
};

/*
 * A managed frame's code is the function's SharedFunctionInfo, and its detail is v8_identity().
 * Its check has the kind in its low bits. For machine code it also has v8_block_check().
 */
enum v8_frame_kind {
	V8_FRAME_INTERPRETED, /* the position is in the bytecode */
	V8_FRAME_COMPILED,    /* the position is in the block */
	V8_FRAME_ENTERING,    /* the function's frame is being built */
	V8_FRAME_UNPLACED,    /* a builtin works on the function's frame, or is the function */
	V8_FRAME_BARE_CODE, /* machine code of no known function; the detail is the block's hash */
	V8_FRAME_WASM,
	V8_FRAME_REGEXP,
	V8_FRAME_STUB,
};

/* Offsets count from an object's start. */
struct v8_config {
	__u64 builtins, builtins_size, builtins_file_offset, builtins_first_word;
	__u32 map_type, function_shared, shared_script, shared_counts, shared_flags, bytecode_data;
	__u32 shared_type, wasm_marker, regexp_marker;
};

static inline __u64 v8_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 29;
}

static inline __u64 v8_shared_word(const __u64 *shared, __u32 offset)
{
	return shared[offset / 8 % V8_SHARED_WORDS];
}

/*
 * Tells a function from a later one at the same address. It uses no pointer, since the garbage
 * collector changes those: only the script's id, the function's number in the script, its counts
 * of parameters and the length of its head.
 */
static inline __u64 v8_identity(const struct v8_config *config, const __u64 *shared,
				__u32 script_id)
{
	__u64 number = v8_shared_word(shared, config->shared_flags) >> 32;
	return v8_mix(v8_mix(0, number << 32 | script_id),
		      v8_shared_word(shared, config->shared_counts) << 16);
}

static inline __u64 v8_block_hash(const __u64 *block)
{
	__u64 hash = 0;
	for (int i = 0; i < V8_BLOCK_WORDS; i++)
		hash = v8_mix(hash, block[i]);
	return hash;
}

static inline __u64 v8_block_check(__u64 block, __u64 hash)
{
	return hash >> V8_HASH_SHIFT << V8_HASH_SHIFT | block >> V8_BLOCK_SHIFT;
}

static inline __u64 v8_block_of_check(__u64 check)
{
	return (check & ((1ULL << V8_HASH_SHIFT) - 1) & ~(__u64)V8_KIND_MASK) << V8_BLOCK_SHIFT;
}
