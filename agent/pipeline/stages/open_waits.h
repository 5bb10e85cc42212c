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
	 * which is empty if the source has no stack. The other fields are ignored.
	 */
	const struct sample *where;
	enum wait_state state;
	uint64_t since; /* 0 if it began before the source was watching */
	/*
	 * Optional. The thread's nvcsw + nivcsw while it waits. With it, a missing stack is read
	 * from outside at the next cut, if the thread has not run by then.
	 */
	uint64_t switches;
};

/* NULL unless the stream is live and has offcpu-time. Sources find it in their stage_setup. */
OpenWaits *open_waits_new(const struct stage_setup *setup);
struct stage *open_waits_stage(OpenWaits *waits);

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
 *
 * The agent itself begins the waits of threads that sleep through the start of the stream. A source
 * must therefore end the first sleep of a thread that it did not see fall asleep, with since 0.
 */
struct error *open_waits_end(OpenWaits *waits, const struct wait *wait, uint64_t time,
			     const struct wait_details *waker);

/* The thread's open wait, if any, has lost its end. It counts up to time, or no further for 0. */
struct error *open_waits_abandon(OpenWaits *waits, uint32_t tid, uint64_t time);

/* The same for all threads. */
struct error *open_waits_abandon_all(OpenWaits *waits, uint64_t time);

/* Passes on count short waits, total_ns in all, that lie between wait->since and time. */
struct error *open_waits_pass_summed(OpenWaits *waits, const struct wait *wait, uint64_t time,
				     uint64_t total_ns, uint64_t count);
