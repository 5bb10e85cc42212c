#include "agent/record/reconfigure.h"

#include "agent/capture/live_record.h"
#include "agent/host/host_clock.h"
#include "agent/orders/demands.h"
#include "agent/record/reload_attach.h"
#include "shared/log.h"

/* While it waits for a switch, the agent reads records this often. */
#define WAIT_STEP_NS (20 * NS_PER_MS)

/*
 * While both sets of counters run, an event at period 1 gives two samples for each hit, and the
 * kernel serves the newer counter first. So the new counter's sample can lie before the switch and
 * the old one's after it, where neither stream would take its own. This finds such split hits.
 */
struct split_hits {
	const Counters *previous, *next;
	/* By hit_key(): the new counter's sample, while the old one's has not followed. */
	GHashTable *unpaired;
};

static bool takes_every_hit(const struct event *event)
{
	return event && !event->internal && !event->attr.freq && event->attr.sample_period == 1;
}

/* The first event of previous that samples the same hits, or NULL. */
static const struct event *find_same_event(const Counters *previous, const struct event *event)
{
	for (unsigned i = 0; i < event_table_count(previous->events); i++) {
		const struct event *other = event_table_at(previous->events, i);
		if (takes_every_hit(other) && other->attr.type == event->attr.type &&
		    other->attr.config == event->attr.config &&
		    other->attr.exclude_kernel == event->attr.exclude_kernel &&
		    other->attr.exclude_user == event->attr.exclude_user)
			return other;
	}
	return NULL;
}

static void *hit_key(const struct event *same, uint32_t cpu)
{
	return GSIZE_TO_POINTER((size_t)cpu * EVENTS_MAX + same->index);
}

static void pair_samples(void *context, const struct record *record, bool taken)
{
	struct split_hits *hits = context;
	struct sample_id sample_id = live_record_sample_id(record);
	const struct event *old = counters_find_event(hits->previous, &sample_id.id);
	const struct event *event = old ?: counters_find_event(hits->next, &sample_id.id);
	const struct event *same = record->type == PERF_RECORD_SAMPLE && takes_every_hit(event)
					   ? find_same_event(hits->previous, event)
					   : NULL;
	if (same && taken)
		g_hash_table_remove(hits->unpaired, hit_key(same, sample_id.cpu));
	else if (same && !old)
		g_hash_table_insert(hits->unpaired, hit_key(same, sample_id.cpu),
				    g_bytes_new(record->bytes.data, record->bytes.size));
}

/* As stream_finish(), but leaves the samples of split hits in the merge for the next stream. */
static struct error *finish_old_stream(Stream *stream, const Counters *previous,
				       const Counters *next, uint64_t end)
{
	g_autoptr(GHashTable) unpaired =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
	struct split_hits hits = { previous, next, unpaired };
	stream_watch(stream, pair_samples, &hits);
	struct error *err = stream_finish(stream, end);
	stream_watch(stream, NULL, NULL);

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, unpaired);
	for (GBytes *sample; g_hash_table_iter_next(&iterator, NULL, (void **)&sample);) {
		struct span bytes = { g_bytes_get_data(sample, NULL), g_bytes_get_size(sample) };
		merge_add(next->buffers->merge, &(struct drain_batch){ bytes });
	}
	merge_hold(next->buffers->merge);
	return err;
}

/*
 * Ends the stream and starts the next at one instant, at which both sets of counters run. Each
 * stream takes the records of its own set on its own side of that instant. Takes next.
 */
