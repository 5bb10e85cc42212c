/*
 * Steps over YJIT's code, which has no unwind rules, and ends the stacks of coroutines. Compiled
 * methods call each other by jumps, so they share the native frame that their entry has made.
 */
#pragma once

#include "agent/bpf/native_step.bpf.h"
#include "agent/runtimes/ruby/state.bpf.h"

static __always_inline bool is_in_ruby(const struct ruby_config *config, __u64 address)
{
	return address - config->text_start < config->text_end - config->text_start;
}

#ifdef TARGET_AARCH64
/* The entry saves fp and the return address at the top of its frame. */
__noinline int step_over_jit(struct walk *walk, const struct ruby_config *config)
{
	if (!walk || !config)
		return STEP_NATIVE;
	__u64 fp = walk->registers[REG_FP], pc = stack_word(walk, fp + 8) & walk->address_mask;
	if (fp - walk->registers[REG_SP] > 256 || !is_in_ruby(config, pc))
		return STEP_NATIVE;
	walk->registers[REG_BASE] = 0;
	return enter_caller(walk, pc, fp + 16, stack_word(walk, fp), 0);
}
#else
enum {
	ENTRY_WORDS = 3,   /* r13, r12 and rbx */
	POINTER_WORDS = 2, /* before them with --yjit-perf: rbp, twice */
	JIT_WORDS_MAX = 24,
};

/* Whether Ruby's own code has a call that ends there: a direct one, or one by a register. */
__noinline int is_return_address(const struct ruby_config *config, __u64 address)
{
	__u8 code[5];
	if (!config || !is_in_ruby(config, address))
		return false;
	/* A forked child has not mapped the code that only its parent ran. */
	return !user_read(code, sizeof(code), address - sizeof(code)) || code[0] == 0xe8 ||
	       (code[3] == 0xff && code[4] >> 3 == 0x1a);
}

/* With a branch in its condition, the loop below gets a shape that Linux 6.1's verifier refuses. */
__noinline int holds_return_address(struct walk *walk, const struct ruby_config *config, __u64 slot)
{
	return walk && config && is_return_address(config, stack_word(walk, slot));
}

/* The frame holds only saved registers, and more of them around some calls. */
__noinline int step_over_jit(struct walk *walk, const struct ruby_config *config)
{
	if (!walk || !config)
		return STEP_NATIVE;
	__u64 sp = walk->registers[REG_SP], fp = walk->registers[REG_FP], top = sp;
	for (int i = 0; !holds_return_address(walk, config, top); i++, top += 8)
		if (i == JIT_WORDS_MAX)
			return STEP_NATIVE;
	__u64 base_at = top - 8 * ENTRY_WORDS;
	if (fp == top - 8) {
		fp = stack_word(walk, fp);
		base_at -= 8 * POINTER_WORDS;
	}
	if (base_at >= sp)
		walk->registers[REG_BASE] = stack_word(walk, base_at);
	return enter_caller(walk, stack_word(walk, top), top + 8, fp, 0);
}
#endif

/* YJIT maps page after page. In one that the agent has not seen yet, rbx or x19 tells. */
__noinline int may_be_jit(struct walk *walk, const struct space *space)
{
	if (!walk || !space)
		return false;
	const struct state *state = state_of(walk);
	__u64 pc = walk->registers[REG_PC], base = walk->registers[REG_BASE];
	const struct space_mapping *mapping = mapping_before(space, pc);
	if (pc >= mapping->start && pc < mapping->end)
		return state->end && !mapping->module;
	return base >= state->context.stack && base < state->end;
}

/* A fiber or an M:N thread begins with a return address of 0. Telling that here spares a copy. */
__noinline int begins_coroutine(struct walk *walk, const struct space *space)
{
	const struct walk_rules *all = array_at(&rules, 0);
	if (!walk || !space || !all || walk->flags)
		return false;
	__u64 number = opaque(find_rule(walk, space)), pc;
	if (number >= WALK_RULES_MAX)
		return false;
	const struct walk_rule *rule = &all->at[number];
	return rule->kind == WALK_RULE_REGISTER && rule->return_at &&
	       user_read(&pc, sizeof(pc), find_cfa(walk, rule) + rule->return_at) && !pc;
}

static __always_inline enum step runtime_step(struct walk *walk, const void *config)
{
	const struct space *space = config - __builtin_offsetof(struct space, config);
	__u64 sp = walk->registers[REG_SP];
	if (is_in_ruby(config, walk->registers[REG_PC])) {
		int step = native_step(walk, space);
		return step == STEP_COPY && begins_coroutine(walk, space) ? STEP_OUTERMOST : step;
	}
	int step = may_be_jit(walk, space) ? step_over_jit(walk, config) : STEP_NATIVE;
	if (step == STEP_DONE)
		add_marker(walk, RUBY_JIT_FRAME, sp);
	return step;
}
