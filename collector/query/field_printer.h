/*
 * Prints one field of a tracepoint as `perf script` does: by the part of the format's "print fmt"
 * that shows it. A field that has no such part is printed by its type.
 */
#pragma once

#include "collector/query/key_values.h"
#include "collector/symbols/symbol_table.h"
#include "shared/perf/trace_format.h"

enum {
	FIELD_TEXT_MAX = 4096 /* a longer value is cut */
};

typedef struct field_printer FieldPrinter;

/* It borrows nothing. */
FieldPrinter *field_printer_new(const TraceFormat *format, const struct trace_field *field);
void field_printer_free(FieldPrinter *printer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FieldPrinter, field_printer_free)

size_t field_printer_memory(const FieldPrinter *printer);

/* A host's kernel image, which names the addresses that %ps and %pS print. */
struct kernel_image {
	SymbolTable *table; /* NULL if its symbols are not known */
	uint64_t bias;
};

bool field_printer_needs_kernel(const FieldPrinter *printer);

/* bytes come from trace_field_bytes(). The value's text lasts until the next call. */
struct field_value field_printer_print(FieldPrinter *printer, struct span bytes,
				       const struct kernel_image *kernel);
