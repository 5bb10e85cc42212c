/* What the agent tells CPython's BPF program about one process. Offsets are in bytes. */
#pragma once

#include "agent/bpf/managed_frame.h"

enum cpython_frame_kind {
	CPYTHON_FRAME_OBJECTS, /* up to 3.10: each frame has its own call of the interpreter */
	CPYTHON_CFRAMES,       /* 3.11: each call keeps a _PyCFrame on the native stack */
	CPYTHON_ENTRY_FRAMES,  /* from 3.12: each call keeps an entry frame there */
};

enum {
	/* Marks an entry that is no frame, and says that the frames before it are not to be
	 * trusted. */
	CPYTHON_RETRACTS = MANAGED_OWN_FLAG,
};

enum {
	CPYTHON_NOT_STARTED = ~0U, /* the position of a frame before its first instruction */
};

/* PyASCIIObject and PyCompactUnicodeObject. kind, compact and ascii begin at kind_bit of state. */
struct cpython_text_layout {
	__u32 state, kind_bit, ascii_data, wide_data;
};

/* What leads from a thread's state to its frames, and from a frame to its code and its texts. */
struct cpython_frame_layout {
	__u32 kind;
	/* PyThreadState. In 3.11 and 3.12, current points to a _PyCFrame. */
	__u32 thread_id, current;
	/* _PyCFrame */
	__u32 has_cframe, cframe_frame;
	/* PyFrameObject or _PyInterpreterFrame. entry is is_entry in 3.11, and later owner. */
	__u32 previous, code, instruction, entry;
	__u32 lasti_unit; /* the bytes that f_lasti counts in */
	/* PyCodeObject */
	__u32 bytecode, line_table;
	/* Free-threaded 3.14 gives threads their own copies of the bytecode. Otherwise 0. */
	__u32 copy_index, copies;
	struct cpython_text_layout text;
};

/* Where the C library keeps a thread's value of CPython's pthread key. */
struct cpython_key_slot {
	__s32 pthread; /* the pthread_t, from the thread pointer */
	__u32 table;   /* the pointer to the table of values, from the pthread_t */
	__u32 value;   /* in that table */
};

struct cpython_config {
	struct cpython_frame_layout layout;
	struct cpython_key_slot slot;
};

_Static_assert(sizeof(struct cpython_config) <= RUNTIME_CONFIG_SIZE, "the config is too large");
