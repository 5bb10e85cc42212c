/*
 * Looks at a stream's waiting threads from outside. It reads the stacks that open waits lack. Where
 * waits come from the records of context switches, it also finds the threads that sleep without
 * such a record: since before the stream, since a loss, or since they were moved into its cgroup.
 */
#pragma once

#include "agent/record/processes.h"
#include "agent/record/stacks.h"

/* All of it is borrowed, and outlives the sleepers. */
struct sleepers_options {
	const Target *target;
	Cgroups *cgroups;
	Processes *processes;
	Pipeline *pipeline;
	Snapshots *snapshots;
	Walker *walker; /* or NULL */
	struct code_opener opener;
	bool from_switches;
};

typedef struct sleepers Sleepers;

Sleepers *sleepers_new(const struct sleepers_options *options);
void sleepers_free(Sleepers *sleepers);

/* Call it once the counters run, and before the pipeline takes a record. time is the stream's. */
struct error *sleepers_start(Sleepers *sleepers, uint64_t time);

/* Whether sleepers_look() is needed ahead of the next cut. */
bool sleepers_need_look(const Sleepers *sleepers);
struct error *sleepers_look(Sleepers *sleepers, uint64_t time);

/*
 * What a look has seen takes its place among the records. These give the time of the next sighting,
 * or UINT64_MAX, and hand that one to the pipeline.
 */
uint64_t sleepers_next_sighting(Sleepers *sleepers);
struct error *sleepers_pass_sighting(Sleepers *sleepers);

/* As read_stack in struct pipeline_hooks. */
bool sleepers_read_stack(Sleepers *sleepers, uint64_t switches, struct sample *sample);

/* Call it after each cut. */
void sleepers_rest(Sleepers *sleepers, uint64_t time);
