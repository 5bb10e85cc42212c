/*
 * An unwind rule says how to recover the caller's registers at one instruction. It has a rule for
 * the canonical frame address (CFA), and one for each saved register.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum reg_rule_kind {
	REG_RULE_SAME_VALUE,
	REG_RULE_UNDEFINED,   /* of the return address: there is no caller */
	REG_RULE_UNKNOWN,     /* the file says something that a rule cannot hold */
	REG_RULE_OFFSET,      /* in memory, at the CFA plus offset */
	REG_RULE_VAL_OFFSET,  /* the CFA plus offset */
	REG_RULE_REGISTER,    /* reg plus offset */
	REG_RULE_AT_REGISTER, /* in memory, at reg plus offset */
	REG_RULE_GOROUTINE,   /* with RULE_FRAME_POINTER: the sp that Go has saved, plus offset */
	REG_RULE_EXPRESSION,
	REG_RULE_VAL_EXPRESSION,
};

/* Where a value is. An expression is size bytes at offset in its table's expressions. */
struct reg_rule {
	uint8_t kind, reg;
	uint16_t size;
	int32_t offset;
};

/* Compilers anchor frames in no other registers. For assembly that does, base is another one. */
enum saved_register {
	SAVED_RETURN,
	SAVED_FP,
	SAVED_BASE,
	SAVED_COUNT,
};

enum rule_kind {
	RULE_NONE,
	RULE_CALL,
	RULE_SIGNAL,        /* the caller did not call, but was interrupted */
	RULE_KERNEL_SIGNAL, /* the same without register rules: the kernel's signal frame is at sp
			     */
	RULE_FRAME_POINTER, /* the frame pointer is known to lead on, even to another stack */
	RULE_UNANALYSED, /* as RULE_FRAME_POINTER for a caller; other frames need an exact table */
	RULE_NO_CALL,    /* no call returns to the next byte, so that address is a fiber's bottom */
};

/* Has no padding, so rules compare and hash as plain memory. */
struct rule {
	uint32_t kind;
	struct reg_rule cfa; /* the caller's sp */
	struct reg_rule saved[SAVED_COUNT];
};

static inline struct rule rule_outermost(void)
{
	return (struct rule){ RULE_CALL, .saved[SAVED_RETURN].kind = REG_RULE_UNDEFINED };
}

static inline bool rule_is_outermost(const struct rule *rule)
{
	return rule->saved[SAVED_RETURN].kind == REG_RULE_UNDEFINED;
}

/* Of a register that lies so many bytes below the CFA, or with 0 is unchanged. */
static inline struct reg_rule reg_rule_below(int32_t slot)
{
	return (struct reg_rule){ slot ? REG_RULE_OFFSET : REG_RULE_SAME_VALUE, .offset = -slot };
}

/*
 * Nearly every rule can be packed into one word: the CFA is a register plus a small offset, and the
 * saved registers lie just below it. A row holds such a rule itself, which saves a step a cache
 * miss.
 */

/* From the top bit down: this mark, the CFA's register and offset, and each saved one's slot. */
#define PACKED_RULE_MARK (UINT32_C(1) << 31)

enum {
	PACKED_UNIT = 8, /* of the offset and the slots, in bytes */
	PACKED_SLOT_BITS = 5,
	PACKED_OFFSET_BITS = 11,
	PACKED_REGISTER_BITS = 5,
	PACKED_OFFSET_SHIFT = SAVED_COUNT * PACKED_SLOT_BITS,
	PACKED_REGISTER_SHIFT = PACKED_OFFSET_SHIFT + PACKED_OFFSET_BITS,
};

static inline uint32_t packed_field(uint32_t packed, unsigned shift, unsigned bits)
{
	return packed >> shift & ((1U << bits) - 1);
}

static inline unsigned packed_rule_register(uint32_t packed)
{
	return packed_field(packed, PACKED_REGISTER_SHIFT, PACKED_REGISTER_BITS);
}

static inline uint32_t packed_rule_offset(uint32_t packed)
{
	return packed_field(packed, PACKED_OFFSET_SHIFT, PACKED_OFFSET_BITS) * PACKED_UNIT;
}

/* How far below the CFA it is saved, or 0 if it is unchanged. */
static inline uint32_t packed_rule_slot(uint32_t packed, enum saved_register saved)
{
	return packed_field(packed, saved * PACKED_SLOT_BITS, PACKED_SLOT_BITS) * PACKED_UNIT;
}

static inline bool packed_units_fit(int64_t bytes, unsigned bits)
{
	return bytes >= 0 && bytes % PACKED_UNIT == 0 && bytes / PACKED_UNIT < 1 << bits;
}

/* 0 if the rule does not fit. */
static inline uint32_t rule_pack(const struct rule *rule)
{
	if (rule->kind != RULE_CALL || rule->cfa.kind != REG_RULE_REGISTER ||
	    rule->cfa.reg >> PACKED_REGISTER_BITS ||
	    !packed_units_fit(rule->cfa.offset, PACKED_OFFSET_BITS))
		return 0;
	uint32_t packed = PACKED_RULE_MARK | (uint32_t)rule->cfa.reg << PACKED_REGISTER_SHIFT |
			  (uint32_t)rule->cfa.offset / PACKED_UNIT << PACKED_OFFSET_SHIFT;
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++) {
		struct reg_rule reg_rule = rule->saved[saved];
		int64_t slot = -(int64_t)reg_rule.offset;
		if (reg_rule.kind == REG_RULE_SAME_VALUE && saved != SAVED_RETURN)
			continue;
		if (reg_rule.kind != REG_RULE_OFFSET || !slot ||
		    !packed_units_fit(slot, PACKED_SLOT_BITS))
			return 0;
		packed |= (uint32_t)slot / PACKED_UNIT << saved * PACKED_SLOT_BITS;
	}
	return packed;
}

static inline struct rule rule_unpack(uint32_t packed)
{
	struct rule rule = { RULE_CALL,
			     { REG_RULE_REGISTER, packed_rule_register(packed),
			       .offset = (int32_t)packed_rule_offset(packed) } };
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++)
		rule.saved[saved] = reg_rule_below((int32_t)packed_rule_slot(packed, saved));
	return rule;
}
