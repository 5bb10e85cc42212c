/*
 * Runs the probes of a recording, from one plan to the next. docs/internals/probes.md describes the
 * whole. One thread makes all calls.
 */
#pragma once

#include "agent/capture/counters.h"
#include "agent/capture/kernel_walk.h"
#include "agent/pipeline/pipeline.h"
#include "agent/probe_sites/follower.h"
#include "agent/probes/sharing.h"

typedef struct probes Probes;

/* The first two outlive the probes. program is the command's, or NULL. */
Probes *probes_new(const Target *target, ProbeFollower *follower, enum breakpoints breakpoints,
		   const char *program);
void probes_free(Probes *probes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Probes, probes_free)

/* The error says what this kernel or user lacks. Call it after target_start_filter(). */
struct error *probes_check_support(const Target *target, const struct kernel_support *support);

/* Starts the probes of a finished plan that do not run yet, ahead of its counters. */
struct error *probes_start(Probes *probes, const GPtrArray *plan,
			   const struct kernel_support *support, const KernelWalk *walk);

/* Ends those that only other plans have had. */
void probes_keep_only(Probes *probes, const GPtrArray *plan);

/* Call it when these counters take over, and when some have been reopened. */
struct error *probes_connect(Probes *probes, const Counters *counters);

/* As return_addresses_take(). */
bool probes_take_record(Probes *probes, const Counters *counters, Pipeline *pipeline,
			const struct record *record);

/* Adds the calls that were missed to the pipeline as loss, and their number to *missed. */
struct error *probes_report_missed(Probes *probes, const Counters *counters, Pipeline *pipeline,
				   uint64_t time, uint64_t *missed);

/* As probe_count_hits(), or 0 if the group is no probe that runs. */
uint64_t probes_count_hits(const Probes *probes, const GPtrArray *group);
