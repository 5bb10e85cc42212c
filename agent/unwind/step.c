#include "agent/unwind/step.h"

#include <elf.h>

#include "agent/unwind/expression.h"

enum {
	/* Of uc_mcontext.regs in struct rt_sigframe. x0 to x30, sp and pc follow one another. */
	ARM64_SIGNAL_REGISTERS = 312,
	X86_64_SIGNAL_REGISTERS = 40, /* of uc_mcontext in struct ucontext */
};

static bool evaluate(const struct frame *frame, const Table *table, struct reg_rule reg_rule,
		     const uint64_t *cfa, uint64_t *value)
{
	return expression_evaluate(table_expression(table, reg_rule), cfa, &frame->registers,
				   &frame->stack, value);
}

static bool add_to_register(const struct frame *frame, unsigned reg, int64_t offset,
			    uint64_t *value)
{
	if (!registers_get(&frame->registers, reg, value))
		return false;
	*value += offset;
	return true;
}

static bool find_cfa(const struct frame *frame, const Table *table, const struct rule *rule,
		     uint64_t *cfa)
{
	const struct architecture *architecture = frame->architecture;
	struct reg_rule fp = rule->saved[SAVED_FP];
	/*
	 * On arm64, fp points to where it is saved, and that may be anywhere in the frame. So sp is
	 * unknown after it, and only a function with a frame pointer of its own can be found.
	 */
	if (frame->from_pointer && architecture->link != NO_REGISTER)
		return fp.kind == REG_RULE_OFFSET &&
		       add_to_register(frame, architecture->fp, -(int64_t)fp.offset, cfa);
	if (rule->cfa.kind == REG_RULE_REGISTER)
		return add_to_register(frame, rule->cfa.reg, rule->cfa.offset, cfa);
	return rule->cfa.kind == REG_RULE_VAL_EXPRESSION &&
	       evaluate(frame, table, rule->cfa, NULL, cfa);
}

/* reg's value in the caller. */
static inline bool recover(const struct frame *frame, const Table *table, struct reg_rule reg_rule,
			   uint64_t cfa, unsigned reg, uint64_t *value)
{
	uint64_t address = cfa + reg_rule.offset;
	switch (reg_rule.kind) {
	case REG_RULE_SAME_VALUE:
		return registers_get(&frame->registers, reg, value);
	case REG_RULE_OFFSET:
		/* Compilers keep this rule after an epilogue has popped the register. */
		if (address < frame_sp(frame) && frame->interrupted)
			return registers_get(&frame->registers, reg, value);
		return stack_copy_read(&frame->stack, address, value);
	case REG_RULE_VAL_OFFSET:
		*value = address;
		return true;
	case REG_RULE_REGISTER:
		return registers_get(&frame->registers, reg_rule.reg, value);
	case REG_RULE_AT_REGISTER:
		return add_to_register(frame, reg_rule.reg, reg_rule.offset, &address) &&
		       stack_copy_read(&frame->stack, address, value);
	case REG_RULE_EXPRESSION:
		return evaluate(frame, table, reg_rule, &cfa, &address) &&
		       stack_copy_read(&frame->stack, address, value);
	case REG_RULE_VAL_EXPRESSION:
		return evaluate(frame, table, reg_rule, &cfa, value);
	default:
		return false;
	}
}

/*
 * Forgets the registers that the callee may have saved. The others stay: code that anchors its
 * frame in one of them across a call knows that the callee leaves it alone.
 */
static enum step_result enter_caller(struct frame *frame, uint64_t pc, uint64_t sp)
{
	pc &= frame->address_mask;
	frame->registers.known &= ~frame->architecture->callee_saved;
	registers_set(&frame->registers, frame->architecture->pc, pc);
	registers_set(&frame->registers, frame->architecture->sp, sp);
	frame->interrupted = frame->from_pointer = false;
	return pc ? STEP_DONE : STEP_OUTERMOST;
}

static enum step_result step_over_kernel_signal(struct frame *frame)
{
	static const uint8_t x86_64_order[] = { 8, 9, 10, 11, 12, 13, 14, 15, 5,
						4, 6, 3,  1,  0,  2,  7,  16 };
	bool arm64 = frame->architecture->elf_machine == EM_AARCH64;
	/* The kernel puts a frame record above arm64's signal frame, at a distance that varies. */
	if (arm64 && frame->from_pointer)
		return step_by_frame_pointer(frame);
	uint64_t saved =
		frame_sp(frame) + (arm64 ? ARM64_SIGNAL_REGISTERS : X86_64_SIGNAL_REGISTERS);
	struct registers registers = { 0 };
	for (unsigned i = 0; i < (arm64 ? REGISTERS_MAX : sizeof(x86_64_order)); i++) {
		uint64_t value;
		if (!stack_copy_read(&frame->stack, saved + i * sizeof(value), &value))
			return STEP_FAILED;
		registers_set(&registers, arm64 ? i : x86_64_order[i], value);
	}
	frame->registers = registers;
	frame->interrupted = true;
	frame->from_pointer = false;
	return STEP_DONE;
}

static enum step_result follow_frame_pointer(struct frame *frame, bool is_certain)
{
	const struct architecture *architecture = frame->architecture;
	uint64_t word = architecture->word_size, fp, pc, outer_fp;
	if (!registers_get(&frame->registers, architecture->fp, &fp))
		return STEP_FAILED;
	/* A chain ends in zero, but so may any register of code that keeps no chain. */
	enum step_result at_zero = is_certain || frame->from_pointer ? STEP_OUTERMOST : STEP_FAILED;
	if (fp == 0)
		return at_zero;
	if ((fp < frame_sp(frame) && !is_certain) || fp % word ||
	    !stack_copy_read(&frame->stack, fp, &outer_fp) ||
	    !stack_copy_read(&frame->stack, fp + word, &pc) || outer_fp == fp)
		return STEP_FAILED;
	if (!(pc & frame->address_mask))
		return at_zero;
	frame->registers.known = 0;
	enter_caller(frame, pc, fp + 2 * word);
	registers_set(&frame->registers, architecture->fp, outer_fp);
	frame->from_pointer = true;
	return STEP_DONE;
}

