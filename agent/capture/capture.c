#include "agent/capture/capture.h"

#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "agent/capture/adoption.h"
#include "agent/capture/handover.h"
#include "agent/capture/seam.h"
#include "agent/delivery/host_clock.h"
#include "shared/log.h"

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

/* Without the filter, tasks have counters of their own, and what those miss is measured. */
static void try_filter(Capture *capture)
{
	if (!target_kind_is_tasks(capture->target->kind))
		return;
	error_free(target_start_filter(capture->target, &capture->support));
	if (capture->target->filter)
		plan_move_clocks_to_cpus(capture->plan);
	else if (capture->target->kind == TARGET_COMMAND)
		prctl(PR_SET_CHILD_SUBREAPER, 1); /* so that orphans stay in the process tree */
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
	json_decref(capture->stream_settings.labels);
	capture->stream_settings = (struct stream_settings){
		.delivery = settings->stream.delivery,
		.labels = json_deep_copy(settings->stream.labels),
		.chunk_bytes = settings->stream.chunk_bytes,
		.chunk_ns = settings->stream.chunk_ns,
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
	if (target->filter || !target_kind_is_tasks(target->kind))
		capture->hotplug = hotplug_new(capture->buffers->rings);
	if (target->kind == TARGET_COMMAND)
		TRY(counters_attach_at_exec(capture->counters, command_pid));
	else if (target->kind == TARGET_PIDS)
		TRY(counters_attach_processes(capture->counters));
	else
		TRY(counters_attach_cpus(capture->counters));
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
	made->ring_pages = settings->ring_pages;
	TRY(buffers_open(settings->ring_pages, made->plan, &made->buffers));
	TRY(buffers_check_plan(made->buffers, made->plan));
	made->loss = ring_loss_new(made->buffers->rings->len, made->support.lost_counters);
	try_filter(made);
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
	json_decref(capture->stream_settings.labels);
	g_free(capture);
}

struct error *capture_adopt(Capture *capture)
{
	return adoption_take_detached(capture->counters, capture->stream);
}

struct error *capture_advance(Capture *capture)
{
	uint64_t limit = host_clock_now() - HOLD_BACK_NS;
	TRY(capture_adopt(capture));
	TRY(stream_advance(capture->stream, limit));
	/* Closing takes a reading of all counters, so some may wait. */
	if (counters_count_ended(capture->counters, limit) < ENDED_COUNTERS_MAX)
		return NULL;
	TRY(stream_settle_loss(capture->stream));
	return counters_close_ended(capture->counters, limit);
}

static void wait_for_stragglers(void)
{
	g_usleep(HOLD_BACK_NS / 1000);
}

static struct error *prepare_counters(Capture *capture, GPtrArray *plan, Counters **counters,
				      struct error **refusal)
{
	stream_expect_strangers(capture->stream);
	*refusal =
		counters_new(plan, capture->target, capture->buffers, capture->counters, counters);
	if (!*refusal)
		TRY(handover_attach(*counters, capture->stream, refusal));
	if (!*refusal)
		*refusal = counters_attach_cpus(*counters);
	return NULL;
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

	counters_reset_reads(next);
	struct clock_anchor origin = host_clock_anchor();
	counters_disable(previous, next);
	wait_for_stragglers();
	TRY(seam_finish_stream(ending, previous, next, origin.perf_ns));
	if (next->buffers != previous->buffers)
		buffers_skip(capture->buffers, origin.perf_ns);

	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	stream_list_processes(ending, running);
	TRY(start_stream(capture, settings, origin, running));
	stream_expect_strangers(capture->stream);
	return NULL;
}

static struct error *open_on_all_cpus(const Capture *capture, Buffers **buffers, Hotplug **hotplug,
				      Counters **counters)
{
	if (target_kind_is_tasks(capture->target->kind))
		return error_new(ERROR_FAILED, "a command or -p keeps the CPUs of its start");
	TRY(buffers_open(capture->ring_pages, capture->plan, buffers));
	TRY(buffers_check_plan(*buffers, capture->plan));
	*hotplug = hotplug_new((*buffers)->rings);
	TRY(counters_new(capture->plan, capture->target, *buffers, NULL, counters));
	return counters_attach_cpus(*counters);
}

/* Rings are a fixed set, so a new stream takes over with its own, as at a reload. */
static struct error *cover_added_cpus(Capture *capture)
{
	g_autoptr(Buffers) buffers = NULL;
	g_autoptr(Counters) next = NULL;
	Hotplug *hotplug = NULL;
	struct error *refusal = open_on_all_cpus(capture, &buffers, &hotplug, &next);
	if (refusal) {
		hotplug_free(hotplug);
		log_as_warning(error_wrap(refusal, "a CPU was added, and is not recorded"));
		return NULL;
	}
	hotplug_free(capture->hotplug);
	capture->hotplug = hotplug;
	g_autoptr(Buffers) old_buffers = capture->buffers;
	RingLoss *old_loss = capture->loss;
	capture->buffers = g_steal_pointer(&buffers);
	capture->loss = ring_loss_new(capture->buffers->rings->len, capture->support.lost_counters);

	g_autoptr(json_t) labels = json_incref(capture->stream_settings.labels);
	struct record_settings settings = { .stream = capture->stream_settings };
	struct error *err = switch_stream(capture, &settings, g_steal_pointer(&next));
	ring_loss_free(old_loss);
	return err;
}

struct error *capture_follow_changes(Capture *capture, bool check_cpus)
{
	bool new_cgroup = target_follow_cgroup(capture->target);
	if (check_cpus && capture->hotplug && hotplug_cpus_added(capture->hotplug))
		TRY(cover_added_cpus(capture));
	for (unsigned i = 0; capture->hotplug && i < capture->buffers->rings->len; i++) {
		if ((check_cpus && hotplug_cpu_returned(capture->hotplug, i)) || new_cgroup) {
			TRY(stream_settle_loss(capture->stream));
			TRY(counters_reopen_cpu(capture->counters, i));
			TRY(drain_learn_events(capture->buffers->drain, capture->counters->events));
		}
	}
	return NULL;
}

static struct error *plan_anew(Capture *capture, const struct record_settings *settings,
			       GPtrArray **plan)
{
	TRY(kernel_support_probe(&capture->support));
	TRY(plan_make(&settings->plan, &capture->support,
		      target_kind_is_tasks(capture->target->kind), plan));
	if (capture->target->filter)
		plan_move_clocks_to_cpus(*plan);
	return buffers_check_plan(capture->buffers, *plan);
}

static bool changes_nothing(const Capture *capture, const struct stream_settings *settings,
			    const GPtrArray *plan)
{
	const struct stream_settings *present = &capture->stream_settings;
	bool same = plan->len == capture->plan->len &&
		    json_equal(settings->labels, present->labels) &&
		    settings->chunk_bytes == present->chunk_bytes &&
		    settings->chunk_ns == present->chunk_ns;
	for (unsigned i = 0; same && i < plan->len; i++)
		same = event_specs_equal(plan->pdata[i], capture->plan->pdata[i]);
	return same;
}

struct error *capture_reload(Capture *capture, const struct record_settings *settings,
			     struct error **refusal)
{
	g_autoptr(GPtrArray) plan = NULL;
	g_autoptr(Counters) next = NULL;
	*refusal = plan_anew(capture, settings, &plan);
	if (*refusal || changes_nothing(capture, &settings->stream, plan))
		return NULL;
	TRY(prepare_counters(capture, plan, &next, refusal));
	if (*refusal)
		return NULL;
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
	TRY(capture_adopt(capture));
	stream_expect_stop(capture->stream);
	counters_disable(capture->counters, NULL);
	if (!capture->support.lost_counters || counters_hide_loss(capture->counters))
		TRY(draw_out_hidden_loss(capture));
	TRY(stream_finish(capture->stream, host_clock_now()));
	if (ring_loss_missed_ticks(capture->loss))
		log_info("the kernel's timer missed %" PRIu64 " ticks, which gave no sample",
			 ring_loss_missed_ticks(capture->loss));
	return NULL;
}
