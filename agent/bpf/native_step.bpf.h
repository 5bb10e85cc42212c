/* Steps from a native frame to its caller, by the rules that the agent has published. */
#pragma once

#include "agent/bpf/walk.bpf.h"

enum {
	/* What a search gives in place of a rule's number. */
	FOUND_NOTHING = WALK_RULES_MAX,
	FOUND_NO_FILE,
	NO_BLOCK = ~0U,
};

#ifdef TARGET_AARCH64
#define UNRESTORED_REGISTERS 0x5ff00000ULL /* x20 to x28, and x30 */
#else
#define UNRESTORED_REGISTERS 0xf000ULL /* r12 to r15 */
#endif

SHARED_ARRAY(rules, struct walk_rules, 1);
SHARED_ARRAY(rows, struct row_segment, ROW_SEGMENTS);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, CODE_PAGES_MAX);
	__type(key, struct code_page);
	__type(value, __u32);
} code_pages SEC(".maps");

/* All ones if a is at most b, for numbers below 2^63. A branch would multiply the verifier's work.
 */
static __always_inline __u64 mask_if_at_most(__u64 a, __u64 b)
{
	return opaque((__s64)opaque(a - b - 1) >> 63);
}

static __always_inline __u32 row_word(const struct row_segment *segment, __u64 index)
{
	return segment->words[opaque(index) % ROW_SEGMENT_WORDS];
}

__noinline __u32 search_block(__u32 block, __u32 offset)
{
	const struct row_segment *segment = array_at(&rows, block / ROW_SEGMENT_WORDS);
	if (!segment)
		return FOUND_NOTHING;
	__u64 line = block + (offset >> CODE_LINE_BITS), first = row_word(segment, line);
	__u64 row = block + CODE_PAGE_LINES + 1 + first;
	__u64 count = row_word(segment, line + 1) - first + 1;
	for (int i = 0; i <= CODE_LINE_BITS && count > 1; i++) {
		__u64 half = count / 2;
		row += half & mask_if_at_most(row_word(segment, row + half) >> 16, offset);
		count -= half;
	}
	return row_word(segment, row) % WALK_RULES_MAX;
}

/* The last mapping that starts at or before the address, or else the first. */
static __always_inline const struct space_mapping *mapping_before(const struct space *space,
								  __u64 address)
{
	__u64 index = 0;
	for (__u64 step = SPACE_MAPPINGS / 2; step; step /= 2) {
		__u64 start = space->mappings[opaque(index + step) % SPACE_MAPPINGS].start;
		index += step & mask_if_at_most(start, address);
	}
	return &space->mappings[opaque(index) % SPACE_MAPPINGS];
}

__noinline __u32 search_space(struct walk *walk, const struct space *space, __u64 address)
{
	if (!walk || !space)
		return FOUND_NOTHING;
	const struct space_mapping *mapping = mapping_before(space, address);
	if (address < mapping->start || address >= mapping->end)
		return FOUND_NOTHING;
	if (!mapping->module)
		return FOUND_NO_FILE;

	__u64 offset = address - mapping->start + mapping->offset;
	struct code_page page = { mapping->module, offset >> CODE_PAGE_BITS };
	if (page.module != walk->page.module || page.page != walk->page.page) {
		const __u32 *block = bpf_map_lookup_elem(&code_pages, &page);
		if (!block)
			return FOUND_NOTHING;
		walk->page = page;
		walk->block = *block;
	}
	return search_block(walk->block, offset % (1 << CODE_PAGE_BITS));
}

static __always_inline __u32 find_rule(struct walk *walk, const struct space *space)
{
	__u64 pc = walk->registers[REG_PC];
	if (walk->flags & FRAME_INTERRUPTED)
		return search_space(walk, space, pc);
	struct cached_caller *cached = &walk->callers[(pc ^ pc >> 10) % CALLER_CACHE_SIZE];
	if (cached->pc == pc && cached->space == space->id)
		return cached->rule;
	/* A call may be a function's last instruction. */
	__u32 rule = search_space(walk, space, pc - 1);
	if (rule != FOUND_NOTHING)
		*cached = (struct cached_caller){ pc, space->id, rule };
	return rule;
}

