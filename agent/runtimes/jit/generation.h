/*
 * A generation is one module of a process's JIT code. It binds each offset to one function for
 * good: the offset is the address, or a spare one if the address has meant another function. Only
 * sampled functions are sent, in parts (see jit_part_id()), so names may come long after the
 * samples.
 */
#pragma once

#include "agent/runtimes/jit/code_table.h"
#include "shared/module_id.h"

struct generation_hooks {
	void *context;
	/* The caller frees it. NULL leaves the function without a name. */
	char *(*name)(void *context, const struct code *code);
	/* Takes the symbol file. */
	void (*send)(void *context, const struct module_id *part, GBytes *file);
};

/* How to map a range, all of whose addresses map in the same way. */
struct code_mapping {
	struct code_range range;
	bool unnamed;   /* it must not get a name, so it belongs in no generation */
	uint64_t shift; /* offset minus address */
};

typedef struct generation Generation;

Generation *generation_new(const struct module_id *module, const struct generation_hooks *hooks);

/* Sends what is left. */
void generation_free(Generation *generation);

const struct module_id *generation_module(const Generation *generation);

/* Comes before the frames of each sample. */
void generation_count_sample(Generation *generation, uint64_t time);

/* Maps a frame in a known function. */
struct code_mapping generation_map_frame(Generation *generation, const struct code_entry *entry,
					 uint64_t time);

/* Maps a frame in gap, where no function is known so far. */
struct code_mapping generation_map_unknown_frame(Generation *generation, uint64_t address,
						 struct code_range gap, uint64_t time);

/* Takes a new entry, which may name earlier frames, or show that they got a wrong name. */
void generation_add_code(Generation *generation, const struct code_entry *entry,
			 const struct time_window *when);

/* Takes back the name of every function that had a frame at time or later. */
void generation_withdraw_since(Generation *generation, uint64_t time);

/* Sends the names that wait. Unless urgent, those of few samples wait for some minutes. */
void generation_send(Generation *generation, bool urgent);

/* Counts a mapping that splits the process's JIT memory. Each one is in the head of every chunk. */
void generation_count_split(Generation *generation);

/* Whether it is time for the next generation. */
bool generation_is_full(const Generation *generation, uint64_t time);

/* The functions that it holds. */
size_t generation_size(const Generation *generation);