static struct error *switch_stream(Session *session, const struct stream_settings *settings,
				   Counters *next)
{
	g_autoptr(Counters) previous = session->counters;
	g_autoptr(Stream) ending = g_steal_pointer(&session->stream);
	session->counters = next;

	TRY(session_connect_waits(session, next));
	/* Or what they write to their disabled counters would count as lost. */
	if (previous->kernel_waits && !next->kernel_waits)
		kernel_waits_stop(session->waits);
	TRY(stream_see_last_waits(ending));
	counters_reset_reads(next);
	struct clock_anchor origin = host_clock_anchor();
	if (next->kernel_waits)
		TRY(kernel_waits_start(session->waits, origin.perf_ns));
	counters_disable(previous, next);
	g_usleep(HOLD_BACK_NS / 1000); /* until the last records have reached the rings */
	if (next->offcpu_switch || next->kernel_waits)
		stream_expect_heir(ending);
	TRY(finish_old_stream(ending, previous, next, origin.perf_ns));
	if (next->buffers != previous->buffers)
		buffers_skip(session->buffers, origin.perf_ns);

	g_autoptr(GArray) running = g_array_new(false, false, sizeof(pid_t));
	stream_list_processes(ending, running);
	TRY(session_start_stream(session, settings, origin, running));
	TRY(stream_inherit(session->stream, ending));
	stream_expect_other_counters(session->stream);
	return stream_find_sleepers(session->stream);
}

static struct error *open_on_all_cpus(const Session *session, Buffers **buffers, Hotplug **hotplug,
				      Counters **counters)
{
	if (target_kind_is_tasks(session->target->kind))
		return error_new(ERROR_FAILED, "a command or -p keeps the CPUs of its start");
	TRY(buffers_open(session->ring_pages, session->plan, buffers));
	TRY(buffers_fit_plan(*buffers, false, session->plan));
	*hotplug = hotplug_new((*buffers)->rings);
	TRY(stacks_connect(session->stacks, session->plan, *buffers));
	TRY(counters_new(session->plan, session->target, *buffers, NULL, counters));
	return counters_start(*counters);
}

/* The set of rings cannot grow, so a new stream takes over with new rings. */
static struct error *cover_added_cpus(Session *session)
{
	g_autoptr(Buffers) buffers = NULL;
	g_autoptr(Counters) next = NULL;
	Hotplug *hotplug = NULL;
	struct error *refusal = open_on_all_cpus(session, &buffers, &hotplug, &next);
	if (refusal) {
		hotplug_free(hotplug);
		WalkOutputs *outputs = session->buffers->walk_outputs;
		for (unsigned i = 0; outputs && i < session->buffers->rings->len; i++)
			log_as_warning(walk_outputs_reopen(outputs, i));
		log_as_warning(error_wrap(refusal, "a CPU was added, and is not recorded"));
		return NULL;
	}
	hotplug_free(session->hotplug);
	session->hotplug = hotplug;
	g_autoptr(Buffers) old_buffers = session->buffers;
	RingLoss *old_loss = session->loss;
	session->buffers = g_steal_pointer(&buffers);
	session->loss = ring_loss_new(session->buffers->rings->len, session->support.lost_counters);

	struct error *err =
		switch_stream(session, &session->stream_settings, g_steal_pointer(&next));
	ring_loss_free(old_loss);
	return err;
}

struct error *reconfigure_follow_host(Session *session, bool check_cpus)
{
	bool new_cgroup = target_follow_cgroup(session->target);
	if (new_cgroup && session->stacks->kernel)
		kernel_walk_follow_cgroup(session->stacks->kernel);
	if (check_cpus && session->hotplug && hotplug_cpus_added(session->hotplug))
		TRY(cover_added_cpus(session));
	for (unsigned i = 0; session->hotplug && i < session->buffers->rings->len; i++) {
		if ((check_cpus && hotplug_cpu_returned(session->hotplug, i)) || new_cgroup) {
			TRY(stream_flush_loss(session->stream));
			TRY(counters_reopen_cpu(session->counters, i));
			TRY(session_connect_waits(session, session->counters));
			log_as_warning(probes_connect(session->probes, session->counters));
			TRY(drain_learn_events(session->buffers->drain, session->counters->events));
		}
	}
	return NULL;
}

static struct error *make_new_plan(Session *session, const struct record_settings *settings,
				   GPtrArray **plan)
{
	probe_follower_allow_unsafe(session->probe_follower, settings->unsafe_return_probes);
	TRY(kernel_support_probe(&session->support));
	TRY(session_make_plan(session, &settings->plan, plan));
	TRY(session_prepare_stacks(session, &settings->plan, *plan));
	TRY(buffers_fit_plan(session->buffers, settings->plan.automatic_stacks, *plan));
	return stacks_connect(session->stacks, *plan, session->buffers);
}

