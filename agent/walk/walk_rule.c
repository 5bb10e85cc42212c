#include "agent/walk/walk_rule.h"

#include <dwarf.h>

#include "agent/unwind/architecture.h"
#include "agent/unwind/cfi.h"

enum {
	X86_64_SAVED_SP = 160, /* where the kernel's signal frame has the interrupted sp */
};

/* Takes the word at a register plus an offset, plus an addend: code that aligns its stack. */
static bool read_cfa_expression(struct span expression, struct walk_rule *out)
{
	struct cursor cursor = cursor_over(expression);
	unsigned reg = cursor_u8(&cursor) - DW_OP_breg0;
	int64_t offset = (int64_t)cursor_sleb128(&cursor);
	bool reads_memory = cursor_u8(&cursor) == DW_OP_deref;
	uint64_t addend = 0;
	if (cursor_left(&cursor))
		addend = cursor_u8(&cursor) == DW_OP_plus_uconst ? cursor_uleb128(&cursor)
								 : UINT64_MAX;
	*out = (struct walk_rule){ WALK_RULE_MEMORY, reg, (int16_t)addend, (int32_t)offset };
	return reg <= DW_OP_breg31 - DW_OP_breg0 && reads_memory && !cursor.overrun &&
	       !cursor_left(&cursor) && out->offset == offset && addend <= INT16_MAX;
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

static bool is_kernel_signal_frame(const struct rule *rule, struct span expression)
{
	struct walk_rule cfa;
	return architecture_native() == &architecture_x86_64 && read_cfa(rule, expression, &cfa) &&
	       cfa.kind == WALK_RULE_MEMORY && cfa.reg == architecture_x86_64.sp &&
	       cfa.offset == X86_64_SAVED_SP && !cfa.addend;
}

struct walk_rule walk_rule_from(const struct rule *rule, struct span cfa_expression)
{
	if (rule->kind == RULE_FRAME_POINTER)
		return (struct walk_rule){ WALK_RULE_POINTER };
	if (rule->kind == RULE_ARM64_SIGNAL ||
	    (rule->kind == RULE_SIGNAL && is_kernel_signal_frame(rule, cfa_expression)))
		return (struct walk_rule){ WALK_RULE_SIGNAL };
	if (rule->kind != RULE_CALL)
		return (struct walk_rule){ WALK_RULE_COPY };
	if (rule->saved[SAVED_RETURN].kind == REG_RULE_UNDEFINED)
		return (struct walk_rule){ WALK_RULE_OUTERMOST };

	struct walk_rule out;
	bool fits = read_cfa(rule, cfa_expression, &out) &&
		    read_saved(rule->saved[SAVED_RETURN], &out.return_at) &&
		    read_saved(rule->saved[SAVED_FP], &out.fp_at) &&
		    read_saved(rule->saved[SAVED_BASE], &out.base_at);
	return fits ? out : (struct walk_rule){ WALK_RULE_COPY };
}
