#include "agent/runtimes/v8/machine_code.h"

enum {
	FIRST_FIELD = 8,
	KIND_MASK = 15,
	KIND_REGEXP = 3,
	/* An array of bytes has an inlined call's position and the index of its function. */
	INLININGS_SIZE = 8,
	INLININGS_DATA = 16,
	INLINING_SIZE = 16,
	INLINING_FUNCTION = 8,
};

static enum v8_code_kind kind_of_code(const struct v8_heap *heap, uint64_t code)
{
	uint32_t kind = v8_field_u32(heap, code, heap->layout->code_flags) & KIND_MASK;
	if (kind == heap->layout->baseline_kind)
		return V8_CODE_BASELINE;
	if (kind > heap->layout->baseline_kind)
		return kind == heap->layout->baseline_kind + 1 ? V8_CODE_MAGLEV : V8_CODE_TURBOFAN;
	return kind == KIND_REGEXP ? V8_CODE_REGEXP : V8_CODE_STUB;
}

/* The Code whose instructions begin at start, or 0. */
static uint64_t code_at(const struct v8_heap *heap, uint64_t start)
{
	const struct v8_layout *layout = heap->layout;
	uint64_t object = start - layout->instructions + V8_HEAP_TAG;
	if (layout->stream_type) {
		if (v8_type(heap, object) != layout->stream_type)
			return 0;
		/* After its end, another Code may have taken the place of the stream's. */
		uint64_t stream = v8_forwarded(heap, object);
		object = v8_field(heap, stream, FIRST_FIELD);
		if (v8_forwarded(heap, v8_field(heap, object, layout->code_stream)) != stream)
			return 0;
	}
	return v8_type(heap, object) == layout->code_type ? object : 0;
}

bool v8_machine_code_find(const struct v8_heap *heap, uint64_t block, uint64_t distance,
			  struct v8_machine_code *out)
{
	for (uint64_t back = 0; back <= distance; back += V8_BLOCK_SIZE) {
		uint64_t start = block - back, map;
		if (!memory_read(heap->memory, start - heap->layout->instructions, &map,
				 sizeof(map)))
			return false;
		uint64_t code = map & V8_HEAP_TAG ? code_at(heap, start) : 0;
		if (code) {
			*out = (struct v8_machine_code){ code, start, kind_of_code(heap, code) };
			return back < v8_field_u32(heap, code, heap->layout->code_size);
		}
	}
	return false;
}

uint64_t v8_machine_code_element(const struct v8_heap *heap, const struct v8_machine_code *code,
				 uint32_t index)
{
	return v8_element(heap, v8_field(heap, code->object, heap->layout->code_deoptimization),
			  index);
}

uint64_t v8_machine_code_function(const struct v8_heap *heap, const struct v8_machine_code *code)
{
	uint64_t shared = v8_machine_code_element(heap, code, heap->layout->shared_index);
	uint32_t wrapper = heap->layout->shared_wrapper_type;
	return wrapper && v8_type(heap, shared) == wrapper ? v8_field(heap, shared, FIRST_FIELD)
							   : shared;
}

uint64_t v8_machine_code_literal(const struct v8_heap *heap, const struct v8_machine_code *code,
				 uint32_t index)
{
	return v8_element(heap, v8_machine_code_element(heap, code, heap->layout->literals_index),
			  index);
}

bool v8_machine_code_inlining(const struct v8_heap *heap, const struct v8_machine_code *code,
			      int32_t inlining, uint64_t *shared, uint64_t *call)
{
	uint64_t inlinings = v8_machine_code_element(heap, code, heap->layout->inlining_index);
	if (inlining < 0 ||
	    inlining >= v8_field_smi(heap, inlinings, INLININGS_SIZE) / INLINING_SIZE)
		return false;
	uint64_t entry = INLININGS_DATA + (uint64_t)inlining * INLINING_SIZE;
	uint32_t index = v8_field_u32(heap, inlinings, entry + INLINING_FUNCTION);
	*call = v8_field(heap, inlinings, entry);
	/* A function that is inlined into itself has no index. */
	*shared = index == UINT32_MAX ? v8_machine_code_function(heap, code)
				      : v8_machine_code_literal(heap, code, index);
	return true;
}
