/*
 * Finds the caller of interrupted V8 code. V8 has no unwind rules, and much of its code runs
 * without a frame: bytecode handlers, the fast paths of builtins, prologues and epilogues. So this
 * follows the instructions ahead, and tracks pushes and pops until one of them shows where the
 * return address is.
 */
#pragma once

#include "agent/runtimes/v8/abi.h"
#include "agent/runtimes/v8/instruction.bpf.h"

enum {
	/* Compiled JavaScript is never further than this from its frame's start or end. */
	SCAN_STEPS_SHORT = 12,
	SCAN_STEPS_MAX = 256,
	SCAN_STEPS_STRAIGHT = 48, /* after these, some branches are taken in order to leave loops */
	PROLOGUE_STEPS = 8,

	/* As instructions number them. */
	X86_FP = 5,
	X86_REGISTERS = 16,
	REG_FUNCTION = 5, /* rdi, as DWARF numbers it */

	FRAME_HEAD_WORDS = 2,
};

enum scan_result {
	SCAN_GOES_ON,
	SCAN_FRAMED,    /* the frame pointer is the code's own */
	SCAN_FRAMELESS, /* the scan has the caller */
	SCAN_LOST,
};

/* What the code will push just below the frame pointer. */
struct frame_head {
	__u64 fp, words[FRAME_HEAD_WORDS];
	__u32 mask; /* a bit for each word that it will */
};

struct scan {
	__u64 pc, sp, registers[X86_REGISTERS];
	__u64 pushed, pushed_at; /* the last push, which memory does not hold yet */
	__u64 branch, branch_sp; /* the last that was not taken */
	__u64 caller_pc, caller_sp;
	struct frame_head head;
	__u32 steps, steps_max, result;
	bool in_builtin, builds_frame;
	struct instruction instruction;
	__u64 text_address;
	struct text text;
};

static __always_inline __u64 scan_word(struct walk *walk, const struct scan *scan, __u64 offset)
{
	__u64 address = scan->sp + offset;
	return address == scan->pushed_at ? scan->pushed : stack_word(walk, address);
}

/* A tail call may push its return address anew, from [rsp] or [rsp + n]. Others give 0. */
static __always_inline __u64 scan_operand(struct walk *walk, const struct scan *scan)
{
	const struct instruction *instruction = &scan->instruction;
	if ((instruction->modrm & 0x87) != 4 || instruction->after_modrm[0] != 0x24)
		return 0;
	return scan_word(walk, scan, instruction->modrm & 0x40 ? instruction->after_modrm[1] : 0);
}

/* Code without a frame reaches its caller's through another register, never as [rbp - n]. */
static __always_inline bool uses_own_frame(const struct instruction *instruction)
{
	return (instruction->modrm & 0xc7) == 0x45 && !(instruction->rex & REX_B) &&
	       instruction->opcode < MAP_0F && instruction->after_modrm[0] >= 0x80;
}

/* The barrier for stores is called without a frame, between pushes and pops of rdi and rbx. */
static __always_inline bool follows_barrier(__u64 address)
{
	__u8 next = user_u32(address);
	return next == 0x5f || next == 0x5b;
}

static __always_inline enum scan_result scan_push(struct scan *scan, __u64 value)
{
	scan->sp -= 8;
	scan->pushed = value;
	scan->pushed_at = scan->sp;
	if (scan->sp == scan->head.fp - 8) {
		scan->head.words[0] = value;
		scan->head.mask |= 1;
	} else if (scan->sp == scan->head.fp - 16) {
		scan->head.words[1] = value;
		scan->head.mask |= 2;
		if (scan->builds_frame)
			return SCAN_FRAMELESS;
	}
	return SCAN_GOES_ON;
}

/* The return address is on top of the stack. */
static __always_inline enum scan_result scan_return(struct walk *walk, struct scan *scan)
{
	if (!scan->builds_frame) {
		scan->caller_pc = scan_word(walk, scan, 0);
		scan->caller_sp = scan->sp + 8;
	}
	return SCAN_FRAMELESS;
}

/* The code needs a frame here, which is either there already or has been built on the way. */
static __always_inline enum scan_result scan_needs_frame(const struct scan *scan)
{
	return scan->builds_frame ? SCAN_FRAMELESS : SCAN_FRAMED;
}

/*
 * Baseline code loads its frame's size and its bytecode, and calls a builtin to build its frame. A
 * far builtin's address is loaded into r10 between these.
 */
