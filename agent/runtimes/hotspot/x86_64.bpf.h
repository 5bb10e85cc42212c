/* Recognises the instructions with which HotSpot calls, and builds and removes frames. */
#pragma once

#include "agent/runtimes/hotspot/code_cache.bpf.h"

enum {
	X86_RAX = 0,
	X86_RBX = 3, /* the Method on entry to the interpreter, and the caller's sp on exit */
	X86_R13 =
		13, /* the caller's sp on entry, the bytecode pointer, the return address on exit */
	STACK_ALIGNMENT = 16,
	CODE_BEHIND = 40,
	CODE_AHEAD = 24,
	CALL_NONE = 0,
	CALL_INDIRECT = 1,
};

/* Offsets from the frame pointer. */
enum {
	SLOT_RETURN = 8,
	SLOT_CALLER_SP = -8,
	SLOT_LAST_SP = -16,
	SLOT_METHOD = -24,
	SLOT_BYTECODE = -64,
	SLOT_CALL_STUB_RBX = -56,
};

/* Of the general registers and flags that a stub saves, with the padding up to its first sp. */
enum {
	SAVED_R13 = 16,
	SAVED_REGISTERS_SIZE = 152,
};

enum frame_shape {
	SHAPE_NONE,       /* the return address is at sp */
	SHAPE_FP_PUSHED,  /* it is one word higher */
	SHAPE_FP_UNSAVED, /* the frame has its size, but rbp is not in it yet */
	SHAPE_WHOLE,
};

/* A buffer of generated code is followed by more of the code cache, which may not be in RAM. */
static __always_inline bool load_code(struct walk *walk)
{
	__u8 *code = java_walk(walk)->scratch;
	__u64 start = walk->registers[REG_PC] - CODE_BEHIND;
	return user_read(code, CODE_BEHIND + CODE_AHEAD, start) ||
	       user_read(code, CODE_BEHIND + 1, start);
}

/* The bytes at pc + offset, as a number that reads like a listing. */
static __always_inline __u64 code_at(struct walk *walk, int offset, int size)
{
	const __u8 *code = java_walk(walk)->scratch + CODE_BEHIND + offset;
	return __builtin_bswap64(*(const unaligned_u64 *)code) >> (64 - 8 * size);
}

/* Those of `add rsp` or `sub rsp`, with an immediate of one byte or of four. */
static __always_inline __u64 short_rsp(__u64 operation, __u64 amount)
{
	return amount >> 8 << 32 | 0x4883 << 16 | operation << 8 | (__u8)amount;
}

static __always_inline __u64 long_rsp(__u64 operation, __u32 amount)
{
	return 0x4881ULL << 40 | operation << 32 | __builtin_bswap32(amount);
}

enum {
	ADD = 0xc4,
	SUB = 0xec,
	PUSH_RBP = 0x55,
	POP_RBP = 0x5d,
	LEAVE = 0xc9,
	RET = 0xc3,
	CALL = 0xe8,
	CALL_SIZE = 5,
	MOV_RBP_RSP = 0x488bec,
};

static __always_inline bool adds_to_rsp_before(struct walk *walk, int end, __u32 amount)
{
	return code_at(walk, end - 4, 4) == short_rsp(ADD, amount) ||
	       code_at(walk, end - 7, 7) == long_rsp(ADD, amount);
}

static __always_inline bool subtracts_from_rsp(struct walk *walk, int offset, __u32 amount)
{
	return code_at(walk, offset, 4) == short_rsp(SUB, amount) ||
	       code_at(walk, offset, 7) == long_rsp(SUB, amount);
}

/* The slow path of the poll on return: lea r10, [pc]; mov [r15 + saved_exception_pc], r10; jmp */
static __always_inline bool is_in_return_poll_stub(struct walk *walk, __u32 saved_exception_pc)
{
	__u64 store = 0x4d8997ULL << 40 | (__u64)__builtin_bswap32(saved_exception_pc) << 8 | 0xe9;
	return code_at(walk, 0, 8) == store || code_at(walk, -7, 8) == store ||
	       (code_at(walk, 0, 3) == 0x4c8d15 && code_at(walk, 7, 8) == store) ||
	       (code_at(walk, 0, 2) == 0x49ba && code_at(walk, 10, 8) == store);
}

/* Whether pc lies between the removal of the frame and the return. */
__noinline int is_past_epilogue(struct walk *walk, const struct hotspot_config *config)
{
	if (!walk || !config)
		return false;
	__u32 locals = java_walk(walk)->current.frame_size - 16;
	if (code_at(walk, 0, 1) == RET ||
	    (code_at(walk, -1, 1) == POP_RBP && adds_to_rsp_before(walk, -1, locals)))
		return true;
	/* cmp rsp, [r15 + n], and the jump after it: the poll, and the check of the reserved stack
	 */
	if (code_at(walk, 0, 3) == 0x493ba7 || code_at(walk, 0, 3) == 0x493b67 ||
	    code_at(walk, -7, 3) == 0x493ba7 || code_at(walk, -4, 3) == 0x493b67)
		return true;
	/* The poll of Java 11: mov r10, [r15 + n]; test [r10], eax; ret */
	if (code_at(walk, 0, 4) == 0x418502c3 ||
	    (code_at(walk, 0, 3) == 0x4d8b57 && code_at(walk, 4, 4) == 0x418502c3) ||
	    (code_at(walk, 0, 3) == 0x4d8b97 && code_at(walk, 7, 4) == 0x418502c3))
		return true;
	/* A native wrapper's end: leave; from Java 25 on a poll; cmp [r15 + 8], 0; jne; ret */
	if ((code_at(walk, -1, 5) | 0x20000) == 0xc949837f08 ||
	    code_at(walk, -1, 4) == 0xc941f647 || code_at(walk, -6, 4) == 0xc941f647 ||
	    (code_at(walk, 0, 7) == 0x49837f08000f85 && code_at(walk, 11, 1) == RET) ||
	    (code_at(walk, 0, 2) == 0x0f85 && code_at(walk, 6, 1) == RET))
		return true;
	return is_in_return_poll_stub(walk, config->saved_exception_pc);
}