static bool changes_nothing(const Session *session, const struct stream_settings *settings,
			    const GPtrArray *plan)
{
	const struct stream_settings *present = &session->stream_settings;
	bool same = plan->len == session->plan->len &&
		    json_equal(settings->labels, present->labels) &&
		    settings->chunk_bytes == present->chunk_bytes &&
		    settings->chunk_ns == present->chunk_ns;
	for (unsigned i = 0; same && i < plan->len; i++)
		same = event_specs_equal(plan->pdata[i], session->plan->pdata[i]);
	return same;
}

static struct error *prepare_counters(Session *session, GPtrArray *plan, Counters **counters,
				      struct error **refusal)
{
	stream_expect_other_counters(session->stream);
	*refusal = probes_start(session->probes, plan, &session->support, session->stacks->kernel);
	if (!*refusal)
		*refusal = counters_new(plan, session->target, session->buffers, session->counters,
					counters);
	if (!*refusal)
		TRY(reload_attach_threads(*counters, session->stream, refusal));
	if (!*refusal)
		*refusal = counters_start(*counters);
	return NULL;
}

static struct error *wait_until(Session *session, uint64_t instant)
{
	/* The last steps read nothing, since a cut waits for the disk. */
	for (uint64_t now; (now = host_clock_now()) < instant;) {
		g_usleep(MIN(instant - now, WAIT_STEP_NS) / 1000 + 1);
		if (instant - now > 3 * WAIT_STEP_NS)
			TRY(stream_advance(session->stream, host_clock_now() - HOLD_BACK_NS));
	}
	return NULL;
}

struct error *reconfigure_switch(Session *session, const struct record_settings *settings,
				 uint64_t instant, struct error **refusal)
{
	g_autoptr(GPtrArray) plan = NULL;
	g_autoptr(Counters) next = NULL;
	*refusal = make_new_plan(session, settings, &plan);
	if (*refusal || (!instant && changes_nothing(session, &settings->stream, plan)))
		return NULL;
	TRY(prepare_counters(session, plan, &next, refusal));
	if (*refusal)
		return NULL;
	if (!instant && !settings->ring_pages)
		buffers_warn_if_small(session->buffers, session->plan, plan);
	TRY(wait_until(session, instant));
	g_ptr_array_unref(session->plan);
	session->plan = g_steal_pointer(&plan);
	bool ends_waits = session->counters->kernel_waits && !next->kernel_waits;
	TRY(switch_stream(session, &settings->stream, g_steal_pointer(&next)));
	probes_keep_only(session->probes, session->plan);
	/* Their sums would go on growing, and count in a later stream. */
	if (ends_waits)
		g_clear_pointer(&session->waits, kernel_waits_free);
	return NULL;
}

void reconfigure_release(Session *session)
{
	const Counters *counters = session->counters;
	probes_keep_only(session->probes, session->plan);
	stacks_keep_only(session->stacks, session->plan,
			 counters->kernel_waits || counters->offcpu_switch);
	if (!counters->kernel_waits)
		g_clear_pointer(&session->waits, kernel_waits_free);
}

struct error *reconfigure_close(Session *session, const char *name, struct speed kept)
{
	TRY(stream_flush_loss(session->stream));
	g_autoptr(GPtrArray) left = g_ptr_array_new();
	for (unsigned i = 0; i < session->counters->groups->len; i++) {
		CounterGroup *group = session->counters->groups->pdata[i];
		const struct event_spec *leader = counter_group_leader(group);
		if (leader->role == ROLE_SAMPLED && g_str_equal(leader->name, name) &&
		    !speeds_equal(leader->speed, kept))
			counter_group_close(group);
		if (!group->closed)
			g_ptr_array_add(left, group->specs);
	}
	probes_keep_only(session->probes, left);
	return NULL;
}

struct error *reconfigure_prepare(Session *session, const struct record_settings *settings)
{
	g_autoptr(GPtrArray) plan = NULL;
	TRY(make_new_plan(session, settings, &plan));
	return probes_start(session->probes, plan, &session->support, session->stacks->kernel);
}
