/*
 * Names the JIT code of a recording's processes from their perf maps and jitdumps.
 * docs/internals/jit.md describes how.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/runtimes/jit/generation.h"
#include "agent/symbols/untrusted_pids.h"
#include "shared/perf/machine.h"
#include "shared/perf/time_conv.h"

/* What it takes to tell the files of an imported recording from those of other runs. */
struct jit_recording {
	const char *stream_id;
	const char *hostname; /* NULL if unknown */
	const struct perf_event_attr *attr;
	int64_t start_wall_ns, end_wall_ns;
};

typedef struct jit Jit;

/* recording is NULL for live samples. */
Jit *jit_new(Delivery *delivery, const UntrustedPids *untrusted_pids,
	     const struct jit_recording *recording);
void jit_free(Jit *jit);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Jit, jit_free)

/* Starts a stream with a new process model, as after a reload of the settings. */
void jit_start_stream(Jit *jit, const struct time_conv *time_conv);

/* Whether the mapping is memory that a JIT compiler may have filled. */
bool jit_covers(const Jit *jit, const struct mapping *mapping);

/* Takes an MMAP2 record that the machine has just applied. */
void jit_follow_mmap(Jit *jit, const struct process *process, const struct mmap_record *mmap);

/* A thread of pid has ended. */
void jit_follow_exit(Jit *jit, uint32_t pid, uint64_t time);

/* Where one sample's frames go. */
struct jit_sample {
	struct jit_process *jit_process; /* NULL if no frame can be named: all belong in unnamed */
	Generation *generation;
	struct module_id unnamed; /* a module that never gets names */
	bool leave_anonymous;     /* memory that is in no module yet stays so */
};

struct jit_sample jit_begin_sample(Jit *jit, const struct process *process, uint64_t time);

/* Live: reads the logs up to time, and closes those of ended processes. Cheap unless last. */
void jit_advance(Jit *jit, uint64_t time, bool last);

/* Offers the names that wait. See jit_process_send(). */
void jit_send(Jit *jit, bool last);
