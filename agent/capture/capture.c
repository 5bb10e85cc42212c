#include "agent/capture/capture.h"

#include <inttypes.h>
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

static struct error *start_stream(Capture *capture, const struct record_settings *settings,
				  struct clock_anchor origin, const GArray *running)
{
	struct stream_options options = {
		.settings = &settings->stream,
		.counters = capture->counters,
		.loss = capture->loss,
		.cgroups = capture->cgroups,
		.delivery = capture->delivery,
		.modules = capture->modules,
		.jit = capture->jit,
		.time_conv = capture->time_conv,
		.origin = origin,
	};
	TRY(drain_learn_events(capture->buffers->drain, capture->counters->events));
	TRY(stream_new(&options, &capture->stream));
	return stream_describe(capture->stream, running);
}

static struct error *start_counting(Capture *capture, const struct record_settings *settings,
				    pid_t command_pid)
{
	Target *target = capture->target;
	struct clock_anchor origin = host_clock_anchor();
	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	TRY(counters_new(capture->plan, target, capture->buffers, NULL, &capture->counters));
	if (target->kind == TARGET_COMMAND) {
		TRY(counters_attach_at_exec(capture->counters, command_pid));
	} else if (target->kind == TARGET_PIDS) {
		TRY(counters_attach_processes(capture->counters, list_target, target));
	} else {
		capture->hotplug = hotplug_new(capture->buffers->rings);
		TRY(counters_attach_cpus(capture->counters));
	}
	/* Only now: what changes from here on is in the records. */
	if (target->kind != TARGET_COMMAND)
		target_list_processes(target, running);
	return start_stream(capture, settings, origin, running);
}

struct error *capture_open(const struct record_settings *settings, pid_t command_pid,
			   Capture **capture)
{
	raise_to_hard_limit(RLIMIT_NOFILE);
	raise_to_hard_limit(RLIMIT_MEMLOCK);

	g_autoptr(Capture) made = g_new0(Capture, 1);
	TRY(kernel_support_probe(&made->support));
	TRY(plan_make(&settings->plan, &made->support, target_kind_is_tasks(settings->target.kind),
		      &made->plan));
	made->cgroups = cgroups_new();
	TRY(target_open(&settings->target, command_pid, made->cgroups, &made->support,
			&made->target));
	TRY(delivery_open(&settings->stream.delivery, &made->delivery));
	made->modules = modules_new(made->delivery, false);
	made->jit = jit_new(made->delivery, modules_disguises(made->modules), NULL);
	made->time_conv = kernel_time_conv();
	TRY(buffers_open(settings->ring_pages, made->plan, &made->buffers));
	TRY(buffers_check_plan(made->buffers, made->plan));
	made->loss = ring_loss_new(made->buffers->rings->len, made->support.lost_counters);
	TRY(start_counting(made, settings, command_pid));
	*capture = g_steal_pointer(&made);
	return NULL;
}

void capture_free(Capture *capture)
{
	if (!capture)
		return;
	stream_free(capture->stream);
	counters_free(capture->counters);
	jit_free(capture->jit);
	modules_free(capture->modules);
	delivery_free(capture->delivery);
	ring_loss_free(capture->loss);
	hotplug_free(capture->hotplug);
	buffers_free(capture->buffers);
	g_clear_pointer(&capture->plan, g_ptr_array_unref);
	target_free(capture->target);
	cgroups_free(capture->cgroups);
	g_free(capture);
}

struct error *capture_advance(Capture *capture)
{
	return stream_advance(capture->stream, host_clock_now() - HOLD_BACK_NS);
}

struct error *capture_follow_changes(Capture *capture, bool check_cpus)
{
	bool new_cgroup = target_follow_cgroup(capture->target);
	for (unsigned i = 0; capture->hotplug && i < capture->buffers->rings->len; i++) {
		if ((check_cpus && hotplug_cpu_returned(capture->hotplug, i)) || new_cgroup) {
			TRY(stream_settle_loss(capture->stream));
			TRY(counters_reopen_cpu(capture->counters, i));
			TRY(drain_learn_events(capture->buffers->drain, capture->counters->events));
		}
	}
	return NULL;
}

