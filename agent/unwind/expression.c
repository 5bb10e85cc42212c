#include "agent/unwind/expression.h"

#include <dwarf.h>

#include "shared/cursor.h"

enum {
	OPERANDS_MAX = 16
};

struct evaluation {
	struct cursor code;
	const struct registers *registers;
	const struct stack_copy *stack;
	uint64_t operands[OPERANDS_MAX];
	unsigned count;
};

static bool push(struct evaluation *evaluation, uint64_t value)
{
	if (evaluation->count == OPERANDS_MAX)
		return false;
	evaluation->operands[evaluation->count++] = value;
	return true;
}

static bool pop(struct evaluation *evaluation, uint64_t *value)
{
	if (evaluation->count == 0)
		return false;
	*value = evaluation->operands[--evaluation->count];
	return true;
}

static bool push_register(struct evaluation *evaluation, uint64_t number)
{
	uint64_t value;
	return registers_get(evaluation->registers, number, &value) &&
	       push(evaluation, value + cursor_sleb128(&evaluation->code));
}

static bool apply_binary(struct evaluation *evaluation, uint8_t operation)
{
	uint64_t left, right;
	if (!pop(evaluation, &right) || !pop(evaluation, &left))
		return false;
	switch (operation) {
	case DW_OP_and:
		return push(evaluation, left & right);
	case DW_OP_or:
		return push(evaluation, left | right);
	case DW_OP_plus:
		return push(evaluation, left + right);
	case DW_OP_minus:
		return push(evaluation, left - right);
	case DW_OP_mul:
		return push(evaluation, left * right);
	case DW_OP_shl:
		return push(evaluation, right < 64 ? left << right : 0);
	case DW_OP_shr:
		return push(evaluation, right < 64 ? left >> right : 0);
	case DW_OP_ge:
		return push(evaluation, (int64_t)left >= (int64_t)right);
	default:
		return false;
	}
}

static bool apply(struct evaluation *evaluation, uint8_t operation)
{
	struct cursor *code = &evaluation->code;
	uint64_t value;
	switch (operation) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return push(evaluation, operation - DW_OP_lit0);
	case DW_OP_breg0 ... DW_OP_breg31:
		return push_register(evaluation, operation - DW_OP_breg0);
	case DW_OP_bregx:
		return push_register(evaluation, cursor_uleb128(code));
	case DW_OP_const1u:
		return push(evaluation, cursor_u8(code));
	case DW_OP_const1s:
		return push(evaluation, (int8_t)cursor_u8(code));
	case DW_OP_const2u:
		return push(evaluation, cursor_u16(code));
	case DW_OP_const2s:
		return push(evaluation, (int16_t)cursor_u16(code));
	case DW_OP_const4u:
		return push(evaluation, cursor_u32(code));
	case DW_OP_const4s:
		return push(evaluation, (int32_t)cursor_u32(code));
	case DW_OP_constu:
		return push(evaluation, cursor_uleb128(code));
	case DW_OP_consts:
		return push(evaluation, cursor_sleb128(code));
	case DW_OP_drop:
		return pop(evaluation, &value);
	case DW_OP_plus_uconst:
		return pop(evaluation, &value) && push(evaluation, value + cursor_uleb128(code));
	case DW_OP_deref:
		return pop(evaluation, &value) &&
		       stack_copy_read(evaluation->stack, value, &value) && push(evaluation, value);
	default:
		return apply_binary(evaluation, operation);
	}
}

bool expression_evaluate(struct span expression, const uint64_t *first,
			 const struct registers *registers, const struct stack_copy *stack,
			 uint64_t *result)
{
	struct evaluation evaluation = { cursor_over(expression), registers, stack };
	if (first)
		push(&evaluation, *first);
	while (cursor_left(&evaluation.code))
		if (!apply(&evaluation, cursor_u8(&evaluation.code)))
			return false;
	return !evaluation.code.overrun && pop(&evaluation, result);
}

unsigned expression_first_register(struct span expression)
{
	struct cursor code = cursor_over(expression);
	uint8_t operation = cursor_u8(&code);
	return operation >= DW_OP_breg0 && operation <= DW_OP_breg31 ? operation - DW_OP_breg0
								     : NO_REGISTER;
}