static __always_inline enum step step_by_pointer(struct walk *walk, bool may_switch_stacks)
{
	__u64 fp = walk->registers[REG_FP];
	if (!fp && (may_switch_stacks || walk->flags & FRAME_FROM_POINTER))
		return STEP_OUTERMOST;
#ifdef TARGET_AARCH64
	if (walk->flags & FRAME_INTERRUPTED && !may_switch_stacks)
		return STEP_COPY; /* its return address may still be in the link register */
#endif
	if (fp < walk->registers[REG_SP] && !may_switch_stacks)
		return STEP_COPY;
	__u64 outer = stack_word(walk, fp), pc = stack_word(walk, fp + 8);
	if (!pc || outer == fp)
		return STEP_COPY;
	walk->registers[REG_BASE] = 0;
	return enter_caller(walk, pc, fp + 16, outer, FRAME_FROM_POINTER);
}

#ifdef TARGET_AARCH64
static __always_inline enum step step_over_signal(struct walk *walk)
{
	enum {
		SAVED_REGISTERS = 312 /* uc_mcontext.regs in struct rt_sigframe */
	};
	if (walk->flags & FRAME_FROM_POINTER)
		return STEP_COPY;
	walk->flags = FRAME_INTERRUPTED;
	return user_read(walk->registers, sizeof(walk->registers),
			 walk->registers[REG_SP] + SAVED_REGISTERS)
		       ? STEP_DONE
		       : STEP_CUT;
}
#else
static __always_inline enum step step_over_signal(struct walk *walk)
{
	enum {
		SAVED_REGISTERS = 40 /* uc_mcontext in struct ucontext */
	};
	const __u8 numbers[] = { 8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16 };
	walk->window_address = NO_WINDOW;
	if (!user_read(walk->window, sizeof(numbers) * sizeof(__u64),
		       walk->registers[REG_SP] + SAVED_REGISTERS))
		return STEP_COPY;
#pragma unroll
	for (unsigned i = 0; i < sizeof(numbers); i++)
		walk->registers[numbers[i]] = walk->window[i];
	walk->flags = FRAME_INTERRUPTED;
	return STEP_DONE;
}
#endif

/*
 * Steps restore only fp and base. Code that keeps its CFA across a call in a register that callees
 * need not save knows that they leave it alone.
 */
static __always_inline bool is_unrestored(const struct walk *walk, __u64 reg)
{
	return !(walk->flags & FRAME_INTERRUPTED) && UNRESTORED_REGISTERS >> (reg % 64) & 1;
}

/* 0 if it is unknown. */
__noinline __u64 register_value(struct walk *walk, __u64 reg)
{
	return walk && reg < WALK_REGISTERS ? walk->registers[reg] : 0;
}

/* 0 if it is unknown. */
static __always_inline __u64 find_cfa(struct walk *walk, const struct walk_rule *rule)
{
#ifdef TARGET_AARCH64
	/* fp points to where it is saved, which may be anywhere in the frame, so sp is a guess. */
	if (walk->flags & FRAME_FROM_POINTER)
		return rule->fp_at < 0 ? walk->registers[REG_FP] - rule->fp_at : 0;
#endif
	__u64 reg = opaque(rule->reg);
	__u64 value = reg < WALK_REGISTERS ? walk->registers[reg] : 0;
	if (!value)
		return 0;
	if (rule->kind == WALK_RULE_REGISTER)
		return value + rule->offset;
	if (rule->index)
		value += register_value(walk, rule->index - 1) * sizeof(__u64);
	value = stack_word(walk, value + rule->offset);
	return value ? value + rule->addend : 0;
}

static __always_inline void set_checkpoint(struct walk *walk)
{
	walk->checkpoint = (struct checkpoint){
		walk->registers[REG_PC],
		walk->registers[REG_SP],
		walk->registers[REG_FP],
		walk->registers[REG_BASE],
		walk->part.count,
		walk->part.index,
		walk->depth,
		walk->managed_count,
	};
}

/* The agent can restore any register, but only from the last frame that had them all. */
static __always_inline enum step copy_from_checkpoint(struct walk *walk)
{
	const struct checkpoint *at = &walk->checkpoint;
	if (!at->pc || at->part_index != walk->part.index ||
	    at->managed_count != walk->managed_count)
		return STEP_COPY;
	walk->registers[REG_BASE] = at->base;
	walk->part.count = at->part_count;
	walk->depth = at->depth;
	enter_caller(walk, at->pc, at->sp, at->fp, FRAME_INTERRUPTED);
	return STEP_COPY;
}

static __always_inline __u64 restore(struct walk *walk, __u64 cfa, __s32 at, __u64 unchanged)
{
	/* Compilers keep a register's rule after an epilogue has popped it. */
	if (!at || (cfa + at < walk->registers[REG_SP] && walk->flags & FRAME_INTERRUPTED))
		return unchanged;
	return stack_word(walk, cfa + at);
}