static void wait_for_stragglers(void)
{
	g_usleep(HOLD_BACK_NS / 1000);
}

struct listing {
	Capture *capture;
	struct error *err;
};

/* Only the records tell of the target's descendants, so they have to be up to date. */
static void list_recorded(void *context, GArray *pids)
{
	struct listing *listing = context;
	wait_for_stragglers();
	if (!listing->err)
		listing->err = capture_advance(listing->capture);
	stream_list_processes(listing->capture->stream, pids);
}

static struct error *prepare_counters(struct listing *listing, GPtrArray *plan, Counters **counters)
{
	Capture *capture = listing->capture;
	stream_expect_strangers(capture->stream);
	TRY(counters_new(plan, capture->target, capture->buffers, capture->counters, counters));
	if (target_kind_is_tasks(capture->target->kind))
		return counters_attach_processes(*counters, list_recorded, listing);
	return counters_attach_cpus(*counters);
}

/*
 * Both sets of counters run when the instant is chosen. Each stream takes the records of its own
 * set on its own side of it.
 */
static struct error *switch_stream(Capture *capture, const struct record_settings *settings,
				   Counters *next)
{
	g_autoptr(Counters) previous = capture->counters;
	g_autoptr(Stream) ending = g_steal_pointer(&capture->stream);
	capture->counters = next;

	struct clock_anchor origin = host_clock_anchor();
	counters_disable(previous, next);
	wait_for_stragglers();
	TRY(stream_finish(ending, origin.perf_ns));

	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	stream_list_processes(ending, running);
	TRY(start_stream(capture, settings, origin, running));
	stream_expect_strangers(capture->stream);
	return NULL;
}

struct error *capture_reload(Capture *capture, const struct record_settings *settings,
			     struct error **refusal)
{
	g_autoptr(GPtrArray) plan = NULL;
	g_autoptr(Counters) next = NULL;
	struct listing listing = { capture };
	*refusal = kernel_support_probe(&capture->support);
	if (!*refusal)
		*refusal = plan_make(&settings->plan, &capture->support,
				     target_kind_is_tasks(capture->target->kind), &plan);
	if (!*refusal)
		*refusal = buffers_check_plan(capture->buffers, plan);
	if (!*refusal)
		*refusal = prepare_counters(&listing, plan, &next);
	if (*refusal || listing.err)
		return listing.err;
	if (!settings->ring_pages)
		buffers_tell_of_reload(capture->buffers, capture->plan, plan);
	g_ptr_array_unref(capture->plan);
	capture->plan = g_steal_pointer(&plan);
	return switch_stream(capture, settings, g_steal_pointer(&next));
}

/* Loss that no counter shows and no record has followed would otherwise go uncounted. */
static struct error *draw_out_hidden_loss(Capture *capture)
{
	const Buffers *buffers = capture->buffers;
	TRY(capture_advance(capture));
	stream_expect_strangers(capture->stream);
	for (unsigned i = 0; i < buffers->rings->len; i++)
		if (drain_count_fills(buffers->drain, i))
			ring_provoke_lost(&g_array_index(buffers->rings, struct ring, i));
	return NULL;
}

struct error *capture_stop(Capture *capture)
{
	counters_disable(capture->counters, NULL);
	if (counters_hide_loss(capture->counters))
		TRY(draw_out_hidden_loss(capture));
	TRY(stream_finish(capture->stream, host_clock_now()));
	if (ring_loss_missed_ticks(capture->loss))
		log_info("the kernel's timer missed %" PRIu64 " ticks, which gave no sample",
			 ring_loss_missed_ticks(capture->loss));
	return NULL;
}
