/*
 * Finds the thread-local variable ruby_current_ec. Where a stripped file hides it, the BPF program
 * gets all thread-local words of the file to try.
 */
#pragma once

#include "agent/runtimes/ruby/abi.h"
#include "agent/runtimes/runtime_file.h"

struct ruby_thread_slots {
	enum {
		SLOTS_IN_PROGRAM, /* offset counts from the thread pointer */
		SLOTS_BY_OFFSET, /* the loader has put an offset at got, to which offset is added */
		SLOTS_BY_MODULE, /* it has put the number of the file's block there */
	} kind;
	uint64_t got;
	int64_t offset;
	uint32_t count;
	uint32_t dtv_entry_size;
};

bool ruby_thread_slots_find(const struct runtime_file *file, struct ruby_thread_slots *slots);

/* False if the loader has not left what it should. */
bool ruby_thread_slots_configure(const struct ruby_thread_slots *slots, struct memory *memory,
				 uint64_t bias, struct ruby_config *config);
