/*
 * Remembers what earlier frames have read. The VM reuses the memory of methods, classes and code,
 * so each entry says for how long it holds, or what proves that it still does.
 */
#pragma once

#include "agent/bpf/walk.bpf.h"

enum {
	CACHED_METHOD_BITS = 7,
	CACHED_CLASS_BITS = 5,
	CACHED_BLOB_BITS = 8,
};

/* A method on the stack stays loaded during the walk. One in the class archive is never freed. */
struct cached_method {
	__u64 address;
	__u64 scope; /* a walk_scope or a process_scope */
	__u64 bytecodes;
	__u64 check, detail; /* as in its frames */
};

struct cached_class {
	__u64 pool, scope; /* always a walk_scope */
	__u64 check;
};

/* Holds if the block is in use and its header has this size and identity. */
struct cached_blob {
	__u64 start, scope; /* always a process_scope */
	__u32 size, identity;
};

struct java_cache {
	__u64 walks;
	struct cached_method methods[1 << CACHED_METHOD_BITS];
	struct cached_class classes[1 << CACHED_CLASS_BITS];
	struct cached_blob blobs[1 << CACHED_BLOB_BITS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct java_cache);
} java_cache SEC(".maps");

static __always_inline __u64 cache_index(__u64 key, int bits)
{
	return opaque(key * 0x9e3779b97f4a7c15) >> (64 - bits);
}

static __always_inline __u64 process_scope(const struct walk *walk)
{
	return (__u64)walk->tgid << 32 | walk->part.space;
}

/* No pid has the highest bit. */
static __always_inline __u64 walk_scope(const struct java_cache *cache)
{
	return 1ULL << 63 | cache->walks;
}

static __always_inline void end_walk_scope(void)
{
	struct java_cache *cache = array_at(&java_cache, 0);
	if (cache)
		cache->walks++;
}
