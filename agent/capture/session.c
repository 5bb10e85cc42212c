#include "agent/capture/session.h"

#include <sys/resource.h>

#include "agent/delivery/host_clock.h"
#include "shared/log.h"

static void raise_to_hard_limit(int resource)
{
	struct rlimit limit;
	if (getrlimit(resource, &limit) != 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(resource, &limit);
}

static void list_target(void *target, GArray *pids)
{
	target_list_processes(target, pids);
}

static struct error *start_stream(Session *session, const struct record_settings *settings,
				  struct clock_anchor origin, const GArray *running)
{
	struct stream_options options = {
		.settings = &settings->stream,
		.counters = session->counters,
		.loss = session->loss,
		.cgroups = session->cgroups,
		.delivery = session->delivery,
		.modules = session->modules,
		.time_conv = session->time_conv,
		.origin = origin,
	};
	TRY(stream_new(&options, &session->stream));
	return stream_describe(session->stream, running);
}

static struct error *start_counting(Session *session, const struct record_settings *settings,
				    pid_t command_pid)
{
	Target *target = session->target;
	struct clock_anchor origin = host_clock_anchor();
	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	TRY(counters_new(session->plan, target, session->buffers, NULL, &session->counters));
	if (target->kind == TARGET_COMMAND) {
		TRY(counters_attach_at_exec(session->counters, command_pid));
	} else if (target->kind == TARGET_PIDS) {
		TRY(counters_attach_processes(session->counters, list_target, target));
	} else {
		session->hotplug = hotplug_new(session->buffers->rings);
		TRY(counters_attach_cpus(session->counters));
	}
	/* Only now: what changes from here on is in the records. */
	if (target->kind != TARGET_COMMAND)
		target_list_processes(target, running);
	return start_stream(session, settings, origin, running);
}

struct error *session_open(const struct record_settings *settings, pid_t command_pid,
			   Session **session)
{
	raise_to_hard_limit(RLIMIT_NOFILE);
	raise_to_hard_limit(RLIMIT_MEMLOCK);

	g_autoptr(Session) made = g_new0(Session, 1);
	TRY(kernel_support_probe(&made->support));
	TRY(plan_make(&settings->plan, &made->support, target_kind_is_tasks(settings->target.kind),
		      &made->plan));
	made->cgroups = cgroups_new();
	TRY(target_open(&settings->target, command_pid, made->cgroups, &made->support,
			&made->target));
	TRY(delivery_open(&settings->stream.delivery, &made->delivery));
	made->modules = modules_new(made->delivery, false);
	made->time_conv = kernel_time_conv();
	TRY(buffers_open(settings->ring_pages, plan_has_unbounded_rate(made->plan),
			 &made->buffers));
	made->loss = ring_loss_new(made->buffers->rings->len, made->support.lost_counters);
	TRY(start_counting(made, settings, command_pid));
	*session = g_steal_pointer(&made);
	return NULL;
}

void session_free(Session *session)
{
	if (!session)
		return;
	stream_free(session->stream);
	counters_free(session->counters);
	modules_free(session->modules);
	delivery_free(session->delivery);
	ring_loss_free(session->loss);
	hotplug_free(session->hotplug);
	buffers_free(session->buffers);
	g_clear_pointer(&session->plan, g_ptr_array_unref);
	target_free(session->target);
	cgroups_free(session->cgroups);
	g_free(session);
}

struct error *session_advance(Session *session)
{
	return stream_advance(session->stream, host_clock_now() - HOLD_BACK_NS);
}

struct error *session_follow_changes(Session *session, bool check_cpus)
{
	bool new_cgroup = target_follow_cgroup(session->target);
	for (unsigned i = 0; session->hotplug && i < session->buffers->rings->len; i++) {
		if ((check_cpus && hotplug_cpu_returned(session->hotplug, i)) || new_cgroup) {
			TRY(stream_settle_loss(session->stream));
			TRY(counters_reopen_cpu(session->counters, i));
		}
	}
	return NULL;
}

static void wait_for_stragglers(void)
{
	g_usleep(HOLD_BACK_NS / 1000);
}

struct listing {
	Session *session;
	struct error *err;
};

/* Only the records tell of the target's descendants, so they have to be up to date. */
static void list_recorded(void *context, GArray *pids)
{
	struct listing *listing = context;
	wait_for_stragglers();
	if (!listing->err)
		listing->err = session_advance(listing->session);
	stream_list_processes(listing->session->stream, pids);
}

static struct error *prepare_counters(struct listing *listing, GPtrArray *plan, Counters **counters)
{
	Session *session = listing->session;
	stream_expect_strangers(session->stream);
	TRY(counters_new(plan, session->target, session->buffers, session->counters, counters));
	if (target_kind_is_tasks(session->target->kind))
		return counters_attach_processes(*counters, list_recorded, listing);
	return counters_attach_cpus(*counters);
}

/*
 * Both sets of counters run when the instant is chosen. Each stream takes the records of its own
 * set on its own side of it.
 */
static struct error *switch_stream(Session *session, const struct record_settings *settings,
				   Counters *next)
{
	g_autoptr(Counters) previous = session->counters;
	g_autoptr(Stream) ending = g_steal_pointer(&session->stream);
	session->counters = next;

	struct clock_anchor origin = host_clock_anchor();
	counters_disable(previous, next);
	wait_for_stragglers();
	TRY(stream_finish(ending, origin.perf_ns));

	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	stream_list_processes(ending, running);
	TRY(start_stream(session, settings, origin, running));
	stream_expect_strangers(session->stream);
	return NULL;
}

struct error *session_reload(Session *session, const struct record_settings *settings,
			     struct error **refusal)
{
	g_autoptr(GPtrArray) plan = NULL;
	g_autoptr(Counters) next = NULL;
	struct listing listing = { session };
	*refusal = kernel_support_probe(&session->support);
	if (!*refusal)
		*refusal = plan_make(&settings->plan, &session->support,
				     target_kind_is_tasks(session->target->kind), &plan);
	if (!*refusal)
		*refusal = prepare_counters(&listing, plan, &next);
	if (*refusal || listing.err)
		return listing.err;
	g_ptr_array_unref(session->plan);
	session->plan = g_steal_pointer(&plan);
	return switch_stream(session, settings, g_steal_pointer(&next));
}

struct error *session_stop(Session *session)
{
	counters_disable(session->counters, NULL);
	return stream_finish(session->stream, host_clock_now());
}
