/*
 * Feeds a pipeline with made-up records, and reads each chunk alone, as a collector would. Every
 * sample becomes a line "TIME EVENT COMM PID/TID PERIOD [CGROUP] FRAME... [cut]".
 */
#pragma once

#include "agent/pipeline/pipeline.h"

#define KERNEL_TEXT UINT64_C(0xffffffff81000000)

/* A list of words for struct rig_sample. */
#define WORDS(...)                                                                                 \
	((struct span){ (const uint8_t *)(const uint64_t[]){ __VA_ARGS__ },                        \
			sizeof((const uint64_t[]){ __VA_ARGS__ }) })

#define RIG_FIELDS (NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_CALLCHAIN)

typedef struct rig {
	/* Set before rig_start(). */
	EventTable *events;
	Envelope *stream;
	struct pipeline_options options;

	Pipeline *pipeline;
	uint64_t time; /* of the next records */
	uint32_t cpu;
	GPtrArray *chunks; /* struct chunk */
	GString *lines;

	/* The same lines from one machine that follows the source's records, with no stage. */
	Machine *uncut;
	GString *uncut_lines;
} Rig;

struct rig_sample {
	unsigned event;
	uint32_t pid, tid; /* tid is pid if 0 */
	uint64_t period, cgroup;
	struct span counts, callchain, raw;
	struct span user_regs, user_stack; /* user_regs starts with the ABI */
};

/* An import's, unless stream is changed. */
Rig *rig_new(uint64_t cut_bytes, uint64_t cut_ns);
void rig_free(Rig *rig);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rig, rig_free)

/* Its one counter has the id rig_id(). */
struct event *rig_add_event(Rig *rig, const char *name, struct perf_event_attr attr);
uint64_t rig_id(unsigned event);
void rig_start(Rig *rig);

/* With the one event "clock", started. */
Rig *rig_new_plain(uint64_t cut_bytes, uint64_t cut_ns);

/* Each pushes one record in the layout of the source. */
void rig_sample(Rig *rig, struct rig_sample sample);
void rig_comm(Rig *rig, uint32_t pid, uint32_t tid, const char *comm, bool exec);
void rig_mmap(Rig *rig, uint32_t pid, uint64_t start, uint64_t size, const char *path);
void rig_fork(Rig *rig, uint32_t parent_pid, uint32_t parent_tid, uint32_t pid, uint32_t tid);
void rig_exit(Rig *rig, uint32_t pid, uint32_t tid);
void rig_cgroup(Rig *rig, uint64_t id, const char *path);
void rig_record(Rig *rig, uint32_t type, uint16_t misc, uint32_t tid, struct span fields);

void rig_synthesize_comm(Rig *rig, uint32_t pid, uint32_t tid, const char *comm);
void rig_synthesize_mmap(Rig *rig, uint32_t pid, uint64_t start, uint64_t size, const char *path);

void rig_cut(Rig *rig);

/* Checks the envelopes against each other, and gives the lines. */
const char *rig_finish(Rig *rig);

const struct chunk *rig_chunk(const Rig *rig, unsigned index);

/* An event's running totals in the last chunk. */
struct event_counts rig_totals(const Rig *rig, unsigned event);

/* How many records of this type stand in a part of a chunk. */
unsigned count_records(struct span part, uint32_t type);

/* Ends the program on an error. */
void must(struct error *err);
