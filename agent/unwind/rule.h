/* How to get from the registers at one instruction to those of the function's caller. */
#pragma once

#include <stdint.h>

enum place_kind {
	PLACE_UNCHANGED,
	PLACE_UNDEFINED, /* of the return address: there is no caller */
	PLACE_UNKNOWN,   /* the file says something that a rule cannot hold */
	PLACE_AT_CFA,    /* in memory, at the frame's address plus offset */
	PLACE_CFA,       /* the frame's address plus offset */
	PLACE_REGISTER,  /* reg plus offset */
	PLACE_AT_EXPRESSION,
	PLACE_EXPRESSION,
};

/* Where a value is. An expression is size bytes at offset in its table's expressions. */
struct place {
	uint8_t kind, reg;
	uint16_t size;
	int32_t offset;
};

/* Compilers anchor outer frames in no other registers, so no others are restored. */
enum saved_register {
	SAVED_RETURN,
	SAVED_FP,
	SAVED_BASE,
	SAVED_COUNT,
};

enum rule_kind {
	RULE_NONE,
	RULE_CALL,
	RULE_SIGNAL,       /* the caller did not call, but was interrupted */
	RULE_ARM64_SIGNAL, /* the same with no places: the kernel's signal frame is at sp */
};

/* Has no padding, so rules compare and hash as plain memory. */
struct rule {
	uint32_t kind;
	struct place cfa; /* the frame's address: the caller's sp */
	struct place saved[SAVED_COUNT];
};