/* Barriers come both before and after the instructions that build the frame. */
__noinline int has_grown_stack(struct walk *walk, __u32 position)
{
	if (!walk)
		return false;
	__u32 size = java_walk(walk)->current.frame_size;
	for (int back = 4; back <= CODE_BEHIND && back <= (__s32)position; back++)
		if (subtracts_from_rsp(walk, -back, size - 16) ||
		    code_at(walk, -back, 7) == long_rsp(SUB, size - 8))
			return true;
	return false;
}

/* C1's entry for on-stack replacement lies anywhere in its code, so position cannot tell. */
__noinline int prologue_shape(struct walk *walk, __u32 position)
{
	if (!walk)
		return SHAPE_WHOLE;
	const struct blob *blob = &java_walk(walk)->current;
	__u32 locals = blob->frame_size - 16;
	bool bangs_stack = code_at(walk, 0, 3) == 0x898424 && code_at(walk, 6, 1) == 0xff;
	if (bangs_stack || (code_at(walk, 0, 1) == PUSH_RBP && subtracts_from_rsp(walk, 1, locals)))
		return SHAPE_NONE;
	if (code_at(walk, -1, 4) == (PUSH_RBP << 24 | MOV_RBP_RSP) ||
	    (subtracts_from_rsp(walk, 0, locals) &&
	     (code_at(walk, -1, 1) == PUSH_RBP || code_at(walk, -3, 3) == MOV_RBP_RSP)))
		return SHAPE_FP_PUSHED;
	if ((__s32)position >= blob->frame_complete)
		return SHAPE_WHOLE;
	if (code_at(walk, -7, 7) == long_rsp(SUB, blob->frame_size - 8))
		return SHAPE_FP_UNSAVED;
	return has_grown_stack(walk, position) ? SHAPE_WHOLE : SHAPE_NONE;
}

static __always_inline enum frame_shape epilogue_shape(struct walk *walk,
						       const struct hotspot_config *config)
{
	if (code_at(walk, 0, 1) == POP_RBP &&
	    adds_to_rsp_before(walk, 0, java_walk(walk)->current.frame_size - 16))
		return SHAPE_FP_PUSHED;
	return is_past_epilogue(walk, config) ? SHAPE_NONE : SHAPE_WHOLE;
}

/* The interpreter returns with: leave; pop r13; mov rsp, rbx. Java 25 clears a flag between. */
static __always_inline bool is_popping_return_address(struct walk *walk)
{
	const __u64 pop_and_move = 0x415d488be3;
	return code_at(walk, 0, 5) == pop_and_move ||
	       (code_at(walk, -1, 4) == 0xc941c687 && code_at(walk, 8, 5) == pop_and_move);
}

/* From the code after a call: perhaps vzeroupper; fxrstor [rsp]; add rsp, size */
static __always_inline __u32 saved_fpu_size(struct walk *walk)
{
	const __u64 restore = 0x480fae0c244881c4;
	if (code_at(walk, 0, 8) == restore)
		return __builtin_bswap32(code_at(walk, 8, 4));
	return code_at(walk, 3, 8) == restore ? __builtin_bswap32(code_at(walk, 11, 4)) : 0;
}

/* An nmethod calls interpreted methods through stubs at its own end: mov rbx, method; jmp */
static __always_inline bool is_interpreter_stub(__u64 address)
{
	return (__u16)user_u32(address) == 0xbb48;
}

/* The size of the `pop register` in the lowest bytes, or 0. */
static __always_inline __u64 pop_size(__u64 code)
{
	return (code & 0xf8) == 0x58 ? 1 : (code & 0xf8ff) == 0x5841 ? 2 : 0;
}

/* C1 pushes two classes for its check of subtypes: call; pop; pop. No epilogue pops twice. */
__noinline int has_pushed_pair(__u64 pc)
{
	__u64 code = user_u64(pc);
	if ((__u8)code == CALL)
		code = user_u64(pc + CALL_SIZE);
	__u64 first = pop_size(code);
	return first && pop_size(code >> 8 * first);
}

/* The target of the call that ends at pc, or CALL_INDIRECT, or CALL_NONE. */
__noinline __u64 call_target(__u64 pc)
{
	struct __attribute__((packed)) {
		__u8 padding[3];
		__u16 load;
		__u64 address;
		__u8 call[3];
	} far __attribute__((aligned(8)));
	if (!user_read(&far, sizeof(far), pc - sizeof(far)))
		return CALL_NONE;
	__u64 end = ((const __u64 *)&far)[1], listing = __builtin_bswap64(end);
	if (far.load == 0xba49 && (listing & 0xffffff) == 0x41ffd2)
		return far.address; /* mov r10, address; call r10 */
	if ((listing >> 32 & 0xff) == CALL)
		return pc + (__s32)(end >> 32);
	/* Through a register, or through memory with no offset, or one of one byte or of four. */
	if ((listing & 0xfff8) == 0xffd0 || (listing & 0xfff8) == 0xff10 ||
	    (listing >> 8 & 0xffff) == 0xff14 || (listing >> 8 & 0xfff8) == 0xff50 ||
	    (listing >> 32 & 0xfff8) == 0xff90 || (listing >> 32 & 0xffff) == 0xff15)
		return CALL_INDIRECT;
	return CALL_NONE;
}