__noinline int is_baseline_entry(__u64 call)
{
	enum {
		LOAD_SIZE = 10,
		LOAD_R10 = 0xba49,
		LOAD_R12 = 0xbc49,
	};
	if ((__u16)user_u32(call - LOAD_SIZE) == LOAD_R10)
		call -= LOAD_SIZE;
	__u64 before = user_u64(call - LOAD_SIZE - 5);
	return (__u16)(before >> 40) == LOAD_R12 &&
	       ((__u8)before == 0xbb || (__u16)(before >> 24) == 0xdb33);
}

static __always_inline enum scan_result scan_call(struct walk *walk, struct scan *scan)
{
	if (scan->in_builtin && !scan->builds_frame && follows_barrier(scan->pc))
		return SCAN_GOES_ON;
	if (scan->in_builtin || scan->builds_frame || scan->sp != walk->registers[REG_SP] ||
	    !is_baseline_entry(scan->pc - scan->instruction.size))
		return scan_needs_frame(scan);
	scan_return(walk, scan);
	scan->builds_frame = true;
	scan->head.words[0] = V8_HEAP_TAG;
	scan->head.words[1] = walk->registers[REG_FUNCTION];
	scan->head.mask = 3;
	return SCAN_FRAMELESS;
}

static __always_inline enum scan_result scan_branch(struct scan *scan)
{
	scan->branch = scan->pc + scan->instruction.immediate;
	scan->branch_sp = scan->sp;
	if (scan->steps > SCAN_STEPS_STRAIGHT && v8_mix(scan->steps, scan->pc) >> 62 == 0) {
		scan->branch = scan->pc;
		scan->pc += scan->instruction.immediate;
	}
	return SCAN_GOES_ON;
}

static __always_inline enum scan_result scan_dead_end(struct scan *scan)
{
	if (!scan->branch)
		return SCAN_LOST;
	scan->pc = scan->branch;
	scan->sp = scan->branch_sp;
	scan->branch = 0;
	return SCAN_GOES_ON;
}

/* A prologue branches around its jump to the deoptimizer, and that branch is the usual way. */
static __always_inline enum scan_result scan_jump(struct scan *scan)
{
	if (scan->in_builtin || scan->branch != scan->pc)
		scan->pc += scan->instruction.immediate;
	return SCAN_GOES_ON;
}

/*
 * Builtins have no jump tables, so theirs is a tail call. So is a far jump of WebAssembly. Other
 * jumps may or may not have a frame, and tell nothing.
 */
static __always_inline enum scan_result scan_indirect_jump(struct walk *walk, struct scan *scan)
{
	enum {
		THROUGH_RIP = 0x25
	};
	return scan->in_builtin || scan->instruction.modrm == THROUGH_RIP ? scan_return(walk, scan)
									  : scan_dead_end(scan);
}

/* Follows `mov rbp, rsp`, which comes after a push of rbp. */
static __always_inline enum scan_result scan_new_frame(struct walk *walk, struct scan *scan)
{
	if (scan->builds_frame)
		return SCAN_FRAMELESS;
	scan->caller_pc = scan_word(walk, scan, 8);
	scan->caller_sp = scan->sp + 16;
	scan->head.fp = scan->sp;
	scan->builds_frame = true;
	scan->head.mask = 0;
	scan->steps_max = scan->steps + PROLOGUE_STEPS;
	return SCAN_GOES_ON;
}

/* Instructions on 64 bits that change rsp or rbp. */
static __always_inline enum scan_result scan_wide(struct walk *walk, struct scan *scan)
{
	switch (scan->instruction.opcode << 8 | scan->instruction.modrm) {
	case 0x89e5: /* mov rbp, rsp */
	case 0x8bec:
		return scan_new_frame(walk, scan);
	case 0x89ec: /* mov rsp, rbp */
	case 0x8be5:
	case 0x8b6d: /* mov rbp, [rbp], before a tail call */
		return scan_needs_frame(scan);
	case 0x81c4: /* add rsp */
	case 0x83c4:
		scan->sp += scan->instruction.immediate;
		break;
	case 0x81ec: /* sub rsp */
	case 0x83ec:
		scan->sp -= scan->instruction.immediate;
		break;
	}
	return SCAN_GOES_ON;
}

static __always_inline enum scan_result scan_push_or_pop(struct walk *walk, struct scan *scan)
{
	const struct instruction *instruction = &scan->instruction;
	__u64 number = (instruction->opcode & 7) | (instruction->rex & REX_B) << 3;
	__u64 *value = &scan->registers[opaque(number) % X86_REGISTERS];
	bool pushes = instruction->opcode < 0x58;
	if (number == X86_FP && !pushes)
		return scan_needs_frame(scan);
	if (number == X86_FP) {
		scan->sp -= 8; /* and the return address stays the last push */
	} else if (pushes) {
		return scan_push(scan, *value);
	} else {
		*value = scan_word(walk, scan, 0);
		scan->sp += 8;
	}
	return SCAN_GOES_ON;
}

