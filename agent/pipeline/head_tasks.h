/*
 * The threads and processes in a chunk's head. Each is noted as it is when a record of the chunk
 * first touches it, which is as it was at the chunk's start. A FORK hands the parent's note on to
 * the child, and a sample puts the notes of its thread and process into the head. The mappings
 * that it falls into join the note of its process.
 */
#pragma once

#include "shared/perf/machine.h"

typedef struct head_tasks HeadTasks;

/* Appends to head, with id in the trailers. For whole, see whole_heads in envelope.h. */
HeadTasks *head_tasks_new(Machine *machine, GByteArray *head, uint64_t id, bool whole);
void head_tasks_free(HeadTasks *tasks);

/* Starts the next chunk. */
void head_tasks_reset(HeadTasks *tasks);

/*
 * Whether the chunk's reader could see this thread otherwise than the machine does: it expired
 * for only one of them, or its FORK was lost. The chunk must end before the thread comes up.
 */
bool head_tasks_differ(const HeadTasks *tasks, uint32_t pid, uint32_t tid);

/* Whether the chunk has dealt with the thread or its process. */
bool head_tasks_touched(const HeadTasks *tasks, uint32_t pid, uint32_t tid);

/* The thread, if it is in the head already. Else NULL: ask head_tasks_differ(), then sample it. */
struct thread *head_tasks_find_told(const HeadTasks *tasks, uint32_t pid, uint32_t tid);
struct thread *head_tasks_sample(HeadTasks *tasks, uint32_t pid, uint32_t tid);

/* For a sampled process, and a mapping that no record of this chunk's body has made. */
void head_tasks_tell_mapping(HeadTasks *tasks, const struct process *process,
			     const struct mapping *mapping);

/* Each comes just before the machine gets the record. */
void head_tasks_mmap(HeadTasks *tasks, uint32_t pid, uint32_t tid);
void head_tasks_comm(HeadTasks *tasks, const struct comm_record *comm);
void head_tasks_fork(HeadTasks *tasks, const struct task_record *fork);
void head_tasks_exit(HeadTasks *tasks, const struct task_record *exit);

/* The bytes of all notes, and how many threads came up. */
size_t head_tasks_size(const HeadTasks *tasks);
size_t head_tasks_count(const HeadTasks *tasks);
