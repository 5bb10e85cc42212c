/*
 * Tracks which threads and processes a chunk's head must hold. When a record of the chunk first
 * touches one, it takes a snapshot, which is the state at the chunk's start. A FORK hands the
 * parent's snapshot on to the child. A sample emits the snapshots of its thread and process into
 * the head, with the mappings that it falls into.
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
struct thread *head_tasks_find_emitted(const HeadTasks *tasks, uint32_t pid, uint32_t tid);
struct thread *head_tasks_sample(HeadTasks *tasks, uint32_t pid, uint32_t tid);

/* For a sampled process, and a mapping that no record of this chunk's body has made. */
void head_tasks_emit_mapping(HeadTasks *tasks, const struct process *process,
			     const struct mapping *mapping);

/* Each comes just before the machine gets the record. */
void head_tasks_mmap(HeadTasks *tasks, uint32_t pid, uint32_t tid);
void head_tasks_comm(HeadTasks *tasks, const struct comm_record *comm);
void head_tasks_fork(HeadTasks *tasks, const struct task_record *fork);
void head_tasks_exit(HeadTasks *tasks, const struct task_record *exit);

/* The bytes of all snapshots, and how many threads came up. */
size_t head_tasks_size(const HeadTasks *tasks);
size_t head_tasks_count(const HeadTasks *tasks);
