/* A --filter, compiled for a BPF program. */
#pragma once

#include <linux/types.h>

enum {
	FILTER_STEPS_MAX = 32
};

/* A filter is in postfix order. */
enum filter_operation {
	FILTER_EQUAL,
	FILTER_LESS,
	FILTER_GREATER,
	FILTER_SHARES_BITS,
	FILTER_NOT,
	FILTER_AND,
	FILTER_OR,
};

struct filter_step {
	__u64 operand;
	__u16 operation, offset;
	__u16 size, is_signed; /* of the field at offset */
};

struct compiled_filter {
	struct filter_step steps[FILTER_STEPS_MAX];
	__u64 length;
};
