/* What is known of one running VM: the layouts of its structs, and where its generated code is. */
#pragma once

#include "agent/runtimes/hotspot/config.h"
#include "agent/runtimes/hotspot/vm_tables.h"

/* Where an nmethod keeps the three parts of its debug data. The fields are offsets in it. */
struct debug_layout {
	uint16_t immutable_data, immutable_size; /* from Java 23 on; otherwise 0 */
	uint16_t mutable_data, mutable_size;     /* from Java 25 on; otherwise 0 */
	uint16_t data;                           /* what metadata counts from in Java 23 and 24 */
	uint16_t metadata;
	uint16_t scopes, pcs, pcs_end;
	uint16_t pc_size, pc_offset, pc_scope; /* of a PcDesc */
};

/* What the agent needs beside method_layout to name a method. */
struct name_layout {
	uint16_t words, flags, name_index; /* in ConstMethod */
	uint16_t pool_size, pool_length;
	uint16_t source_file;
	bool source_file_in_class; /* or else in the constant pool */
	uint16_t symbol_length, symbol_body;
};

struct vm_layout {
	struct hotspot_config config;
	struct debug_layout debug;
	struct name_layout names;
	bool numbers_avoid_zero; /* the encoding of compressed numbers from Java 20 on */
	uint64_t stub_list;      /* the address of StubCodeDesc::_list, or 0 */
};

/* Fills all but stub_list. Gives RUNTIME_STARTING until the VM has generated its interpreter. */
enum runtime_state vm_layout_read(struct vm_layout *layout, VmTables *tables, struct memory *memory,
				  unsigned major_version);
