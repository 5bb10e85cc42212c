/*
 * Runs the code that reads a process's memory. A process can make a read wait for ever, with
 * userfaultfd or a file system of its own. So the reads happen on a thread that can be left behind.
 */
#pragma once

#include "agent/runtimes/memory.h"

typedef struct memory_reader MemoryReader;

MemoryReader *memory_reader_new(void);
void memory_reader_free(MemoryReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryReader, memory_reader_free)

/* Pages are read once in a job, so what it reads twice is equal. */
typedef void memory_job(void *context, struct memory *memory);

struct job_outcome {
	/* The job never returned from a read, and never will. What it had allocated is lost. */
	bool abandoned;
	int errnum; /* of a read that failed for the whole process, or 0 */
	uint64_t spent_ns;
};

/* The caller waits meanwhile, so the job may use all that the caller may. */
struct job_outcome memory_reader_run(MemoryReader *reader, uint32_t pid, memory_job *job,
				     void *context);

/* Whether so many reads have hung lately that only processes that have answered should be read. */
bool memory_reader_is_wary(MemoryReader *reader);
