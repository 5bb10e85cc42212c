/*
 * Evaluates an argument of a tracepoint's "print fmt" for one field's value. An argument is a C
 * expression from a host, and need not be trusted.
 */
#pragma once

#include "shared/perf/trace_format.h"

struct print_value {
	enum {
		PRINT_UNKNOWN, /* it needs another field, or a name that only the kernel knows */
		PRINT_NUMBER,
		PRINT_TEXT,
		PRINT_BYTES, /* the field itself, if it is no integer */
	} kind;
	uint64_t number;
	struct span text; /* or the bytes */
};

/* Splits a "print fmt" at its commas. The first is the format string, with its quotes. */
GPtrArray *print_arguments_split(const char *print_fmt);

enum field_use {
	FIELD_UNUSED,   /* the argument reads no field, or also another */
	FIELD_AS_IT_IS, /* but for casts */
	FIELD_COMPUTED,
};

enum field_use print_argument_use(const char *argument, const char *field);

struct print_input {
	const struct trace_field *field;
	struct span bytes; /* from trace_field_bytes() */
	uint8_t long_size;
	GStringChunk *texts;  /* holds the texts that the argument makes */
	unsigned *texts_left; /* how many more it may make, which bounds memory and time */
};

/* The argument must read no other field. */
struct print_value print_argument_evaluate(const char *argument, const struct print_input *input);

/* The low size bytes of a number, extended to 64 bits. */
static inline uint64_t print_number_cut(uint64_t number, unsigned size, bool is_signed)
{
	uint64_t sign = UINT64_C(1) << (8 * size - 1);

	number &= sign | (sign - 1);
	return is_signed ? (number ^ sign) - sign : number;
}
