#include "agent/record/session.h"

#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "agent/host/host_clock.h"
#include "agent/record/setuid.h"
#include "shared/log.h"

#define FIRST_PODS_TIMEOUT_NS (2 * NS_PER_SECOND)

enum {
	ENDED_COUNTERS_MAX = 64,
};

static void raise_to_hard_limit(int resource)
{
	struct rlimit limit;
	if (getrlimit(resource, &limit) != 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(resource, &limit);
}

/*
 * The BPF filter is optional. Without it each task has its own counters, and unsampled.h measures
 * the time that those miss.
 */
static void try_filter(Session *session)
{
	if (!target_kind_is_tasks(session->target->kind))
		return;
	error_free(target_start_filter(session->target, &session->support));
	if (!session->target->filter && session->target->kind == TARGET_COMMAND)
		prctl(PR_SET_CHILD_SUBREAPER, 1); /* so that orphans stay in the process tree */
}

/* Without BPF, the plan gets waits from samples of each context switch. */
static void try_kernel_waits(Session *session, const struct plan_options *options)
{
	if (options->trace_offcpu && !session->waits)
		error_free(kernel_waits_load(session->target, &session->support, &session->waits));
	session->support.kernel_waits = session->waits;
}

struct error *session_make_plan(Session *session, const struct plan_options *options,
				GPtrArray **plan)
{
	try_kernel_waits(session, options);
	TRY(plan_make(options, &session->support, target_kind_is_tasks(session->target->kind),
		      plan));
	if (session->target->filter)
		plan_move_clocks_to_cpus(*plan);
	return NULL;
}

struct error *session_prepare_stacks(Session *session, const struct plan_options *options,
				     GPtrArray *plan)
{
	stacks_adapt_plan(session->stacks, options, session->target, &session->support, plan);
	return session->waits ? kernel_waits_prepare_walk(session->waits, session->stacks->kernel)
			      : NULL;
}

struct error *session_connect_waits(Session *session, const Counters *counters)
{
	return counters->kernel_waits ? kernel_waits_connect(session->waits, counters) : NULL;
}

struct error *session_start_stream(Session *session, const struct stream_settings *settings,
				   struct clock_anchor origin, const GArray *running)
{
	/* settings may be the session's own, so the old labels are released after the copy. */
	struct stream_settings copy = *settings;
	copy.labels = json_deep_copy(settings->labels);
	json_decref(session->stream_settings.labels);
	session->stream_settings = copy;

	struct stream_options options = {
		.settings = &session->stream_settings,
		.counters = session->counters,
		.loss = session->loss,
		.cgroups = session->cgroups,
		.delivery = session->delivery,
		.modules = session->modules,
		.jit = session->jit,
		.stacks = session->stacks,
		.probe_follower = session->probe_follower,
		.waits = session->counters->kernel_waits ? session->waits : NULL,
		.probes = session->probes,
		.pod_watch = session->pod_watch,
		.walks_stacks = plan_walks_stacks(session->plan),
		.time_conv = session->time_conv,
		.origin = origin,
	};
	TRY(drain_learn_events(session->buffers->drain, session->counters->events));
	if (options.waits)
		TRY(kernel_waits_start(options.waits, origin.perf_ns));
	TRY(probes_connect(session->probes, session->counters));
	TRY(stream_new(&options, &session->stream));
	return stream_synthesize(session->stream, running);
}

static struct error *start_counting(Session *session, const struct record_settings *settings,
				    pid_t command_pid)
{
	Target *target = session->target;
	struct clock_anchor origin = host_clock_anchor();
	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	TRY(counters_new(session->plan, target, session->buffers, NULL, &session->counters));
	if (target->filter || !target_kind_is_tasks(target->kind))
		session->hotplug = hotplug_new(session->buffers->rings);
	if (target->kind == TARGET_COMMAND) {
		TRY(counters_start_at_exec(session->counters, command_pid));
	} else {
		if (target->kind == TARGET_PIDS)
			TRY(counters_attach_processes(session->counters));
		TRY(counters_start(session->counters));
		/* Listed after the counters start, so that every later change has a record. */
		target_list_processes(target, running);
	}
	TRY(session_connect_waits(session, session->counters));
	TRY(session_start_stream(session, &settings->stream, origin, running));
	return target->kind == TARGET_COMMAND ? NULL : stream_find_sleepers(session->stream);
}

static void list_recorded_processes(void *context, GArray *pids)
{
	const Session *session = context;
	if (session->stream)
		stream_list_processes(session->stream, pids);
	else
		target_list_processes(session->target, pids);
}

struct error *session_open(const struct record_settings *settings, pid_t command_pid,
			   Session **session)
{
	raise_to_hard_limit(RLIMIT_NOFILE);
	raise_to_hard_limit(RLIMIT_MEMLOCK);

	g_autoptr(Session) made = g_new0(Session, 1);
	TRY(kernel_support_probe(&made->support));
	made->cgroups = cgroups_new();
	TRY(target_open(&settings->target, command_pid, made->cgroups, &made->support,
			&made->target));
	const char *program = settings->command ? settings->command[0] : NULL;
	made->probe_follower = probe_follower_new(&(struct probe_follower_options){
		.context = made,
		.list_processes = list_recorded_processes,
		.program = program,
	});
	probe_follower_allow_unsafe(made->probe_follower, settings->unsafe_return_probes);
	try_filter(made);
	TRY(session_make_plan(made, &settings->plan, &made->plan));
	made->probes =
		probes_new(made->target, made->probe_follower, settings->breakpoints, program);
	TRY(pod_watch_start(&(struct pod_watch_options){ settings->kubernetes, made->cgroups },
			    &made->pod_watch));
	TRY(delivery_open(&settings->stream.delivery, &made->delivery));
	made->modules = modules_new(made->delivery, false);
	made->jit = jit_new(made->delivery, modules_untrusted_pids(made->modules), NULL);
	made->time_conv = kernel_time_conv();
	made->ring_pages = settings->ring_pages;
	made->stacks = stacks_new(made->delivery, made->modules);
	TRY(session_prepare_stacks(made, &settings->plan, made->plan));
	TRY(buffers_open(settings->ring_pages, made->plan, &made->buffers));
	TRY(buffers_fit_plan(made->buffers, settings->plan.automatic_stacks, made->plan));
	TRY(stacks_connect(made->stacks, made->plan, made->buffers));
	made->loss = ring_loss_new(made->buffers->rings->len, made->support.lost_counters);
	stacks_prepare_processes(made->stacks, made->target);
	TRY(probes_start(made->probes, made->plan, &made->support, made->stacks->kernel));
	TRY(start_counting(made, settings, command_pid));
	*session = g_steal_pointer(&made);
	return NULL;
}

void session_free(Session *session)
{
	if (!session)
		return;
	probes_free(session->probes);
	probe_follower_free(session->probe_follower);
	stream_free(session->stream);
	pod_watch_free(session->pod_watch);
	kernel_waits_free(session->waits);
	counters_free(session->counters);
	jit_free(session->jit);
	modules_free(session->modules);
	delivery_free(session->delivery);
	ring_loss_free(session->loss);
	hotplug_free(session->hotplug);
	buffers_free(session->buffers);
	stacks_free(session->stacks);
	g_clear_pointer(&session->plan, g_ptr_array_unref);
	target_free(session->target);
	cgroups_free(session->cgroups);
	json_decref(session->stream_settings.labels);
	g_free(session);
}

struct error *session_reattach(Session *session)
{
	return setuid_reattach(session->counters, session->stream);
}

struct error *session_advance(Session *session)
{
	uint64_t limit = host_clock_now() - HOLD_BACK_NS;
	TRY(session_reattach(session));
	TRY(stream_advance(session->stream, limit));
	/* Closing needs a read of all counters, so ended ones are closed in batches. */
	if (counters_count_ended(session->counters, limit) < ENDED_COUNTERS_MAX)
		return NULL;
	TRY(stream_flush_loss(session->stream));
	return counters_close_ended(session->counters, limit);
}

/*
 * The kernel writes a LOST record only ahead of a ring's next record. Where the counters do not
 * show their loss either, the loss at the end would go uncounted.
 */
static struct error *provoke_lost_records(Session *session)
{
	const Buffers *buffers = session->buffers;
	TRY(session_advance(session));
	stream_expect_other_counters(session->stream);
	for (unsigned i = 0; i < buffers->rings->len; i++)
		if (drain_count_fills(buffers->drain, i))
			ring_provoke_lost(&g_array_index(buffers->rings, struct ring, i));
	return NULL;
}

struct error *session_stop(Session *session)
{
	TRY(session_reattach(session));
	stream_expect_stop(session->stream);
	if (session->waits)
		kernel_waits_stop(session->waits);
	TRY(stream_see_last_waits(session->stream));
	counters_disable(session->counters, NULL);
	if (!session->support.lost_counters || counters_hide_loss(session->counters))
		TRY(provoke_lost_records(session));
	uint64_t end = host_clock_now();
	/* A short recording may end before the API server has named its pods. */
	pod_watch_await_first(session->pod_watch, FIRST_PODS_TIMEOUT_NS);
	TRY(stream_finish(session->stream, end));
	probe_follower_stop(session->probe_follower);
	if (ring_loss_missed_ticks(session->loss))
		log_info("the kernel's timer missed %" PRIu64 " ticks, which gave no sample",
			 ring_loss_missed_ticks(session->loss));
	return NULL;
}
