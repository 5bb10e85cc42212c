/* What PHP's BPF program and the agent tell each other, and the layouts that all of PHP 8 shares.
 */
#pragma once

#include "agent/bpf/managed_frame.h"

/* The offsets that differ between versions. */
struct php_layout {
	__u16 current_frame;               /* in zend_executor_globals */
	__u16 opcode_count, opcodes, file; /* in zend_op_array */
	__u16 placeholder;                 /* execute_fake in zend_generator */
};

enum {
	/* zend_op_array and zend_internal_function */
	PHP_FUNCTION_FLAGS = 4,
	PHP_FUNCTION_NAME = 8,
	PHP_FUNCTION_CLASS = 16,
	PHP_REFCOUNT_BEFORE_FILE = 32,
	PHP_FIRST_LINE_AFTER_FILE = 8,
	PHP_INTERNAL_FUNCTION = 1, /* its first byte */
	PHP_USER_FUNCTION = 2,
	PHP_TRAMPOLINE = 1 << 18,

	PHP_JUMP_BUFFER = 416, /* bailout in zend_executor_globals */
	PHP_CLASS_NAME = 8,
	PHP_OPCODE_SIZE = 32,
	PHP_OPCODE_LINE = 24,
	PHP_GENERATOR_FRAME = 56,
	PHP_GENERATOR_DELEGATE = 152, /* node.parent: the generator that it yields from */
	PHP_CALLED_FROM_C = 1 << 17,  /* ZEND_CALL_TOP */
	/* The flags of an interned string that outlasts requests, and those that it may add. */
	PHP_PERMANENT = 6 | 1 << 6 | 1 << 8,
	PHP_OPTIONAL_FLAGS = 1 << 4 | 1 << 5 | 1 << 7 | 1 << 9,
};

/* The start of zend_execute_data. */
struct php_frame {
	__u64 opcode, call, return_value, function;
	__u64 object;
	__u32 flags, argument_count;
	__u64 caller;
};

/* The start of zend_string. Its bytes follow. */
struct php_string {
	__u32 references, flags;
	__u64 hash; /* 0 until PHP needs it */
	__u64 length;
};

struct php_config {
	/* Of executor_globals. In a thread-safe build it counts from the thread's own block. */
	__u64 globals;
	__s64 thread_block; /* where thread-local storage points to that block, or 0 */
	__u64 dispatch;     /* an address in the interpreter's main loop, or 0 */
	__u64 fiber_start, fiber_start_size; /* the code that a fiber's native stack ends in */
	struct php_layout layout;
};

/*
 * A frame's code, check and detail are the addresses of the names of its function, its class and
 * its file. The function itself would not do: each closure and each include has a copy that is
 * freed at once. The top bits of the three words share a digest of the three texts.
 */
enum php_name {
	PHP_NAME_FUNCTION,
	PHP_NAME_CLASS,
	PHP_NAME_FILE,
	PHP_NAMES,
};

enum {
	PHP_ADDRESS_BITS = 48,
	PHP_DIGEST_PART_BITS = 64 - PHP_ADDRESS_BITS,

	/*
	 * A forked worker gets each page of opcache's memory only when it touches it, and until
	 * then BPF cannot read it. The lowest bits of an address say so.
	 */
	PHP_TEXT_UNREAD = 1 << 0,  /* it counts as 0 in the digest */
	PHP_OWNER_UNREAD = 1 << 1, /* the address is that of the function or of the class itself */

	/* Longer texts are not copied, and the digest has PHP's own hash of them. */
	PHP_SHORT_TEXT_MAX = 231,
	PHP_SHORT_TEXT_WORDS = PHP_SHORT_TEXT_MAX / sizeof(__u64) + 1,
	PHP_PIECE_SIZE = 32,
};

/* A frame's position is its line. */
enum php_frame_flag {
	PHP_MAIN_SCRIPT = MANAGED_OWN_FLAG << 0,
	PHP_LINE_UNREAD = MANAGED_OWN_FLAG << 1, /* position is the opcode less the file's name */
	/* It waits in a `yield from`. Each run of these is listed from the outermost on. */
	PHP_DELEGATING = MANAGED_OWN_FLAG << 2,
	/* These two are marks, and no frames. */
	PHP_FIBER_BOTTOM = MANAGED_OWN_FLAG << 3,
	PHP_JIT_CODE = MANAGED_OWN_FLAG << 4, /* the anchor's native frame; listed last */
	/* With just these flags it is a struct php_text_piece. */
	PHP_TEXT_PIECE = PHP_FIBER_BOTTOM | PHP_JIT_CODE,

	PHP_FIRST_LINE_SHIFT = 13, /* the higher bits are the function's first line */
};

/* A part of the copy of a name. The pieces follow the frame that has the name. */
struct php_text_piece {
	char bytes[PHP_PIECE_SIZE];
	__u8 name, offset, size, unused;
	__u32 flags;
};

union php_entry {
	struct managed_frame frame;
	struct php_text_piece piece;
};

_Static_assert(sizeof(struct php_text_piece) == sizeof(struct managed_frame), "one for the other");

#define PHP_HASH_START 5381ULL
#define PHP_HASH_MARK (1ULL << 63)

static inline __u64 php_word_address(__u64 word)
{
	return word & ((1ULL << PHP_ADDRESS_BITS) - sizeof(__u64));
}

/* PHP's own hash of strings, which takes the sign of char from the processor. */
static inline __u64 php_hash_byte(__u64 hash, __u8 byte)
{
#if defined(TARGET_AARCH64) || defined(__aarch64__)
	return hash * 33 + byte;
#else
	return hash * 33 + (__s8)byte;
#endif
}

static inline __u64 php_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0xff51afd7ed558ccd;
	return hash ^ hash >> 29;
}

/* Never 0. PHP's hash would not do, since it is the same for names as plain as "Ab" and "BA". */
static inline __u64 php_hash_short_text(const __u64 words[PHP_SHORT_TEXT_WORDS], __u64 length)
{
	__u64 hash = php_mix(0, length);
	for (int i = 0; i < PHP_SHORT_TEXT_WORDS; i++, length -= sizeof(*words)) {
		if (length < sizeof(*words))
			return php_mix(hash, words[i] & ((1ULL << length * 8) - 1)) | PHP_HASH_MARK;
		hash = php_mix(hash, words[i]);
	}
	return hash | PHP_HASH_MARK;
}

/* The bits of the digest that belong into one name's word. */
static inline __u64 php_digest_part(const __u64 hashes[PHP_NAMES], enum php_name name)
{
	__u64 digest = 0;
	for (int i = 0; i < PHP_NAMES; i++)
		digest = php_mix(digest, hashes[i]);
	return digest >> PHP_DIGEST_PART_BITS * name << PHP_ADDRESS_BITS;
}
