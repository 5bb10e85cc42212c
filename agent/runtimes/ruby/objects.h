/* Reads Ruby's strings, symbols and the names of classes from a process. */
#pragma once

#include "agent/runtimes/ruby/build.h"

/* What probe.c has found out about a process. */
struct ruby_places {
	uint64_t symbols; /* the address of ruby_global_symbols */
	uint64_t shapes;  /* 3.2: the address of the VM's pointer to its shapes */
	uint32_t class_path, attached_object; /* from 3.3: offsets in a class */
};

struct ruby_heap {
	struct memory *memory;
	const struct ruby_version *version;
	struct ruby_places places;
	bool *met_stale; /* is set when a pointer leads to a freed or moved object; may be NULL */
};

/* 0 if the value is no object. */
uint64_t ruby_flags(const struct ruby_heap *heap, uint64_t value);

/* 0 if there is none. */
uint64_t ruby_array_item(const struct ruby_heap *heap, uint64_t array, uint64_t index);

/* The caller frees each of these texts. They are NULL if the value is of another kind. */
char *ruby_text(const struct ruby_heap *heap, uint64_t string);
char *ruby_id_name(const struct ruby_heap *heap, uint64_t id);
char *ruby_class_name(const struct ruby_heap *heap, uint64_t klass);

/* What the BPF program's text_check() gives for a string, if it can read the bytes or if not. */
uint64_t ruby_string_check(const struct ruby_heap *heap, uint64_t string, bool readable);

/* What precedes the names of the owner's methods: "Shop::Cart#", "File." or "". Never NULL. */
char *ruby_method_prefix(const struct ruby_heap *heap, uint64_t owner);

/* The address of the rb_id_table with its methods. */
uint64_t ruby_class_methods(const struct ruby_heap *heap, uint64_t klass);
