/* Finds the Code object that an address of compiled code belongs to. */
#pragma once

#include "agent/runtimes/v8/heap.h"

enum v8_code_kind {
	V8_CODE_STUB,
	V8_CODE_REGEXP,
	V8_CODE_BASELINE,
	V8_CODE_MAGLEV,
	V8_CODE_TURBOFAN,
};

struct v8_machine_code {
	uint64_t object, start;
	enum v8_code_kind kind;
};

/* Searches back from a block for at most distance bytes. */
bool v8_machine_code_find(const struct v8_heap *heap, uint64_t block, uint64_t distance,
			  struct v8_machine_code *out);

/* The SharedFunctionInfo that optimized code was made for. */
uint64_t v8_machine_code_function(const struct v8_heap *heap, const struct v8_machine_code *code);

/* An element of optimized code's deoptimization data, and one of the literals there. */
uint64_t v8_machine_code_element(const struct v8_heap *heap, const struct v8_machine_code *code,
				 uint32_t index);
uint64_t v8_machine_code_literal(const struct v8_heap *heap, const struct v8_machine_code *code,
				 uint32_t index);

/* Gives the SharedFunctionInfo of an inlined call, and the packed position of that call. */
bool v8_machine_code_inlining(const struct v8_heap *heap, const struct v8_machine_code *code,
			      int32_t inlining, uint64_t *shared, uint64_t *call);
