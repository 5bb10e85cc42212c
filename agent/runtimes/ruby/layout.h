/*
 * The layouts of Ruby 3.1 to 3.4, on every 64-bit machine. Numbers are offsets in
 * bytes. The BPF program includes this too. probe.c checks them against each process.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

/* What differs between minor versions. */
struct ruby_version {
	__u32 minor;
	__u32 frame_size;     /* of rb_control_frame_t */
	__u32 line_table;     /* insns_info, in rb_iseq_constant_body */
	__u32 singleton_flag; /* of a class */
};

/* NULL if it is unknown. */
static inline const struct ruby_version *ruby_version_find(unsigned long minor)
{
	static const struct ruby_version versions[] = {
		{ .minor = 1, .frame_size = 64, .line_table = 120, .singleton_flag = 0x1000 },
		{ .minor = 2, .frame_size = 64, .line_table = 112, .singleton_flag = 0x1000 },
		{ .minor = 3, .frame_size = 56, .line_table = 112, .singleton_flag = 0x1000 },
		{ .minor = 4, .frame_size = 56, .line_table = 112, .singleton_flag = 0x2000 },
	};
	return minor - 1 < sizeof(versions) / sizeof(*versions) ? &versions[minor - 1] : NULL;
}

/* struct RBasic, with which every object begins */
enum {
	RUBY_OBJECT_CLASS = 8,

	RUBY_TYPE_MASK = 0x1f,
	RUBY_TYPE_CLASS = 0x02,
	RUBY_TYPE_MODULE = 0x03,
	RUBY_TYPE_STRING = 0x05,
	RUBY_TYPE_ARRAY = 0x07,
	RUBY_TYPE_ZOMBIE = 0x1d, /* it waits for its finalizer */
	RUBY_TYPE_MOVED = 0x1e,
	RUBY_FROZEN = 0x800,

	/* The VM's internal objects have a second type. */
	RUBY_IMEMO_MASK = 0xf01f,
	RUBY_IMEMO_SVAR = 0x201a,
	RUBY_IMEMO_METHOD_ENTRY = 0x601a,
	RUBY_IMEMO_ISEQ = 0x701a,
	RUBY_SVAR_METHOD_ENTRY = 8,
	RUBY_ISEQ_BODY = 16,
	RUBY_BODY_MAIN = 7, /* the type of the main script's body */

	RUBY_STRING_ON_HEAP = 0x2000,
	RUBY_ARRAY_EMBEDDED = 0x2000,
	RUBY_ARRAY_ITEMS = 16, /* if they are embedded */
};

/* rb_control_frame_t */
enum {
	RUBY_FRAME_PC = 0,
	RUBY_FRAME_ISEQ = 16,
	RUBY_FRAME_EP = 32,
};

/* The flags of a frame's environment */
enum {
	RUBY_MAGIC_MASK = 0x7fff0001,
	RUBY_MAGIC_METHOD = 0x11110001,
	RUBY_MAGIC_BLOCK = 0x22220001,
	RUBY_MAGIC_CLASS = 0x33330001,
	RUBY_MAGIC_TOP = 0x44440001,
	RUBY_MAGIC_CFUNC = 0x55550001,
	RUBY_MAGIC_IFUNC = 0x66660001,
	RUBY_MAGIC_EVAL = 0x77770001,
	RUBY_MAGIC_RESCUE = 0x78880001,
	RUBY_MAGIC_DUMMY = 0x79990001,
	RUBY_ENV_LOCAL = 0x02,
	RUBY_ENV_FINISH = 0x20, /* rb_vm_exec() returns when this frame does */
};

/* The start of rb_execution_context_t */
struct ruby_context {
	__u64 stack, stack_words, frame;
	__u64 tag; /* the innermost jump buffer, which lies on the native stack */
};

/* The three words that end at a frame's ep */
struct ruby_env {
	__u64 method_entry, outer, flags;
};

/* rb_callable_method_entry_t */
struct ruby_method_entry {
	__u64 flags, defined_class, definition, called_id, owner;
};

/* rb_method_definition_t */
struct ruby_definition {
	__u64 bits, iseq, unused[2], id;
	__u64 serial; /* never used again in a process */
};

/* The start of rb_iseq_constant_body */
struct ruby_body {
	__u32 type, size;
	__u64 instructions, parameters[6];
	__u64 path, base_label, label;
	__u64 extent[3]; /* the first line, and where the code begins and ends in its file */
};

struct ruby_string {
	__u64 flags, klass, length, bytes;
};

/* Makes length and bytes those of the string at that address, wherever it keeps them. */
static inline bool ruby_string_resolve(struct ruby_string *string, __u64 address, __u32 minor)
{
	if (!(string->flags & RUBY_STRING_ON_HEAP)) {
		string->bytes = address + (minor == 1 ? 16 : 24);
		if (minor == 1)
			string->length = string->flags >> 14 & 0x1f;
	}
	return (string->flags & RUBY_TYPE_MASK) == RUBY_TYPE_STRING;
}

/* false, nil, small numbers and the like are no addresses. */
static inline bool ruby_is_pointer(__u64 value)
{
	return value % 8 == 0 && value >= 1 << 16;
}
