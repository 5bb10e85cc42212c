/* Tells a pipeline what the kernel's records do not: the processes that were there before them. */
#pragma once

#include "agent/capture/target.h"
#include "agent/pipeline/pipeline.h"

typedef struct processes Processes;

Processes *processes_new(const Target *target, Cgroups *cgroups, Pipeline *pipeline);
void processes_free(Processes *processes);

/* Appends the target's processes and those that the records have shown, as pid_t. */
void processes_list(const Processes *processes, GArray *pids);

/* Describes each of pids as it is now. */
struct error *processes_describe(Processes *processes, const GArray *pids, uint64_t time);

/* Whether a record or a description has shown the process. */
bool processes_know(const Processes *processes, uint32_t pid);

/* Before a live record goes to the pipeline: describes its process, if that is a stranger. */
struct error *processes_meet(Processes *processes, const struct record *record,
			     const struct origin *origin);

/* Passes records in normal form to pipeline_describe(). */
struct error *processes_tell(Processes *processes, struct span records, uint64_t time);
