/*
 * Synthesizes COMM and MMAP2 records from /proc for the processes that the kernel's records do not
 * describe, such as those that ran before the recording.
 */
#pragma once

#include "agent/capture/target.h"
#include "agent/pipeline/pipeline.h"

typedef struct processes Processes;

Processes *processes_new(const Target *target, Cgroups *cgroups, Pipeline *pipeline);
void processes_free(Processes *processes);

/* Appends the target's processes and those that the records have shown, as pid_t. */
void processes_list(const Processes *processes, GArray *pids);

/* Synthesizes the records of each of pids, as it is now. */
struct error *processes_synthesize(Processes *processes, const GArray *pids, uint64_t time);

/*
 * Then synthesizes, from what the previous stream knew, the threads and mappings that /proc no
 * longer showed. A task that has ended since the streams switched has samples in this one.
 */
struct error *processes_inherit(Processes *processes, const Processes *previous, uint64_t time);

/* Whether a record, from the kernel or synthesized, has shown the process. */
bool processes_contain(const Processes *processes, uint32_t pid);

/*
 * Call it before a live record goes to the pipeline. Synthesizes records for its process if that is
 * unknown.
 */
struct error *processes_observe(Processes *processes, const struct record *record,
				const struct sample_id *sample_id);

/* Passes records in normal form to pipeline_push_synthesized(). */
struct error *processes_push_synthesized(Processes *processes, struct span records, uint64_t time);

/* Reads the process from /proc, unless it is known. */
struct error *processes_learn(Processes *processes, uint32_t pid, uint64_t time);
