/* Learns the layouts of V8's objects from the file that holds V8. */
#pragma once

#include "agent/runtimes/runtime.h"
#include "agent/runtimes/v8/abi.h"

enum {
	BYTECODE_SCALES = 3, /* operands are single, double or quadruple in size */
	BYTECODES_MAX = 256,
};

/* Offsets count from an object's start. A field that a version lacks is 0. */
struct v8_layout {
	struct v8_config config; /* without a bias */
	uint32_t major, minor, patch, tagged_size;

	uint32_t shared_name;
	uint32_t script_source, script_name;
	uint32_t scope_first_variable;
	uint32_t bytecode_positions;
	/* A page's header points to the Heap, or to metadata that does. */
	uint32_t page_metadata, page_heap;

	uint32_t instructions; /* in an InstructionStream, or else in the Code */
	uint32_t code_deoptimization, code_positions, code_stream, code_flags, code_size;
	uint32_t baseline_kind;
	/* For Maglev. A digit for each opcode of a translation, and an offset in its safepoints. */
	const char *operand_counts;
	uint32_t safepoint_count;
	uint32_t literals_index, shared_index, inlining_index; /* in deoptimization data */

	uint32_t script_type, scope_type, bytecode_type, interpreter_data_type, debug_info_type;
	uint32_t code_type, stream_type, shared_wrapper_type, oddball_type, weak_list_type;
	uint32_t byte_array_type, trusted_byte_array_type;

	uint8_t bytecode_sizes[BYTECODE_SCALES][BYTECODES_MAX];
};

/* False for an unknown version or build. Either way it sets the version, as far as it can. */
bool v8_layout_read(const struct runtime_file *file, struct v8_layout *layout);
