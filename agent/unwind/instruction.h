/* Decodes what a machine instruction does to the flow of control and to the stack frame. */
#pragma once

#include "agent/unwind/code_file.h"
#include "agent/unwind/rule.h"

enum flow {
	FLOW_NEXT,
	FLOW_PADDING, /* a no-op, such as assemblers align code with */
	FLOW_BRANCH,  /* to the target, or on */
	FLOW_CALL,
	/* These do not go on to the next instruction. */
	FLOW_JUMP,
	FLOW_INDIRECT_JUMP,
	FLOW_RETURN,
	FLOW_TRAP, /* also padding */
	FLOW_INVALID,
};

enum fp_effect {
	FP_OTHER,
	FP_FROM_SP, /* fp becomes sp plus fp_offset */
	FP_LOADED,  /* from there */
	FP_ZEROED,
};

#define NO_TARGET INT64_MIN

/* Offsets count from sp as it is before the instruction. */
struct instruction {
	int64_t target; /* in the file; for FLOW_NEXT, an address that it takes */
	uint8_t size;
	uint8_t flow, fp_effect;
	bool loses_sp;          /* sp changes by an unknown amount */
	bool pushes_memory;     /* as the head of a PLT does */
	uint8_t stores, writes; /* a bit for each enum saved_register */
	int32_t sp_change, fp_offset;
	int32_t stored_at[SAVED_COUNT];
};

/* offset lies in code. What cannot be decoded is FLOW_INVALID, and its size is not 0. */
struct instruction instruction_decode_x86(const struct code *code, uint32_t offset);
struct instruction instruction_decode_arm64(const struct code *code, uint32_t offset);

static inline struct instruction instruction_decode(const struct code *code, uint32_t offset)
{
	return code->architecture->elf_machine == EM_AARCH64
		       ? instruction_decode_arm64(code, offset)
		       : instruction_decode_x86(code, offset);
}

static inline bool instruction_is_padding(const struct instruction *instruction)
{
	return instruction->flow == FLOW_PADDING || instruction->flow == FLOW_TRAP;
}

/* Registers go by their DWARF numbers. SAVED_COUNT for one that rules do not restore. */
static inline enum saved_register saved_register_of(const struct architecture *architecture,
						    unsigned reg)
{
	if (reg == architecture->link && reg != NO_REGISTER)
		return SAVED_RETURN;
	if (reg == architecture->fp)
		return SAVED_FP;
	return reg == architecture->base ? SAVED_BASE : SAVED_COUNT;
}

static inline void instruction_note_store(struct instruction *instruction,
					  enum saved_register saved, int32_t offset)
{
	if (saved == SAVED_COUNT)
		return;
	instruction->stores |= 1 << saved;
	instruction->stored_at[saved] = offset;
}

static inline void instruction_note_write(struct instruction *instruction,
					  enum saved_register saved)
{
	if (saved != SAVED_COUNT)
		instruction->writes |= 1 << saved;
}

static inline void instruction_note_fp(struct instruction *instruction, enum fp_effect effect,
				       int32_t offset)
{
	instruction->fp_effect = effect;
	instruction->fp_offset = offset;
}

/* The rule of code that has so many bytes on the stack beyond its return address, and no saves. */
static inline struct rule rule_frameless(const struct architecture *architecture, int32_t pushed)
{
	bool has_link = architecture->link != NO_REGISTER;
	int32_t word = architecture->word_size;
	return (struct rule){
		RULE_CALL,
		{ REG_RULE_REGISTER, architecture->sp, .offset = pushed + (has_link ? 0 : word) },
		.saved[SAVED_RETURN] =
			has_link ? (struct reg_rule){ REG_RULE_REGISTER, architecture->link }
				 : reg_rule_below(word),
	};
}
