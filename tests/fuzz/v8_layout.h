/* The layout of the heaps that V8's fuzz target and unit test read. */
#pragma once

#include "agent/runtimes/v8/layout.h"

/* Like Node 24's, with smaller numbers. */
static inline struct v8_layout small_v8_layout(void)
{
	struct v8_layout layout = {
		.config = { .map_type = 0,
			    .shared_script = 24,
			    .shared_counts = 32,
			    .shared_flags = 40,
			    .bytecode_data = 24,
			    .shared_type = 128 },
		.shared_name = 16,
		.script_source = 8,
		.script_name = 16,
		.scope_first_variable = 5,
		.bytecode_positions = 16,
		.page_metadata = 8,
		.page_heap = 80,
		.instructions = 16,
		.code_deoptimization = 8,
		.code_positions = 16,
		.code_flags = 24,
		.code_size = 28,
		.code_stream = 40,
		.baseline_kind = 10,
		.operand_counts = "64333101121",
		.safepoint_count = 4,
		.literals_index = 1,
		.shared_index = 2,
		.inlining_index = 3,
		.script_type = 129,
		.scope_type = 130,
		.bytecode_type = 131,
		.code_type = 132,
		.stream_type = 133,
		.byte_array_type = 134,
		.interpreter_data_type = 135,
		.debug_info_type = 136,
		.shared_wrapper_type = 137,
		.oddball_type = 138,
		.weak_list_type = 139,
	};
	for (size_t scale = 0; scale < BYTECODE_SCALES; scale++)
		for (size_t i = 0; i < BYTECODES_MAX; i++)
			layout.bytecode_sizes[scale][i] = (uint8_t)(i % 4 << scale);
	return layout;
}
