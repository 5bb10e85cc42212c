/* Finds the CodeBlob that holds an address, and keeps the state of a walk through Java frames. */
#pragma once

#include "agent/runtimes/hotspot/cache.bpf.h"
#include "agent/runtimes/hotspot/config.h"

enum {
	SEGMENT_FREE = 0xff,
	SEGMENT_HOPS_MAX = 128,
	CACHED_CODE_BITS = 7, /* addresses that differ only in these share an entry of the cache */
	SMALL_HEADER_SIZE = 112, /* holds every field of a CodeBlob */
	SCRATCH_SIZE = BLOCK_HEADER_MAX + BLOB_HEADER_MAX,
	FRAME_SIZE_MAX = 1 << 20,
};

struct blob {
	__u64 start;
	__u64 owner;      /* the Method of an nmethod, and the name of any other blob */
	__u32 size, code; /* code counts from start, as the handlers do */
	__u32 frame_size; /* in bytes, with the return address; 0 if it states none */
	__u32 compile_id;
	__u32 deopt_handlers[2];
	__s32 original_pc; /* where a deoptimised frame keeps its pc, from its sp */
	__s16 frame_complete;
	bool is_nmethod, is_native_wrapper;
};

struct java_walk {
	__u8 scratch[SCRATCH_SIZE];
	/* Each is a blob that this walk has read, or has size 0. */
	struct blob current; /* of the frame that is being left */
	struct blob other;
	__u64 anchor;   /* the sp at which this step began */
	bool from_java; /* the frame called a Java method, so its sp is the usual one */
};

_Static_assert(sizeof(struct java_walk) <= RUNTIME_STATE_WORDS * sizeof(__u64), "it must fit");

static __always_inline struct java_walk *java_walk(struct walk *walk)
{
	return (struct java_walk *)walk->own;
}

static __always_inline bool is_in(const struct address_range *range, __u64 address)
{
	return address - range->start < range->end - range->start;
}

static __always_inline bool is_in_blob(const struct blob *blob, __u64 address)
{
	return address - blob->start < blob->size;
}

/* The caller keeps as many low bytes as the field has. Without a branch, for the verifier. */
static __always_inline __u64 header_field(struct walk *walk, __u64 offset)
{
	_Static_assert(__builtin_offsetof(struct walk, own) + 512 + 8 <= sizeof(struct walk), "");
	/* A wrong offset may pass the end of scratch, but stays inside the walk. */
	const __u8 *header = java_walk(walk)->scratch;
	return *(const unaligned_u64 *)(header + opaque(offset) % 512);
}

/* Each byte of the segment map says how far to go back towards the start of its block. */
static __always_inline __u64 find_blob_start(const struct hotspot_config *config, __u64 address)
{
	__u64 base = 0, map = 0;
	for (int i = 0; i < CODE_HEAPS_MAX && !map; i++) {
		if (is_in(&config->heaps[i].reserved, address)) {
			base = config->heaps[i].reserved.start;
			map = config->heaps[i].segment_map;
		}
	}
	__u64 segment = (address - base) >> config->segment_bits % 64;
	for (int i = 0; map && i < SEGMENT_HOPS_MAX; i++) {
		__u8 hop;
		if (!user_read(&hop, sizeof(hop), map + segment) || hop == SEGMENT_FREE)
			return 0;
		if (!hop)
			return base + (segment << config->segment_bits % 64) +
			       config->block_header_size;
		segment -= hop;
	}
	return 0;
}