static __always_inline enum step step_by_rule(struct walk *walk, const struct walk_rule *rule)
{
	bool interrupted = walk->flags & FRAME_INTERRUPTED;
	if (is_unrestored(walk, rule->reg))
		return copy_from_checkpoint(walk);
	__u64 cfa = find_cfa(walk, rule), link = 0;
	if (cfa < walk->registers[REG_SP] + !interrupted)
		return STEP_COPY;
#ifdef TARGET_AARCH64
	link = interrupted ? walk->registers[REG_LINK] : 0;
#endif
	__u64 fp = walk->registers[REG_FP], saved = rule->fp_at == SAVED_AT_FP ? fp : cfa;
	__u64 base = restore(walk, saved, rule->base_at, walk->registers[REG_BASE]);
	fp = rule->fp_at == SAVED_AT_FP ? stack_word(walk, fp)
					: restore(walk, cfa, rule->fp_at, fp);
	__u64 pc = restore(walk, cfa, rule->return_at, link);
	if (!pc) /* the end of the stack, or memory that cannot be read */
		return rule->return_at && user_read(&link, sizeof(link), cfa + rule->return_at)
			       ? STEP_OUTERMOST
			       : STEP_COPY;
	walk->registers[REG_BASE] = base;
	return enter_caller(walk, pc, cfa, fp, 0);
}

/* On the system stack, r14 is the thread's g0. Newer Go has cleared fp if there is no way back. */
static __always_inline enum step step_to_goroutine(struct walk *walk, const struct walk_rule *rule)
{
	enum {
		REG_G = 14,
		G_THREAD = 48,
		G_SAVED_SP = 56,
		G_SAVED_PC = 64,
		THREAD_GOROUTINE = 192,
	};
	__u64 g0 = walk->registers[REG_G], fp = walk->registers[REG_FP];
	__u64 thread = user_u64(g0 + G_THREAD);
	if (!fp || !thread || user_u64(thread) != g0)
		return step_by_pointer(walk, true);
	__u64 goroutine = user_u64(thread + THREAD_GOROUTINE);
	if (!goroutine)
		return STEP_OUTERMOST; /* it was preempted, and may run on another thread */
	__u64 cfa = user_u64(goroutine + G_SAVED_SP) + rule->offset;
	/* A stack that has grown was copied without the return address of morestack. */
	__u64 pc = rule->offset ? stack_word(walk, cfa - 8) : user_u64(goroutine + G_SAVED_PC);
	return pc && cfa ? enter_caller(walk, pc, cfa, fp, 0) : step_by_pointer(walk, true);
}

static __always_inline enum step step_without_call(struct walk *walk)
{
	if (walk->flags)
		return STEP_COPY; /* only a return address that rules have led to tells so much */
	walk->flags = FRAME_INTERRUPTED; /* so that it is named as the code that starts there */
	return STEP_OUTERMOST;
}

/* With STEP_COPY, the registers are those of the frame that the agent is to go on from. */
__noinline int native_step(struct walk *walk, const struct space *space)
{
	const struct walk_rules *all = array_at(&rules, 0);
	if (!walk || !space || !all)
		return STEP_CUT;
	if (walk->flags & FRAME_INTERRUPTED)
		set_checkpoint(walk);
	__u64 number = opaque(find_rule(walk, space));
	if (number == FOUND_NO_FILE)
		return step_by_pointer(walk, false);
	if (number >= WALK_RULES_MAX) {
		walk->wakes_agent = true;
		return STEP_COPY;
	}
	const struct walk_rule *rule = &all->at[number];
	switch (rule->kind) {
	case WALK_RULE_REGISTER:
	case WALK_RULE_MEMORY:
		return step_by_rule(walk, rule);
	case WALK_RULE_UNANALYSED:
		if (walk->flags & FRAME_INTERRUPTED) {
			walk->wakes_agent = true;
			return STEP_COPY;
		}
		__attribute__((fallthrough));
	case WALK_RULE_POINTER:
		return step_by_pointer(walk, true);
	case WALK_RULE_SIGNAL:
		return step_over_signal(walk);
	case WALK_RULE_OUTERMOST:
		return STEP_OUTERMOST;
	case WALK_RULE_GOROUTINE:
		return step_to_goroutine(walk, rule);
	case WALK_RULE_NO_CALL:
		return step_without_call(walk);
	default:
		return STEP_COPY;
	}
}
