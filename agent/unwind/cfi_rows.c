#include "agent/unwind/cfi_rows.h"

#include <dwarf.h>

#include "agent/symbols/eh_frame.h"
#include "agent/unwind/expression.h"

enum {
	REMEMBERED_MAX = 16,
	/* Three instructions have their first operand in the opcode's low bits. */
	OPERAND_BITS = 0x3f,
};

/* The frame's register and offset outlive an expression that stands in for them. */
struct state {
	struct rule rule;
	uint64_t cfa_register, cfa_offset;
};

struct program {
	TableBuilder *builder;
	const struct cie *cie;
	const struct fde *fde;
	int64_t code_offset;
	struct cursor code;
	uint64_t location; /* from the function's start */
	struct state state;
	struct rule initial;
	struct state *remembered;
	unsigned depth;
};

static struct reg_rule reg_rule_with(enum reg_rule_kind kind, uint64_t reg, uint64_t offset)
{
	if (reg >= REGISTERS_MAX || (int64_t)offset != (int32_t)offset)
		return (struct reg_rule){ REG_RULE_UNKNOWN };
	return (struct reg_rule){ kind, reg, .offset = (int32_t)offset };
}

/* SAVED_COUNT for a register that is not restored. */
static enum saved_register saved_as(const struct program *program, uint64_t reg)
{
	const struct architecture *architecture = program->cie->architecture;
	if (reg == program->cie->return_register)
		return SAVED_RETURN;
	if (reg == architecture->fp)
		return SAVED_FP;
	return reg == architecture->base ? SAVED_BASE : SAVED_COUNT;
}

static void set_reg_rule(struct program *program, uint64_t reg, struct reg_rule reg_rule)
{
	enum saved_register saved = saved_as(program, reg);
	if (saved == SAVED_RETURN && reg_rule.kind == REG_RULE_SAME_VALUE)
		reg_rule = reg_rule_with(REG_RULE_REGISTER, reg, 0);
	if (saved != SAVED_COUNT)
		program->state.rule.saved[saved] = reg_rule;
}

static void set_offset(struct program *program, uint64_t reg, enum reg_rule_kind kind,
		       uint64_t units)
{
	set_reg_rule(program, reg, reg_rule_with(kind, 0, units * program->cie->data_factor));
}

static void restore_reg_rule(struct program *program, uint64_t reg)
{
	enum saved_register saved = saved_as(program, reg);
	if (saved != SAVED_COUNT)
		program->state.rule.saved[saved] = program->initial.saved[saved];
}

static struct span read_block(struct program *program)
{
	return cursor_span(&program->code, cursor_uleb128(&program->code));
}

static void set_expression(struct program *program, uint64_t reg, enum reg_rule_kind kind)
{
	struct span expression = read_block(program);
	struct cursor code = cursor_over(expression);
	cursor_u8(&code);
	uint64_t offset = cursor_sleb128(&code), first = expression_first_register(expression);
	/* Compilers write this one for realigned frames, which are too common for an expression. */
	if (kind == REG_RULE_EXPRESSION && first != NO_REGISTER && !code.overrun &&
	    !cursor_left(&code))
		set_reg_rule(program, reg, reg_rule_with(REG_RULE_AT_REGISTER, first, offset));
	else if (saved_as(program, reg) != SAVED_COUNT)
		set_reg_rule(program, reg,
			     table_builder_add_expression(program->builder, kind, expression));
}

static void set_cfa(struct program *program, uint64_t reg, uint64_t offset)
{
	program->state.cfa_register = reg;
	program->state.cfa_offset = offset;
	program->state.rule.cfa = reg_rule_with(REG_RULE_REGISTER, reg, offset);
}

/* The state so far holds up to location. */
static bool advance_to(struct program *program, uint64_t location)
{
	location = MIN(location, program->fde->size);
	if (location < program->location || program->code.overrun)
		return false;
	if (location > program->location)
		table_builder_add(program->builder,
				  program->code_offset + (int64_t)program->location,
				  program->code_offset + (int64_t)location, &program->state.rule);
	program->location = location;
	return true;
}

static bool advance_by(struct program *program, uint64_t units)
{
	return advance_to(program, program->location + units * program->cie->code_factor);
}

static bool set_location(struct program *program)
{
	const struct cie *cie = program->cie;
	uint64_t address =
		eh_frame_read_address(&program->code, program->fde->instructions_position,
				      cie->address_encoding, cie->architecture->word_size);
	return advance_to(program, address - program->fde->start);
}