static __always_inline void parse_blob(struct walk *walk, const struct hotspot_config *config,
				       struct blob *blob)
{
	const struct blob_layout *layout = &config->blob;
	__u64 at = config->block_header_size;
	__u32 origin = layout->has_pointers ? blob->start : 0;
	__u32 frame_words = header_field(walk, at + layout->frame_size);
	blob->size = header_field(walk, at + layout->size);
	blob->code = header_field(walk, at + layout->code) - origin;
	blob->frame_size = frame_words < FRAME_SIZE_MAX / 8 ? frame_words * 8 : 0;
	blob->frame_complete = header_field(walk, at + layout->frame_complete);
	blob->is_nmethod =
		(__u16)header_field(walk, at + layout->header_size) == layout->nmethod_size;
	blob->is_native_wrapper = false;
	if (!blob->is_nmethod) {
		blob->owner = header_field(walk, at + layout->name);
		return;
	}
	blob->owner = header_field(walk, at + layout->method);
	blob->compile_id = header_field(walk, at + layout->compile_id);
	blob->is_native_wrapper = (__u8)header_field(walk, at + layout->level) == 0;
	blob->original_pc = header_field(walk, at + layout->original_pc);
	blob->deopt_handlers[0] = header_field(walk, at + layout->deopt_handler) - origin;
	blob->deopt_handlers[1] = header_field(walk, at + layout->deopt_handle_handler) - origin;
}

/* Fails for a block that is free, which keeps its contents until it is used again. */
static __always_inline bool read_blob(struct walk *walk, const struct hotspot_config *config,
				      __u64 start, struct blob *blob)
{
	__u8 *scratch = java_walk(walk)->scratch;
	__u64 block = start - config->block_header_size;
	/* The page after a small blob may never have been touched. */
	if (!user_read(scratch, SCRATCH_SIZE, block) &&
	    !user_read(scratch, BLOCK_HEADER_MAX + SMALL_HEADER_SIZE, block))
		return false;
	blob->start = start;
	parse_blob(walk, config, blob);
	return (__u8)header_field(walk, config->block_used);
}

/* No compile id comes twice. */
static __always_inline __u32 blob_identity(const struct blob *blob)
{
	return blob->is_nmethod ? blob->compile_id : blob->owner;
}

/* The cache spares the reads of the segment map, but never that of the header. */
__noinline int load_blob(struct walk *walk, const struct hotspot_config *config, __u64 address,
			 struct blob *blob)
{
	struct java_cache *cache = array_at(&java_cache, 0);
	if (!walk || !config || !blob || !cache)
		return false;
	struct cached_blob *cached =
		&cache->blobs[cache_index(address >> CACHED_CODE_BITS, CACHED_BLOB_BITS)];
	if (cached->scope == process_scope(walk) && address - cached->start < cached->size &&
	    read_blob(walk, config, cached->start, blob) && blob->size == cached->size &&
	    blob_identity(blob) == cached->identity)
		return true;
	__u64 start = find_blob_start(config, address);
	if (!start || !read_blob(walk, config, start, blob) || !is_in_blob(blob, address)) {
		blob->size = 0;
		return false;
	}
	/* The VM gives the end of the interpreter's blob to others, and may not update its size. */
	if (!is_in(&config->interpreter, address))
		*cached = (struct cached_blob){ start, process_scope(walk), blob->size,
						blob_identity(blob) };
	return true;
}

/* A frame's blob has often been read already: by recursion, or to judge its return address. */
static __always_inline bool find_current_blob(struct walk *walk,
					      const struct hotspot_config *config, __u64 pc)
{
	struct java_walk *java = java_walk(walk);
	if (is_in_blob(&java->current, pc))
		return true;
	if (!is_in_blob(&java->other, pc))
		return load_blob(walk, config, pc, &java->current);
	java->current = java->other;
	return true;
}

static __always_inline bool find_other_blob(struct walk *walk, const struct hotspot_config *config,
					    __u64 address)
{
	struct blob *other = &java_walk(walk)->other;
	return is_in_blob(other, address) || load_blob(walk, config, address, other);
}

/* To deoptimise a frame, the VM points the return address that leads into it at a handler. */
static __always_inline bool is_deopt_handler(const struct blob *blob, __u64 pc)
{
	__u32 offset = pc - blob->start;
	return blob->is_nmethod && !blob->is_native_wrapper &&
	       (offset == blob->deopt_handlers[0] || offset == blob->deopt_handlers[1]);
}
