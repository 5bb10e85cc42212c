#include "agent/runtimes/v8/translation.h"

#include "shared/cursor.h"

enum {
	OPERANDS_MAX = 6,
	INTERPRETED_OPCODES = 2,
	JAVASCRIPT_OPCODES = 4, /* these, and the continuations of builtins */
	OPERATIONS_MAX = 1 << 16,
};

struct operation {
	uint32_t opcode, operands[OPERANDS_MAX];
};

/* A translation may repeat operations of an earlier one, its basis, at the same positions. */
struct translation {
	const char *operand_counts;
	uint32_t repeat_opcode; /* the last; a higher one has its count added */
	struct cursor own, basis;
	uint32_t repeats;
};

static struct operation read_operation(const struct translation *translation, struct cursor *cursor)
{
	struct operation operation = { cursor_u8(cursor) };
	if (operation.opcode > translation->repeat_opcode) {
		operation.operands[0] = operation.opcode - translation->repeat_opcode - 1;
		operation.opcode = translation->repeat_opcode;
		return operation;
	}
	for (int i = 0; i < translation->operand_counts[operation.opcode] - '0'; i++)
		operation.operands[i] = (uint32_t)cursor_uleb128(cursor);
	return operation;
}

static bool next_operation(struct translation *translation, struct operation *out)
{
	struct operation repeated = read_operation(translation, &translation->basis);
	if (translation->repeats == 0) {
		*out = read_operation(translation, &translation->own);
		if (out->opcode != translation->repeat_opcode)
			return !translation->own.overrun;
		translation->repeats = out->operands[0];
	}
	*out = repeated;
	return translation->repeats-- > 0 && !translation->basis.overrun;
}

static int32_t signed_operand(uint32_t operand)
{
	return operand & 1 ? -(int32_t)(operand >> 1) : (int32_t)(operand >> 1);
}

size_t v8_translation_frames(const struct v8_layout *layout, struct span translations,
			     uint32_t start, struct v8_translated_frame frames[INLINED_FRAMES_MAX])
{
	struct translation translation = { layout->operand_counts,
					   (uint32_t)strlen(layout->operand_counts) - 1,
					   cursor_over(translations), cursor_over(translations) };
	cursor_span(&translation.own, start);
	/* It has the distance to the basis, the number of frames, and that of JavaScript's. */
	struct operation begin = read_operation(&translation, &translation.own), operation;
	cursor_span(&translation.basis, start - begin.operands[0]);
	read_operation(&translation, &translation.basis);

	int32_t left = signed_operand(begin.operands[2]);
	size_t count = 0;
	for (int i = 0; i < OPERATIONS_MAX && left > 0 && count < INLINED_FRAMES_MAX; i++) {
		if (!next_operation(&translation, &operation))
			return 0;
		left -= operation.opcode < JAVASCRIPT_OPCODES;
		if (operation.opcode < INTERPRETED_OPCODES)
			frames[count++] = (struct v8_translated_frame){
				signed_operand(operation.operands[0]),
				(uint32_t)signed_operand(operation.operands[1]),
			};
	}
	return left == 0 ? count : 0;
}
