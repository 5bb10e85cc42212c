/*
 * A source module stands for the functions of one language, such as Python, on one host. It is a
 * JIT module whose path is the language's name in brackets. An offset in it holds a function's
 * number and a line. Its symbols come in parts (jit_part.h), and each is named
 * "FUNCTION\tFILE\tFIRST_LINE". docs/internals/source-frames.md describes the whole.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/language.h"

/* Source modules are mapped from here on, above the addresses of any process. */
#define SOURCE_ADDRESS_START (UINT64_C(1) << 56)
#define SOURCE_ADDRESS_END (UINT64_C(1) << 63)

enum {
	SOURCE_LINE_MAX = (1 << 20) - 1,
	SOURCE_FUNCTION_SHIFT = 21,
	SOURCE_MODULE_SHIFT = 40,
	SOURCE_UNNAMED_FUNCTION = 0, /* it has no symbol */
};

static inline bool is_source_address(uint64_t address)
{
	return address >= SOURCE_ADDRESS_START && address < SOURCE_ADDRESS_END;
}

/* It is odd, since readers take 1 off a caller's address. */
static inline uint64_t source_offset(uint32_t function, uint32_t line)
{
	return (uint64_t)function << SOURCE_FUNCTION_SHIFT |
	       (line <= SOURCE_LINE_MAX ? line << 1 : 0) | 1;
}

static inline uint32_t source_offset_line(uint64_t offset)
{
	return offset >> 1 & SOURCE_LINE_MAX;
}

static inline uint64_t source_offset_function(uint64_t offset)
{
	return offset >> SOURCE_FUNCTION_SHIFT;
}

/* Such as "[python]". NULL for native code and the kernel. */
const char *source_module_path(enum language language);

/* LANGUAGE_NATIVE if the path is no source module's. */
enum language source_module_language(const char *path);

/* The symbol's name, with texts that are bounded and printable. The caller frees it. */
char *source_symbol_make(const char *function, const char *file, uint32_t first_line);

struct source_symbol {
	char *function;
	const char *file; /* "" if unknown; it lies in the memory of function */
	uint32_t first_line;
};

/* Takes any text, and gives valid UTF-8. The caller frees function. */
struct source_symbol source_symbol_parse(const char *name);
