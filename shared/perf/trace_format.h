/*
 * Reads the fields that a tracepoint's format declares, and finds them in a sample's raw data.
 * Neither the format nor the data need be trusted.
 */
#pragma once

#include "shared/perf/events.h"

#define TRACE_COMMON_PREFIX "common_"

enum {
	TRACE_FIELDS_MAX = 256, /* further ones are left out */
	TRACE_FIELD_NAME_MAX = 63,
};

enum trace_field_kind {
	TRACE_FIELD_INTEGER, /* of 1, 2, 4 or 8 bytes */
	TRACE_FIELD_STRING,
	TRACE_FIELD_ARRAY, /* of integers; anything else counts as an array of bytes */
};

enum trace_field_storage {
	TRACE_FIELD_FIXED,
	TRACE_FIELD_TO_END,   /* an array without a length, which has the rest of the data */
	TRACE_FIELD_DATA_LOC, /* a word there has the value's size, and its offset in the data */
	TRACE_FIELD_REL_LOC,  /* the same, with an offset from the word's end */
};

struct trace_field {
	char name[TRACE_FIELD_NAME_MAX + 1];
	enum trace_field_kind kind;
	enum trace_field_storage storage;
	uint32_t offset, size;
	uint8_t element_size; /* of the integer, or of each in the array */
	bool is_signed, is_pointer, big_endian;
};

typedef struct trace_format {
	GArray *fields;  /* struct trace_field, the common_ ones first */
	char *print_fmt; /* what follows "print fmt: ", or "" */
	uint8_t long_size;
} TraceFormat;

/* Skips the lines that it cannot read. A tracepoint without a format has no fields. */
TraceFormat *trace_format_parse(const struct tracepoint *tracepoint);
void trace_format_free(TraceFormat *format);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TraceFormat, trace_format_free)

static inline const struct trace_field *trace_format_at(const TraceFormat *format, unsigned index)
{
	return &g_array_index(format->fields, struct trace_field, index);
}

/* NULL if there is none. */
const struct trace_field *trace_format_find(const TraceFormat *format, const char *name);

/* Whether every tracepoint has it. */
static inline bool trace_field_is_common(const struct trace_field *field)
{
	return g_str_has_prefix(field->name, TRACE_COMMON_PREFIX);
}

/* "PREFIXa, PREFIXb", without the common fields. The caller frees it. */
char *trace_format_list_fields(const TraceFormat *format, const char *prefix);

/* The size of a C type such as "unsigned long", or 0 if it is not known. */
uint8_t trace_type_size(const char *type, uint8_t long_size);

/* The field's bytes, for a string without its zero. False if they do not lie within raw. */
bool trace_field_bytes(const struct trace_field *field, struct span raw, struct span *bytes);

/* An integer, or an array's element, from those bytes. A signed one is extended to 64 bits. */
uint64_t trace_field_integer(const struct trace_field *field, struct span bytes, size_t index);
