/* Maps addresses to the JIT functions that a process has now, as far as its log has been read. */
#pragma once

#include "agent/runtimes/jit/code.h"

/* Without a name, it is what is left of code that has gone. */
struct code_entry {
	struct code code;
	uint64_t since; /* before this time, other code may have lain here */
	bool sampled;
};

/* When an event happened, on the samples' clock: after earliest, and by latest. */
struct time_window {
	uint64_t earliest, latest;
	bool exact; /* from a time stamp */
};

typedef struct code_table CodeTable;

CodeTable *code_table_new(void);
void code_table_free(CodeTable *table);

/* Returns the new entry, which is valid until the next change. */
const struct code_entry *code_table_apply(CodeTable *table, const struct code_event *event,
					  const struct time_window *when);

/* As code_tree_at(). */
struct code_entry *code_table_at(CodeTable *table, uint64_t address, struct code_range *extent);

size_t code_table_size(const CodeTable *table);

/* Forgets half of the entries: the oldest, and those that were never sampled first. */
void code_table_halve(CodeTable *table);
