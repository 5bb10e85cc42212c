/* Names the code of a frame as the backtraces of Ruby 3.4 do: "block in Shop::Cart#total". */
#pragma once

#include "agent/runtimes/ruby/objects.h"

struct ruby_code {
	char *function;
	char *file; /* NULL for a method written in C */
	uint32_t first_line;
	GArray *lines; /* struct ruby_line, or NULL */
};

/* NULL if the memory no longer holds the code that the BPF program saw. */
struct ruby_code *ruby_code_read(const struct ruby_heap *heap, const struct managed_frame *frame);
void ruby_code_free(struct ruby_code *code);

/* The memory that it takes. */
size_t ruby_code_size(const struct ruby_code *code);

struct source_frame ruby_code_locate(const struct ruby_code *code, uint32_t position);

/* False if there is no method entry at that address. */
bool ruby_method_read(const struct ruby_heap *heap, uint64_t address,
		      struct ruby_method_entry *entry, struct ruby_definition *definition);