__noinline int scan_instruction(struct walk *walk, struct scan *scan)
{
	if (!walk || !scan)
		return SCAN_LOST;
	const struct instruction *instruction = &scan->instruction;
	__u32 opcode = instruction->opcode;
	if (uses_own_frame(instruction))
		return scan_needs_frame(scan);
	if (between(opcode, 0x50, 0x5f))
		return scan_push_or_pop(walk, scan);
	if (between(opcode, 0x70, 0x7f) || between(opcode, MAP_0F | 0x80, MAP_0F | 0x8f))
		return scan_branch(scan);
	switch (opcode == 0xff ? 0xff00 | modrm_reg(instruction) : opcode) {
	case 0x68:
	case 0x6a:
		return scan_push(scan, instruction->immediate);
	case 0xff06: /* push from memory */
		return scan_push(scan, scan_operand(walk, scan));
	case 0x8f: /* pop to memory */
		scan->sp += 8;
		return SCAN_GOES_ON;
	case 0xc2:
	case 0xc3:
		return scan_return(walk, scan);
	case 0xc9: /* leave */
		return scan_needs_frame(scan);
	case 0xe8:
	case 0xff02: /* indirect call */
		return scan_call(walk, scan);
	case 0xe9:
	case 0xeb:
		return scan_jump(scan);
	case 0xff04:
		return scan_indirect_jump(walk, scan);
	case 0xcc:
	case MAP_0F | 0x0b:
		return scan_dead_end(scan);
	default:
		return instruction->rex == (0x40 | REX_W) ? scan_wide(walk, scan) : SCAN_GOES_ON;
	}
}

/* Whether the scan goes on. */
static __always_inline bool scan_step(struct walk *walk, struct scan *scan)
{
	if (scan->pc - scan->text_address > TEXT_SIZE - INSTRUCTION_SIZE_MAX) {
		scan->text_address = scan->pc;
		/* The next page may not be in RAM. */
		__u64 left = opaque(4096 - scan->pc % 4096);
		if (!user_read(&scan->text, TEXT_SIZE, scan->pc) &&
		    (left >= TEXT_SIZE || !user_read(&scan->text, left, scan->pc))) {
			scan->result = scan_dead_end(scan);
			scan->text_address = 0;
			return scan->result == SCAN_GOES_ON;
		}
	}
	decode_instruction(&scan->text, scan->pc - scan->text_address, &scan->instruction);
	scan->pc += scan->instruction.size;
	scan->result = scan_instruction(walk, scan);
	return scan->result == SCAN_GOES_ON && ++scan->steps < scan->steps_max;
}

/* Whether a call instruction ends at the address. */
__noinline int follows_call(__u64 address)
{
	__u8 before[8];
	user_read(before, sizeof(before), address - sizeof(before));
	if (before[3] == 0xe8)
		return true;
#pragma unroll
	for (int size = 2; size <= 7; size++) {
		const __u8 *call = before + sizeof(before) - size;
		if (call[0] == 0xff && (call[1] >> 3 & 7) == 2)
			return true;
	}
	return false;
}

struct scan_loop {
	struct walk *walk;
	struct scan *scan;
};

static long scan_next(__u32 index, struct scan_loop *loop)
{
	return !scan_step(loop->walk, loop->scan);
}

static __always_inline enum scan_result scan_top_frame(struct walk *walk, struct scan *scan,
						       bool in_builtin, __u32 steps_max)
{
	const __u8 dwarf_numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5 };
#pragma unroll
	for (unsigned i = 0; i < X86_REGISTERS; i++)
		scan->registers[i] =
			walk->registers[i < sizeof(dwarf_numbers) ? dwarf_numbers[i] : i];
	scan->pc = walk->registers[REG_PC];
	scan->sp = walk->registers[REG_SP];
	scan->head.fp = walk->registers[REG_FP];
	scan->pushed_at = scan->branch = scan->text_address = 0;
	scan->steps = scan->head.mask = 0;
	scan->steps_max = steps_max;
	scan->in_builtin = in_builtin;
	scan->builds_frame = false;

	struct scan_loop loop = { walk, scan };
	bpf_loop(SCAN_STEPS_MAX + PROLOGUE_STEPS, scan_next, &loop, 0);
	if (scan->builds_frame)
		return SCAN_FRAMELESS;
	if (scan->result == SCAN_FRAMED || scan->result == SCAN_FRAMELESS)
		return scan->result;
	/* What runs for long without a frame has pushed nothing. */
	return in_builtin && follows_call(stack_word(walk, walk->registers[REG_SP])) ? SCAN_LOST
										     : SCAN_FRAMED;
}
