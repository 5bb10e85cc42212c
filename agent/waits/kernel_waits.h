/*
 * Loads and runs the BPF programs that time the target's waits. docs/internals/waits.md describes
 * the whole.
 */
#pragma once

#include "agent/capture/counters.h"
#include "agent/capture/kernel_walk.h"
#include "agent/pipeline/stages/timed_waits.h"

typedef struct kernel_waits KernelWaits;

/* Call it after target_start_filter(). The error says what this kernel or user lacks. */
struct error *kernel_waits_load(const Target *target, const struct kernel_support *support,
				KernelWaits **waits);
void kernel_waits_free(KernelWaits *waits);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KernelWaits, kernel_waits_free)

/* Whether the kernel lets it see when a cgroup's throttle ends. */
bool kernel_waits_see_throttles(const KernelWaits *waits);

/* Gets the walk of stacks ready, if there is one. It outlives the waits. */
struct error *kernel_waits_prepare_walk(KernelWaits *waits, KernelWalk *walk);

/* From now on the programs write to these counters. Call it again when any is reopened. */
struct error *kernel_waits_connect(KernelWaits *waits, const Counters *counters);

/* Unless they run already, the programs start, and threads that wait have done so since origin. */
struct error *kernel_waits_start(KernelWaits *waits, uint64_t origin);

/* No thread's state or sums change any more. */
void kernel_waits_stop(KernelWaits *waits);

/* Appends a struct sums_record for each thread of the target. */
struct error *kernel_waits_snapshot(KernelWaits *waits, GByteArray *records);

/*
 * What a program wrote, if the sample is one that a stream with these events cannot parse: it has
 * no stack, or belongs to the counters of another stream.
 */
bool kernel_waits_find_record(const KernelWaits *waits, const EventTable *events,
			      const struct record *sample, struct span *record);

/* How many waits have been lost since the last call, beside those that found a ring full. */
uint64_t kernel_waits_take_loss(KernelWaits *waits);

WaitHistory *kernel_waits_history(const KernelWaits *waits);

/* How often a thread of the target has left its CPU. */
uint64_t kernel_waits_count_switches(const KernelWaits *waits);
