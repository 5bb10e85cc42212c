/* What the agent and HotSpot's BPF program tell each other. */
#pragma once

#include "agent/bpf/managed_frame.h"

enum {
	CODE_HEAPS_MAX = 4,
	BLOB_HEADER_MAX =
		376, /* the fields of a CodeBlob or nmethod that are read end before this */
	BLOCK_HEADER_MAX = 16, /* of the HeapBlock before each blob */
	CONST_METHOD_READ_SIZE = 64,
	CLASS_HASH_SHIFT = 48,
};

/*
 * A frame without one of the first two flags is interpreted.
 *
 *               code       check                     detail                     position
 * interpreted   Method*    the class's name: its     the eight bytes from       bytecode index
 *                          Symbol* and hash          ConstMethod::_code_size
 * compiled      nmethod*   compile id                Method*                    from its code
 * stub          CodeBlob*  address of its name       size                       from the blob
 */
enum hotspot_frame_flag {
	HOTSPOT_COMPILED = MANAGED_OWN_FLAG,
	HOTSPOT_STUB = MANAGED_OWN_FLAG << 1,
	/* A stub that only joins Java frames to their callers. */
	HOTSPOT_HIDDEN = MANAGED_OWN_FLAG << 2,
	/* Compiled code that called a Java method, so that its position has a PcDesc. */
	HOTSPOT_AT_CALL = MANAGED_OWN_FLAG << 3,
	HOTSPOT_IN_PROLOGUE = MANAGED_OWN_FLAG << 4,
	HOTSPOT_IN_EPILOGUE = MANAGED_OWN_FLAG << 5,
};

struct address_range {
	__u64 start, end;
};

struct code_heap {
	struct address_range reserved;
	__u64 segment_map;
};

/* Offsets in CodeBlob and nmethod. */
struct blob_layout {
	__u16 name, size, header_size, code, frame_size, frame_complete;
	__u16 method, compile_id, level, original_pc, deopt_handler, deopt_handle_handler;
	__u16 nmethod_size; /* the header_size that only an nmethod has */
	__u16 has_pointers; /* code and the handlers are addresses; from Java 23 on, offsets */
};

/* Offsets on the way from a Method to the name of its class. */
struct method_layout {
	__u16 const_method;
	__u16 pool, code_size, bytecodes;
	__u16 holder, class_name, symbol_hash;
};

struct hotspot_config {
	struct address_range code_cache, interpreter;
	struct address_range method_entries; /* the part of the interpreter that builds frames */
	struct address_range archive;        /* of shared classes; may be empty */
	struct code_heap heaps[CODE_HEAPS_MAX];
	__u64 call_stub_return;
	__u32 saved_exception_pc; /* in JavaThread */
	__u16 segment_bits, block_header_size;
	__u16 block_used; /* in HeapBlock */
	struct blob_layout blob;
	struct method_layout method;
};

_Static_assert(sizeof(struct hotspot_config) <= RUNTIME_CONFIG_SIZE, "the config must fit");