/* The instructions whose first operand is a register. */
static bool run_on_register(struct program *program, uint8_t opcode, uint64_t reg)
{
	struct cursor *code = &program->code;
	switch (opcode) {
	case DW_CFA_offset_extended:
		set_offset(program, reg, REG_RULE_OFFSET, cursor_uleb128(code));
		return true;
	case DW_CFA_offset_extended_sf:
		set_offset(program, reg, REG_RULE_OFFSET, cursor_sleb128(code));
		return true;
	case DW_CFA_GNU_negative_offset_extended:
		set_offset(program, reg, REG_RULE_OFFSET, -cursor_uleb128(code));
		return true;
	case DW_CFA_val_offset:
		set_offset(program, reg, REG_RULE_VAL_OFFSET, cursor_uleb128(code));
		return true;
	case DW_CFA_val_offset_sf:
		set_offset(program, reg, REG_RULE_VAL_OFFSET, cursor_sleb128(code));
		return true;
	case DW_CFA_restore_extended:
		restore_reg_rule(program, reg);
		return true;
	case DW_CFA_undefined:
		set_reg_rule(program, reg, (struct reg_rule){ REG_RULE_UNDEFINED });
		return true;
	case DW_CFA_same_value:
		set_reg_rule(program, reg, (struct reg_rule){ REG_RULE_SAME_VALUE });
		return true;
	case DW_CFA_register:
		set_reg_rule(program, reg,
			     reg_rule_with(REG_RULE_REGISTER, cursor_uleb128(code), 0));
		return true;
	case DW_CFA_expression:
		set_expression(program, reg, REG_RULE_EXPRESSION);
		return true;
	case DW_CFA_val_expression:
		set_expression(program, reg, REG_RULE_VAL_EXPRESSION);
		return true;
	case DW_CFA_def_cfa:
		set_cfa(program, reg, cursor_uleb128(code));
		return true;
	case DW_CFA_def_cfa_sf:
		set_cfa(program, reg, cursor_sleb128(code) * program->cie->data_factor);
		return true;
	case DW_CFA_def_cfa_register:
		set_cfa(program, reg, program->state.cfa_offset);
		return true;
	default:
		return false;
	}
}

static bool run_instruction(struct program *program, uint8_t opcode)
{
	const struct cie *cie = program->cie;
	struct cursor *code = &program->code;
	struct state *state = &program->state;
	switch (opcode) {
	case DW_CFA_advance_loc ... DW_CFA_advance_loc + OPERAND_BITS:
		return advance_by(program, opcode & OPERAND_BITS);
	case DW_CFA_offset ... DW_CFA_offset + OPERAND_BITS:
		return run_on_register(program, DW_CFA_offset_extended, opcode & OPERAND_BITS);
	case DW_CFA_restore ... DW_CFA_restore + OPERAND_BITS:
		return run_on_register(program, DW_CFA_restore_extended, opcode & OPERAND_BITS);
	case DW_CFA_advance_loc1:
		return advance_by(program, cursor_u8(code));
	case DW_CFA_advance_loc2:
		return advance_by(program, cursor_u16(code));
	case DW_CFA_advance_loc4:
		return advance_by(program, cursor_u32(code));
	case DW_CFA_set_loc:
		return set_location(program);
	case DW_CFA_def_cfa_offset:
		set_cfa(program, state->cfa_register, cursor_uleb128(code));
		return true;
	case DW_CFA_def_cfa_offset_sf:
		set_cfa(program, state->cfa_register, cursor_sleb128(code) * cie->data_factor);
		return true;
	case DW_CFA_def_cfa_expression:
		state->rule.cfa = table_builder_add_expression(
			program->builder, REG_RULE_VAL_EXPRESSION, read_block(program));
		return true;
	case DW_CFA_remember_state:
		if (program->depth == REMEMBERED_MAX)
			return false;
		program->remembered[program->depth++] = *state;
		return true;
	case DW_CFA_restore_state:
		if (program->depth == 0)
			return false;
		*state = program->remembered[--program->depth];
		return true;
	case DW_CFA_GNU_args_size:
		cursor_uleb128(code);
		return true;
	case DW_CFA_AARCH64_negate_ra_state: /* every return address is stripped of its signature */
	case DW_CFA_nop:
		return true;
	default:
		return run_on_register(program, opcode, cursor_uleb128(code));
	}
}

static bool run(struct program *program, struct span instructions)
{
	program->code = cursor_over(instructions);
	while (cursor_left(&program->code))
		if (!run_instruction(program, cursor_u8(&program->code)))
			return false;
	return !program->code.overrun;
}

void cfi_add_rows(TableBuilder *builder, const struct cie *cie, const struct fde *fde,
		  int64_t code_offset)
{
	struct state remembered[REMEMBERED_MAX];
	struct program program = {
		.builder = builder,
		.cie = cie,
		.fde = fde,
		.code_offset = code_offset,
		.state.rule = { cie->signal_frame ? RULE_SIGNAL : RULE_CALL, { REG_RULE_UNKNOWN } },
		.state.cfa_register = NO_REGISTER,
		.remembered = remembered,
	};
	set_reg_rule(&program, cie->return_register, (struct reg_rule){ REG_RULE_SAME_VALUE });
	if (fde->size > UINT32_MAX || !run(&program, cie->instructions))
		return;
	program.initial = program.state.rule;
	if (run(&program, fde->instructions))
		advance_to(&program, fde->size);
}
