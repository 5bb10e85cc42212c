/*
 * Runs one live stream: passes the records of one set of counters to the pipeline in time order,
 * reports loss, cuts chunks on time, and hands them to delivery.
 */
#pragma once

#include "agent/capture/ring_loss.h"
#include "agent/kubernetes/pod_watch.h"
#include "agent/pipeline/stream_settings.h"
#include "agent/probes/probes.h"
#include "agent/record/stacks.h"
#include "agent/runtimes/jit/jit.h"
#include "agent/symbols/modules.h"
#include "agent/waits/kernel_waits.h"
#include "shared/units.h"

/* How long a record may take to reach its ring. Newer records wait in the merge for this long. */
#define HOLD_BACK_NS (2 * NS_PER_MS)

/* All of it is borrowed, and outlives the stream. */
struct stream_options {
	const struct stream_settings *settings; /* needed only by stream_new() */
	Counters *counters;
	RingLoss *loss;
	Cgroups *cgroups;
	Delivery *delivery;
	Modules *modules;
	Jit *jit;
	Stacks *stacks;
	ProbeFollower *probe_follower;
	KernelWaits *waits; /* NULL unless BPF times the counters' waits */
	Probes *probes;
	PodWatch *pod_watch; /* or NULL */
	bool walks_stacks;   /* as plan_walks_stacks() says */
	struct time_conv time_conv;
	struct clock_anchor origin;
};

typedef struct stream Stream;

struct error *stream_new(const struct stream_options *options, Stream **stream);
void stream_free(Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)

const char *stream_get_id(const Stream *stream);

/* The records from its origin up to its time have been taken in, and are in the totals. */
uint64_t stream_origin(const Stream *stream);
uint64_t stream_time(const Stream *stream);
struct event_counts stream_count(const Stream *stream, const struct event *event);

/* Appends the processes that are being recorded, as pid_t. */
void stream_list_processes(const Stream *stream, GArray *pids);

/* Synthesizes records for the kernel and for pids, as they are at the stream's start. */
struct error *stream_synthesize(Stream *stream, const GArray *pids);

/* The next stream will inherit this one's open waits. Call it before stream_finish(). */
void stream_expect_heir(Stream *stream);

/* Takes over the open waits, and the processes as processes_inherit() does. */
struct error *stream_inherit(Stream *stream, const Stream *previous);

/* Finds the threads that were waiting at the stream's start. Call it before the first advance. */
struct error *stream_find_sleepers(Stream *stream);

/* From now on the rings may hold records of other counters, which are left out. */
void stream_expect_other_counters(Stream *stream);

/* A record that is not taken is a duplicate, or belongs to the counters of another stream. */
typedef void record_watcher(void *context, const struct record *record, bool taken);

/* Calls watcher (or nothing, if NULL) for each record, in time order. */
void stream_watch(Stream *stream, record_watcher *watcher, void *context);

/* Stamps side-band records in normal form with time, and merges them in among the others. */
void stream_insert(Stream *stream, GByteArray *records, uint64_t time);

/* Takes in all records from before limit, and cuts the chunks that are due by then. */
struct error *stream_advance(Stream *stream, uint64_t limit);

/* Reads every counter's loss and times, as is needed before some are closed. */
struct error *stream_flush_loss(Stream *stream);

uint64_t stream_next_cut(const Stream *stream);

/* When sleepers or a runtime that is starting should be looked at again, or UINT64_MAX. */
uint64_t stream_next_poll(const Stream *stream);

/* Whether the last stream_advance() found any record. */
bool stream_is_busy(const Stream *stream);

/* Call it before counters stop ahead of the stream's end. */
void stream_expect_stop(Stream *stream);

/* Call it just before the stream's end. Looks which threads wait, and what they have summed. */
struct error *stream_see_last_waits(Stream *stream);

/* Takes in all records from before end, and cuts the last chunk. */
struct error *stream_finish(Stream *stream, uint64_t end);
