/*
 * This stage holds the wait that each thread is in, and makes the samples of a live offcpu-time. A
 * *source*, which is a stage just ahead of it, tells it when waits begin and end. At each cut it
 * passes on a piece of every open wait, and at a wait's end the rest.
 *
 * It remembers up to when each thread's time is counted, and counts nothing before that or before
 * the stream's start. So a source may tell of a wait late or twice, but must tell of one thread's
 * waits in their order. A source's advance() runs ahead of this stage's, and may still call it.
 */
#pragma once

#include "agent/pipeline/stage.h"
#include "shared/perf/wait.h"

struct wait {
	/*
	 * The thread and its stack: pid, tid, cpu, cgroup, misc, ip and the finished callchain,
	 * which is empty if the source has no stack. time is the present. No other field is read.
	 */
	const struct sample *where;
	enum wait_state state;
	uint64_t since; /* 0 if it began before the source was watching */
	/*
	 * Optional. The thread's nvcsw + nivcsw while it waits. With it, a missing stack is read
	 * from outside at the next cut, if the thread has not run by then. Pieces wait for it.
	 */
	uint64_t switches;
};

/* NULL unless the stream is live and has offcpu-time. Sources find it in their stage_setup. */
OpenWaits *open_waits_new(const struct stage_setup *setup);
struct stage *open_waits_stage(OpenWaits *waits);
const struct event *open_waits_event(const OpenWaits *waits);

/* Another stream will inherit the open waits, so their last pieces here say that they go on. */
void open_waits_expect_heir(OpenWaits *waits);
void open_waits_inherit(OpenWaits *waits, const OpenWaits *finished);

/*
 * The thread is in this wait, as of the last item or the cut that is being made. If the wait is
 * open already, it only takes the state, and the stack if it had none. Another open wait of the
 * thread has lost its end, and counts no further. A wait that may yet be summed must not be begun.
 */
struct error *open_waits_begin(OpenWaits *waits, const struct wait *wait);

/*
 * The wait ended at time. It need not have been begun. If it has no stack, it takes that of the
 * thread's open wait, or of the wait that ended just as it began. Of waker, which may be NULL, only
 * the three waker fields are read.
 */
struct error *open_waits_end(OpenWaits *waits, const struct wait *wait, uint64_t time,
			     const struct wait_details *waker);

/* The thread's open wait, if any, has lost its end. It counts up to time, or no further for 0. */
struct error *open_waits_abandon(OpenWaits *waits, uint32_t tid, uint64_t time);

/*
 * Passes on short waits, total_ns in all, that lie between wait->since and time. known has their
 * count and waker.
 */
struct error *open_waits_pass_summed(OpenWaits *waits, const struct wait *wait, uint64_t time,
				     uint64_t total_ns, const struct wait_details *known);

/*
 * The rest is for a source that sees only context switches, and so cannot know of a thread that
 * makes none. A *presumed* wait has no pieces, and counts only once the thread is seen to be in it:
 * by a sighting from outside, or by open_waits_abandon() with a time.
 */

/* The thread may have been waiting since the stream's start. Only where's thread is read. */
void open_waits_presume(OpenWaits *waits, const struct sample *where);

/* Any thread may have run between begin and end. Open waits end, and are presumed from then on. */
struct error *open_waits_doubt(OpenWaits *waits, uint64_t begin, uint64_t end);

/* Whether that has happened since open_waits_end_doubt(). */
bool open_waits_in_doubt(const OpenWaits *waits);
void open_waits_end_doubt(OpenWaits *waits);

/* The thread was off its CPU at where->time, and all earlier items have passed. */
void open_waits_sight(OpenWaits *waits, const struct sample *where, uint64_t switches);

/* Whether the thread has an open wait that is more than presumed. */
bool open_waits_knows(const OpenWaits *waits, uint32_t tid);

/* Appends the waiting threads, as pid_t, whose process is not in a set of pids. */
void open_waits_list_others(const OpenWaits *waits, GHashTable *pids, GArray *tids);