enum step_result step_by_frame_pointer(struct frame *frame)
{
	return follow_frame_pointer(frame, false);
}

enum step_result step_by_rule(struct frame *frame, const Table *table, const struct rule *rule)
{
	const struct architecture *architecture = frame->architecture;
	if (rule->kind == RULE_KERNEL_SIGNAL)
		return step_over_kernel_signal(frame);
	if (rule->kind == RULE_FRAME_POINTER)
		return follow_frame_pointer(frame, true);
	if (rule_is_outermost(rule))
		return STEP_OUTERMOST;

	uint64_t cfa, pc, fp, base;
	if (!find_cfa(frame, table, rule, &cfa) ||
	    !recover(frame, table, rule->saved[SAVED_RETURN], cfa, architecture->link, &pc))
		return STEP_FAILED;
	/* A caller's frame lies higher, unless the handler of a signal had a stack of its own. */
	if (rule->kind == RULE_CALL && cfa < frame_sp(frame) + !frame->interrupted)
		return STEP_FAILED;
	bool has_fp = recover(frame, table, rule->saved[SAVED_FP], cfa, architecture->fp, &fp);
	bool has_base =
		recover(frame, table, rule->saved[SAVED_BASE], cfa, architecture->base, &base);

	if (rule->kind == RULE_SIGNAL)
		frame->registers.known = 0; /* they are the handler's */
	enum step_result result = enter_caller(frame, pc, cfa);
	if (has_fp)
		registers_set(&frame->registers, architecture->fp, fp);
	if (has_base)
		registers_set(&frame->registers, architecture->base, base);
	frame->interrupted = rule->kind == RULE_SIGNAL;
	return result;
}

/* A register that outlasts a step. */
struct kept {
	uint64_t value;
	bool known;
};

/* Without a branch, since frames that save a register and those that do not come in any order. */
static struct kept restore(struct kept kept, const uint8_t *cfa, uint32_t slot)
{
	uint64_t saved = load_u64(cfa - MAX(slot, sizeof(saved)));
	uint64_t choice = -(uint64_t)(slot != 0);
	return (struct kept){ (saved & choice) | (kept.value & ~choice), kept.known | (slot != 0) };
}

size_t step_while_packed(struct frame *frame, const struct mapped_code *code, uint64_t *frames,
			 uint64_t *sps, size_t capacity)
{
	const struct architecture architecture = *frame->architecture;
	const struct stack_copy stack = frame->stack;
	if (frame->interrupted || frame->from_pointer || !code->rules ||
	    stack.word_size != sizeof(uint64_t))
		return 0;
	uint64_t pc = frame_pc(frame), sp = frame_sp(frame);
	struct kept fp = { 0 }, base = { 0 };
	fp.known = registers_get(&frame->registers, architecture.fp, &fp.value);
	base.known = registers_get(&frame->registers, architecture.base, &base.value);

	size_t count = 0;
	while (count < capacity && mapped_code_holds(code, pc - 1)) {
		uint32_t rule = binary_rules_search_call(code->rules, pc - 1 - code->bias);
		unsigned anchor = packed_rule_register(rule);
		if (!(rule & PACKED_RULE_MARK) ||
		    !(anchor == architecture.sp || (anchor == architecture.fp && fp.known)))
			break;
		uint64_t cfa =
			(anchor == architecture.sp ? sp : fp.value) + packed_rule_offset(rule);
		uint32_t pc_slot = packed_rule_slot(rule, SAVED_RETURN),
			 fp_slot = packed_rule_slot(rule, SAVED_FP),
			 base_slot = packed_rule_slot(rule, SAVED_BASE);
		uint64_t into = cfa - stack.address;
		if (cfa <= sp || into > stack.bytes.size ||
		    into < MAX(pc_slot, MAX(fp_slot, base_slot)))
			break;
		const uint8_t *copy = stack.bytes.data + into;
		uint64_t caller = load_u64(copy - pc_slot) & frame->address_mask;
		if (!caller)
			break;
		sps[count] = sp;
		frames[count++] = pc;
		pc = caller;
		sp = cfa;
		fp = restore(fp, copy, fp_slot);
		base = restore(base, copy, base_slot);
	}
	if (count == 0)
		return 0;
	enter_caller(frame, pc, sp);
	if (fp.known)
		registers_set(&frame->registers, architecture.fp, fp.value);
	if (base.known)
		registers_set(&frame->registers, architecture.base, base.value);
	return count;
}

enum step_result step_by_link(struct frame *frame, uint64_t link)
{
	const struct architecture *architecture = frame->architecture;
	uint64_t fp, saved_link;
	if (!registers_get(&frame->registers, architecture->fp, &fp))
		return STEP_FAILED;
	bool has_frame =
		stack_copy_read(&frame->stack, fp + architecture->word_size, &saved_link) &&
		(saved_link & frame->address_mask) == link;
	if (has_frame)
		return step_by_frame_pointer(frame);
	frame->registers.known = 0;
	enum step_result result = enter_caller(frame, link, frame_sp(frame));
	registers_set(&frame->registers, architecture->fp, fp);
	frame->from_pointer = true;
	return result;
}
