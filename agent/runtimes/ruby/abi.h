/* What the agent and Ruby's BPF program tell each other. */
#pragma once

#include "agent/bpf/managed_frame.h"
#include "agent/runtimes/ruby/layout.h"

enum {
	RUBY_SLOTS_MAX = 64,
	RUBY_TAIL_WORDS = 8,
};

struct ruby_config {
	__u64 text_start, text_end;
	/*
	 * One of so many thread-local words points to the execution context. They lie at an offset
	 * from the thread pointer, or from the block that an entry of the thread's DTV names.
	 */
	__s64 slots_offset;
	__u32 slot_count;
	__u32 dtv_entry; /* in bytes, or 0 */
	__u32 minor, frame_size;
};

/*
 * A frame's code is the body of its iseq, or the definition of a method written in C. Its detail is
 * the entry of the method that it is part of, or 0. Its position counts words of instructions.
 */
enum ruby_frame_flag {
	RUBY_C_METHOD = MANAGED_OWN_FLAG << 0,
	/* The code may be younger than its method, or have none. So the check covers its texts. */
	RUBY_OUTSIDE_METHOD = MANAGED_OWN_FLAG << 1,
	/* These two are markers for anchors.c. The base follows the outermost frame. */
	RUBY_BASE = MANAGED_OWN_FLAG << 2,      /* its anchor is the context's tag */
	RUBY_JIT_FRAME = MANAGED_OWN_FLAG << 3, /* its anchor is the sp of compiled code */
};

static inline __u64 ruby_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 29;
}

/* It leaves out the addresses of objects, which compaction changes. */
static inline __u64 ruby_body_check(const struct ruby_body *body, __u64 serial)
{
	__u64 hash = ruby_mix(serial, (__u64)body->size << 32 | body->type);
	hash = ruby_mix(ruby_mix(hash, body->instructions), body->extent[0]);
	return ruby_mix(ruby_mix(hash, body->extent[1]), body->extent[2]);
}

/* A process has one main script, so nothing can be mistaken for that. */
static inline bool ruby_checks_texts(__u32 frame_flags, const struct ruby_body *body)
{
	return frame_flags & RUBY_OUTSIDE_METHOD && body->type != RUBY_BODY_MAIN;
}

/* tail has a text's last bytes, and zeros after them. */
static inline __u64 ruby_text_check(__u64 length, const __u64 tail[RUBY_TAIL_WORDS])
{
	for (int i = 0; i < RUBY_TAIL_WORDS; i++)
		length = ruby_mix(length, tail[i]);
	return length;
}
