#include "agent/walk/walk_rule.h"

#include <dwarf.h>

#include "agent/unwind/architecture.h"
#include "shared/cursor.h"

static bool take(struct cursor *expression, uint8_t operation)
{
	struct cursor rest = *expression;
	if (cursor_u8(&rest) != operation)
		return false;
	*expression = rest;
	return true;
}

static bool take_register(struct cursor *expression, uint8_t *reg, int32_t *offset)
{
	struct cursor rest = *expression;
	unsigned number = cursor_u8(&rest) - DW_OP_breg0;
	int64_t value = (int64_t)cursor_sleb128(&rest);
	if (number > DW_OP_breg31 - DW_OP_breg0 || value != (int32_t)value || rest.overrun)
		return false;
	*expression = rest;
	*reg = number;
	*offset = (int32_t)value;
	return true;
}

/*
 * Takes the word at a register plus an offset, plus an addend: code that aligns its stack. In
 * OpenSSL, that word may follow an array whose length is in another register.
 */
static bool read_cfa_expression(struct span expression, struct walk_rule *out)
{
	struct cursor cursor = cursor_over(expression);
	*out = (struct walk_rule){ WALK_RULE_MEMORY };
	int32_t index_offset;
	if (!take_register(&cursor, &out->reg, &out->offset))
		return false;
	if (take_register(&cursor, &out->index, &index_offset)) {
		if (index_offset || architecture_native()->callee_saved >> out->index & 1 ||
		    !take(&cursor, DW_OP_lit8) || !take(&cursor, DW_OP_mul) ||
		    !take(&cursor, DW_OP_plus))
			return false;
		out->index++;
	}
	if (!take(&cursor, DW_OP_deref))
		return false;
	uint64_t addend = take(&cursor, DW_OP_plus_uconst) ? cursor_uleb128(&cursor) : 0;
	out->addend = addend;
	return !cursor.overrun && !cursor_left(&cursor) && addend == out->addend;
}

static bool read_cfa(const struct rule *rule, struct span expression, struct walk_rule *out)
{
	if (rule->cfa.kind != REG_RULE_REGISTER)
		return expression.size && read_cfa_expression(expression, out);
	*out = (struct walk_rule){ WALK_RULE_REGISTER, rule->cfa.reg, .offset = rule->cfa.offset };
	return true;
}

static bool read_saved(struct reg_rule saved, int32_t *at)
{
	*at = saved.kind == REG_RULE_OFFSET ? saved.offset : 0;
	return *at || saved.kind == REG_RULE_SAME_VALUE;
}

static bool read_return(struct reg_rule saved, int32_t *at)
{
	return read_saved(saved, at) ||
	       (saved.kind == REG_RULE_REGISTER && saved.reg == architecture_native()->link);
}

static bool read_saved_by_fp(struct reg_rule saved, int32_t *at)
{
	*at = saved.offset;
	return saved.kind == REG_RULE_AT_REGISTER && saved.reg == architecture_native()->fp;
}

static bool read_fp_and_base(const struct rule *rule, struct walk_rule *out)
{
	struct reg_rule fp = rule->saved[SAVED_FP], base = rule->saved[SAVED_BASE];
	if (!read_saved_by_fp(fp, &out->fp_at))
		return read_saved(fp, &out->fp_at) && out->fp_at != SAVED_AT_FP &&
		       read_saved(base, &out->base_at);
	out->fp_at = SAVED_AT_FP;
	return !fp.offset &&
	       (base.kind == REG_RULE_SAME_VALUE || read_saved_by_fp(base, &out->base_at));
}

struct walk_rule walk_rule_from(const struct rule *rule, struct span cfa_expression)
{
	if (rule->kind == RULE_FRAME_POINTER && rule->cfa.kind == REG_RULE_GOROUTINE)
		return (struct walk_rule){ WALK_RULE_GOROUTINE, .offset = rule->cfa.offset };
	if (rule->kind == RULE_FRAME_POINTER)
		return (struct walk_rule){ WALK_RULE_POINTER };
	if (rule->kind == RULE_UNANALYSED)
		return (struct walk_rule){ WALK_RULE_UNANALYSED };
	if (rule->kind == RULE_NO_CALL)
		return (struct walk_rule){ WALK_RULE_NO_CALL };
	if (rule->kind == RULE_KERNEL_SIGNAL)
		return (struct walk_rule){ WALK_RULE_SIGNAL };
	if (rule->kind != RULE_CALL)
		return (struct walk_rule){ WALK_RULE_COPY };
	if (rule_is_outermost(rule))
		return (struct walk_rule){ WALK_RULE_OUTERMOST };

	struct walk_rule out;
	bool fits = read_cfa(rule, cfa_expression, &out) &&
		    read_return(rule->saved[SAVED_RETURN], &out.return_at) &&
		    read_fp_and_base(rule, &out);
	return fits ? out : (struct walk_rule){ WALK_RULE_COPY };
}
