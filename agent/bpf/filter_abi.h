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

enum filter_source {
	FILTER_FIELD,
	FILTER_DATA_LOC, /* the word at offset says where the field is */
	FILTER_THREAD_ID,
	FILTER_THREAD_NAME,
};

/* A string is compared in pieces, each as a number. */
struct filter_step {
	__u64 operand;
	__u16 operation, offset;
	__u8 size, is_signed; /* of the field at offset, or of the piece */
	__u8 source, piece_offset;
};

struct compiled_filter {
	struct filter_step steps[FILTER_STEPS_MAX];
	__u64 length;
};
