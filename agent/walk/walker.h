/*
 * Gives samples the user stacks that BPF programs have walked in the kernel. It finishes those that
 * the kernel could not, and adds the frames of runtimes. docs/internals/kernel-walk.md describes
 * the whole. One thread makes all calls.
 */
#pragma once

#include <jansson.h>

#include "agent/runtimes/source_names.h"
#include "agent/unwind/unwinder.h"
#include "agent/walk/outside.h"
#include "shared/perf/sample.h"

typedef struct walker Walker;

/* All three outlive the walker. */
Walker *walker_new(WalkPrograms *programs, struct code_opener opener, SourceNames *names);
void walker_free(Walker *walker);

/* From now on processes are those of another machine. */
void walker_start_stream(Walker *walker);

/* Takes what a BPF program wrote to a ring, in order with the samples. */
void walker_take_part(Walker *walker, uint32_t cpu, uint32_t tid, struct span part);
void walker_note_loss(Walker *walker, uint32_t cpu);
void walker_note_mapping(Walker *walker, const struct mmap_record *mmap);
void walker_note_fork(Walker *walker, const struct process *parent);

/*
 * Adds the user frames to a sample whose attr_walks_stacks(), and marks it if they end early. Its
 * callchain is then valid until the next call. process may be NULL, and mask is its event's
 * sample_regs_user.
 */
void walker_add_stack(Walker *walker, const struct process *process, uint64_t mask,
		      struct sample *sample);

/*
 * The same for a tracepoint that copies stacks, and has only some hits walked. If this one was not,
 * it returns false, and marks the sample if the copy will lack a runtime's frames.
 */
bool walker_try_stack(Walker *walker, const struct process *process, uint64_t mask,
		      struct sample *sample);

/*
 * The same for a 64-bit thread that is asleep, which it walks from outside. It returns false unless
 * the process has a runtime whose frames it can list, and marks the sample if they will be lacking.
 */
bool walker_try_sleeper(Walker *walker, const struct process *process,
			const struct user_thread *thread, struct sample *sample);

/* Changes with each stream. */
Unwinder *walker_unwinder(const Walker *walker);

/*
 * Call it after each batch of records, and at walker_next_advance(). That is 0 while work is left,
 * and may be UINT64_MAX.
 */
void walker_advance(Walker *walker, const Machine *machine);
uint64_t walker_next_advance(const Walker *walker);

/* Adds its counts and the runtimes that it has found to a JSON object. */
void walker_add_status(const Walker *walker, json_t *status);
