/* Makes a callchain for a thread that is off its CPU, from a snapshot and the process's memory. */
#pragma once

#include "agent/sleepers/snapshots.h"
#include "agent/walk/walker.h"

typedef struct stack_reader StackReader;

/* For one stream. walker may be NULL, and then no stack has a runtime's frames. */
StackReader *stack_reader_new(Walker *walker, struct code_opener opener);
void stack_reader_free(StackReader *reader);

/*
 * Sets the misc, ip and callchain of a sample that has its event, thread and time. The callchain is
 * valid until the next call, here or to the walker. process may be NULL.
 */
void stack_reader_read(StackReader *reader, const struct process *process,
		       const struct snapshot *snapshot, struct sample *sample);

/* Closes the binaries that it has not needed lately. */
void stack_reader_rest(StackReader *reader, uint64_t time);

/* Appends the stack from sp up, as far as it may go and can be read. */
void stack_copy_from(struct memory *memory, const struct user_thread *thread, uint64_t sp,
		     GByteArray *copy);
