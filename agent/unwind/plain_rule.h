/*
 * Nearly every rule fits one word: the frame is at a register plus a little, and what is saved lies
 * just below it. A row holds such a rule itself, which spares a step one wait for memory.
 */
#pragma once

#include <stdbool.h>

#include "agent/unwind/rule.h"

/* From the top bit down: this mark, the frame's register, its offset, and a slot for each saved. */
#define PLAIN_RULE_MARK (UINT32_C(1) << 31)

enum {
	PLAIN_UNIT = 8, /* of the offset and the slots, in bytes */
	PLAIN_SLOT_BITS = 5,
	PLAIN_OFFSET_BITS = 11,
	PLAIN_REGISTER_BITS = 5,
	PLAIN_OFFSET_SHIFT = SAVED_COUNT * PLAIN_SLOT_BITS,
	PLAIN_REGISTER_SHIFT = PLAIN_OFFSET_SHIFT + PLAIN_OFFSET_BITS,
};

static inline uint32_t plain_field(uint32_t plain, unsigned shift, unsigned bits)
{
	return plain >> shift & ((1U << bits) - 1);
}

static inline unsigned plain_rule_register(uint32_t plain)
{
	return plain_field(plain, PLAIN_REGISTER_SHIFT, PLAIN_REGISTER_BITS);
}

static inline uint32_t plain_rule_offset(uint32_t plain)
{
	return plain_field(plain, PLAIN_OFFSET_SHIFT, PLAIN_OFFSET_BITS) * PLAIN_UNIT;
}

/* How far below the frame's address it is saved, or 0 if it is unchanged. */
static inline uint32_t plain_rule_slot(uint32_t plain, enum saved_register saved)
{
	return plain_field(plain, saved * PLAIN_SLOT_BITS, PLAIN_SLOT_BITS) * PLAIN_UNIT;
}

static inline bool plain_units_fit(int64_t bytes, unsigned bits)
{
	return bytes >= 0 && bytes % PLAIN_UNIT == 0 && bytes / PLAIN_UNIT < 1 << bits;
}

/* 0 if the rule does not fit. */
static inline uint32_t plain_rule_pack(const struct rule *rule)
{
	if (rule->kind != RULE_CALL || rule->cfa.kind != PLACE_REGISTER ||
	    rule->cfa.reg >> PLAIN_REGISTER_BITS ||
	    !plain_units_fit(rule->cfa.offset, PLAIN_OFFSET_BITS))
		return 0;
	uint32_t plain = PLAIN_RULE_MARK | (uint32_t)rule->cfa.reg << PLAIN_REGISTER_SHIFT |
			 (uint32_t)rule->cfa.offset / PLAIN_UNIT << PLAIN_OFFSET_SHIFT;
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++) {
		struct place place = rule->saved[saved];
		int64_t slot = -(int64_t)place.offset;
		if (place.kind == PLACE_UNCHANGED && saved != SAVED_RETURN)
			continue;
		if (place.kind != PLACE_AT_CFA || !slot || !plain_units_fit(slot, PLAIN_SLOT_BITS))
			return 0;
		plain |= (uint32_t)slot / PLAIN_UNIT << saved * PLAIN_SLOT_BITS;
	}
	return plain;
}

static inline struct rule plain_rule_unpack(uint32_t plain)
{
	struct rule rule = { RULE_CALL,
			     { PLACE_REGISTER, plain_rule_register(plain),
			       .offset = (int32_t)plain_rule_offset(plain) } };
	for (unsigned saved = 0; saved < SAVED_COUNT; saved++) {
		int32_t slot = (int32_t)plain_rule_slot(plain, saved);
		rule.saved[saved] =
			(struct place){ slot ? PLACE_AT_CFA : PLACE_UNCHANGED, .offset = -slot };
	}
	return rule;
}
