/*
 * The pipeline turns a recording's records, live or imported, into chunks that stand alone. It
 * brings each record to normal form and passes it through the stages, of which the last cuts
 * chunks. One thread uses a pipeline, and its hooks run on that thread.
 */
#pragma once

#include "shared/chunk/chunk.h"
#include "shared/perf/machine.h"
#include "shared/perf/sample.h"

enum {
	PIPELINE_RECORD_MAX_SIZE = 48 << 20, /* with its payload */
};

/* All but deliver may be NULL. */
struct pipeline_hooks {
	void *context;

	/* A finished chunk. The hook takes its own reference. */
	struct error *(*deliver)(void *context, const struct envelope *envelope, GBytes *file);

	/* Just before a chunk is written: sets its anchor and status. */
	void (*seal)(void *context, struct envelope *envelope);

	/* An executable mapping is about to be recorded: may set its module. */
	void (*identify)(void *context, struct mmap_record *mmap);

	/* A frame fell into this mapping for the first time in the open chunk. */
	void (*sampled)(void *context, uint32_t pid, const struct mapping *mapping);

	/* As in struct code_opener. Without it, stacks are neither unwound nor checked. */
	int (*open)(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd);

	/* The path (the caller frees it) of a cgroup that no record has named, or NULL. */
	char *(*cgroup_path)(void *context, uint64_t id, uint32_t pid);

	/* Whether the thread exists now. Lets the pipeline forget one whose EXIT was lost. */
	bool (*thread_exists)(void *context, uint32_t tid);

	/*
	 * Appends the process's executable memory as it is now: struct address_range, in order, or
	 * none if that cannot be seen. Returns the time after the look, on the records' clock. Lets
	 * the pipeline forget what was unmapped.
	 */
	uint64_t (*list_code)(void *context, uint32_t pid, GArray *ranges);

	/*
	 * Sets the misc, ip and callchain of a sample whose thread is off its CPU, with this sum of
	 * nvcsw and nivcsw. False if it has run since, or there is no time to read it at this cut.
	 */
	bool (*read_stack)(void *context, uint64_t switches, struct sample *sample);
};

struct pipeline_options {
	/* The source's events. They outlive the pipeline, and may gain counters meanwhile. */
	const EventTable *events;
	struct time_conv time_conv;

	/* Host, labels, ids, origin and the rules for the cuts of every chunk. Copied. */
	const struct envelope *stream;

	/* Derive offcpu-time from this event's samples (sched_switch) and SWITCH records. */
	const struct event *offcpu_switch;

	/* Or from the waits that BPF reports with this event, which becomes offcpu-time. */
	const struct event *kernel_waits;
	struct wait_history *wait_history; /* needed with it, and outlives the pipeline */

	/* Names JIT code, unless NULL. It outlives the pipeline. */
	struct jit *jit;

	/* Has the stacks that the kernel walked, unless NULL. It outlives the pipeline. */
	struct walker *walker;

	/* Gives the addresses of managed frames, unless NULL. It outlives the pipeline. */
	struct source_names *source_names;

	/* The running kernel's symbols. Unless NULL, ticks that found a CPU idling are dropped. */
	const char *kallsyms;

	struct pipeline_hooks hooks;
};

/* What the stages count for the agent's status. */
struct pipeline_counts {
	uint64_t idle_ticks; /* dropped because their CPU was idling; they are no loss */
};

typedef struct pipeline Pipeline;
typedef struct open_waits OpenWaits;

struct error *pipeline_new(const struct pipeline_options *options, Pipeline **out);
void pipeline_free(Pipeline *pipeline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pipeline, pipeline_free)

/*
 * Takes the next record in time order: little-endian, in the layout of the source's events. time is
 * the record's own, or what the source gives to one that has none. A type that no body may hold is
 * kept as a foreign record. After an ERROR_INVALID or ERROR_LIMIT the record is left out, and the
 * pipeline can go on.
 */
struct error *pipeline_push(Pipeline *pipeline, const struct record *record, uint64_t time);

/*
 * Takes a synthesized MMAP2, COMM or CGROUP record in normal form, which gives state from before
 * now, as read from /proc. It counts in no statistic unless it changes something that the open
 * chunk has used.
 */
struct error *pipeline_push_synthesized(Pipeline *pipeline, const struct record *record,
					uint64_t time);

/* Takes a record of wait_abi.h that has no stack. Only with kernel_waits. */
struct error *pipeline_push_wait(Pipeline *pipeline, struct span record, uint64_t time);

/* Adds a LOST record: count events of the counter id found the ring of cpu full. */
struct error *pipeline_add_loss(Pipeline *pipeline, uint64_t id, uint32_t cpu, uint64_t count,
				uint64_t time);

/* Counts CPU time that no sample of the source's event stands for, in the open chunk. */
void pipeline_add_unsampled(Pipeline *pipeline, const struct event *event, uint64_t ns);

/* How many ticks have been dropped because their CPU was idling. They are no loss. */
uint64_t pipeline_idle_ticks(const Pipeline *pipeline);

/* The stream's totals so far. */
struct event_counts pipeline_count(const Pipeline *pipeline, const struct event *event);

/* Cuts a chunk that ends at time, even an empty one, by which an idle host shows it is alive. */
struct error *pipeline_cut(Pipeline *pipeline, uint64_t time);

/* Flushes what the stages hold, ends every off-CPU interval at time, and cuts the last chunk. */
struct error *pipeline_finish(Pipeline *pipeline, uint64_t time);

/*
 * The process model as of the last record, except for records held back behind a deferred
 * callchain.
 */
Machine *pipeline_machine(Pipeline *pipeline);

/* NULL unless the stream is live and has offcpu-time. */
OpenWaits *pipeline_waits(const Pipeline *pipeline);
