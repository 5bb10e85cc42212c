#include "agent/record/bursts.h"

#include "agent/host/host_clock.h"
#include "agent/orders/listener.h"
#include "agent/orders/schedule.h"
#include "agent/record/burst_costs.h"
#include "agent/record/reconfigure.h"
#include "shared/log.h"

#define SWITCH_RETRY_NS NS_PER_SECOND
#define FAILURES_BEFORE_CLOSING 2

struct bursts {
	Session *session;
	struct record_settings local; /* holds references to its requests and labels */
	GPtrArray *own_events;        /* those of local, or NULL until an order needs them */
	Listener *listener;
	Schedule *schedule;
	GPtrArray *in_force; /* the merged demands */
	GPtrArray *fallen; /* those before a fall-back, until their orders have been tried again */
	BurstCosts *costs;
	unsigned failed_fall_backs; /* in a row */
	int64_t paused_until;
	bool one_by_one;      /* a switch has failed, so orders start singly until none is due */
	bool may_release;     /* something may be loaded that the plan does not need */
	bool speeds_outdated; /* the budget has changed in_force, which has not been applied yet */
};

static struct record_settings hold_settings(const struct record_settings *settings)
{
	g_array_ref(settings->plan.requests);
	json_incref(settings->stream.labels);
	return *settings;
}

static void release_settings(struct record_settings *settings)
{
	g_array_unref(settings->plan.requests);
	json_decref(settings->stream.labels);
}

static struct error *resolve(Bursts *bursts, Burst *burst)
{
	const struct kernel_support *support = &bursts->session->support;
	if (!bursts->own_events)
		TRY(plan_list_events(&bursts->local.plan, support, &bursts->own_events));
	struct host_setup host = { bursts->own_events, bursts->local.plan.trace_offcpu, support,
				   bursts->local.policy.allowed };
	GPtrArray *demands;
	TRY(demands_resolve(&host, burst->order, &demands));
	if (burst->without_offcpu && !demands_drop_offcpu(demands))
		g_clear_pointer(&burst->without_offcpu, g_free);
	g_clear_pointer(&burst->demands, g_ptr_array_unref);
	burst->demands = demands;
	return NULL;
}

/* Many hosts lack the rights for off-CPU time, so the rest of the order is tried without it. */
static void give_way(Burst *burst, const struct error *why)
{
	if (demands_drop_offcpu(burst->demands)) {
		burst->without_offcpu =
			g_strconcat(OFFCPU_EVENT_NAME " is left out: ", why->message, NULL);
		burst->phase = PHASE_WAITING;
	} else {
		burst_refuse(burst, why);
	}
}

static GPtrArray *merge_chosen(Bursts *bursts)
{
	GPtrArray *merged = demands_new();
	for (unsigned i = 0; i < bursts->schedule->list->len; i++) {
		const Burst *burst = burst_at(bursts->schedule, i);
		if (burst->chosen)
			merge_add_demands(merged, burst->demands, !burst->order->end_ns);
	}
	if (bursts->fallen)
		merge_inherit(merged, bursts->fallen);
	merge_inherit(merged, bursts->in_force);
	burst_costs_allot(bursts->costs, &bursts->local, merged);
	return merged;
}

/* What has been loaded for an order that is about to start stays until then. */
static void release_if_idle(Bursts *bursts)
{
	if (schedule_starts_soon(bursts->schedule))
		return;
	if (bursts->may_release)
		reconfigure_release(bursts->session);
	bursts->may_release = false;
}

/* Tries it together with the others, so that an order that clashes is refused by itself. */
static void prepare(Bursts *bursts, Burst *burst)
{
	g_autoptr(Error) refusal = resolve(bursts, burst);
	if (refusal) {
		burst_refuse(burst, refusal);
		return;
	}
	order_status_wait(burst->status);
	burst->phase = PHASE_PREPARED;
	for (unsigned i = 0; i < bursts->schedule->list->len; i++) {
		Burst *other = burst_at(bursts->schedule, i);
		other->chosen = other->phase == PHASE_PREPARED || other->phase == PHASE_RUNNING;
	}
	g_autoptr(GPtrArray) merged = merge_chosen(bursts);
	struct record_settings settings = bursts->local;
	merge_into_options(merged, bursts->own_events, &settings.plan);
	refusal = reconfigure_prepare(bursts->session, &settings);
	merge_clear_options(&settings.plan);
	bursts->may_release = true;
	if (refusal)
		give_way(burst, refusal);
}

static int64_t boot_time_of(uint64_t perf_ns)
{
	return (int64_t)perf_ns + host_clock_suspended();
}

static uint64_t perf_time_of(int64_t boot_ns)
{
	return boot_ns == NEVER ? UINT64_MAX : (uint64_t)MAX(boot_ns - host_clock_suspended(), 1);
}

/* Any switch begins a stream, also one that is not for an order. */
static void note_stream(Bursts *bursts)
{
	for (unsigned i = 0; i < bursts->schedule->list->len; i++)
		if (burst_at(bursts->schedule, i)->phase == PHASE_RUNNING)
			order_status_add_stream(burst_at(bursts->schedule, i)->status,
						stream_get_id(bursts->session->stream));
}

/* Those that ran and are not chosen have ended, or wait to be tried again. */
static void commit(Bursts *bursts, GPtrArray *merged)
{
	int64_t origin = boot_time_of(stream_origin(bursts->session->stream));
	g_ptr_array_unref(bursts->in_force);
	bursts->in_force = g_ptr_array_ref(merged);
	bursts->speeds_outdated = false;
	bursts->failed_fall_backs = 0;
	burst_costs_restart(bursts->costs, merged);
	for (unsigned i = 0; i < bursts->schedule->list->len; i++) {
		Burst *burst = burst_at(bursts->schedule, i);
		if (burst->chosen) {
			burst->phase = PHASE_RUNNING;
			order_status_run(burst->status, origin,
					 merge_describe(merged, burst->demands,
							burst->without_offcpu,
							bursts->local.policy.cpu_budget));
		} else if (burst->phase == PHASE_RUNNING && burst->end <= host_clock_boot()) {
			burst->phase = PHASE_OVER;
			order_status_end(burst->status, origin, NULL);
		} else if (burst->phase == PHASE_RUNNING) {
			burst->phase = PHASE_WAITING;
		}
	}
	note_stream(bursts);
}

/* Switches to the host's settings and the chosen orders. instant is 0 for a reload. */
static struct error *switch_to(Bursts *bursts, GPtrArray *merged, uint64_t instant,
			       struct error **refusal)
{
	struct record_settings settings = bursts->local;
	merge_into_options(merged, bursts->own_events, &settings.plan);
	struct error *err = reconfigure_switch(bursts->session, &settings, instant, refusal);
	merge_clear_options(&settings.plan);
	if (!err && !*refusal)
		commit(bursts, merged);
	bursts->may_release = true;
	schedule_unprepare(bursts->schedule);
	return err;
}

static struct error *switch_to_chosen(Bursts *bursts, uint64_t instant, struct error **refusal)
{
	g_autoptr(GPtrArray) merged = merge_chosen(bursts);
	return switch_to(bursts, merged, instant, refusal);
}

/* Switches to the host's own plan, from which the orders are tried again one by one. */
static struct error *fall_back(Bursts *bursts, uint64_t instant, struct error **refusal)
{
	for (unsigned i = 0; i < bursts->schedule->list->len; i++)
		burst_at(bursts->schedule, i)->chosen = false;
	g_clear_pointer(refusal, error_free);
	bursts->one_by_one = true;
	/* Or an order whose lower speed could not be applied would start at the same one again. */
	bursts->fallen = bursts->fallen ?: g_ptr_array_ref(bursts->in_force);
	return switch_to_chosen(bursts, instant, refusal);
}

static struct error *close_ordered_counters(Bursts *bursts, const struct error *why)
{
	log_warning(
		"closing the counters of all bursts; the events whose speed they changed are not recorded until this is mended: %s",
		why->message);
	for (unsigned i = 0; i < bursts->schedule->list->len; i++)
		if (burst_at(bursts->schedule, i)->phase == PHASE_RUNNING)
			order_status_interrupt(burst_at(bursts->schedule, i)->status, why->message);
	for (unsigned i = 0; i < bursts->in_force->len; i++) {
		const Demand *demand = bursts->in_force->pdata[i];
		if (demand->kind != DEMAND_OFFCPU)
			TRY(reconfigure_close(bursts->session, demand->name, demand->own));
	}
	return NULL;
}

/* A burst must end even if its successor cannot be opened beside it. Closing it also makes room. */
static struct error *recover(Bursts *bursts)
{
	g_autoptr(Error) refusal = NULL;
	TRY(fall_back(bursts, host_clock_now(), &refusal));
	if (!refusal)
		return NULL;
	if (++bursts->failed_fall_backs == FAILURES_BEFORE_CLOSING)
		return close_ordered_counters(bursts, refusal);
	bursts->paused_until = host_clock_boot() + SWITCH_RETRY_NS;
	return NULL;
}

static struct error *switch_at(Bursts *bursts, int64_t instant)
{
	unsigned starting = bursts->one_by_one ? 1 : UINT_MAX;
	Burst *last = schedule_choose(bursts->schedule, instant, &starting);
	g_autoptr(Error) refusal = NULL;
	TRY(switch_to_chosen(bursts, perf_time_of(instant), &refusal));
	if (!refusal)
		return NULL;
	if (!last)
		return recover(bursts);
	if (starting == 1)
		give_way(last, refusal);
	bursts->one_by_one = true;
	return NULL;
}

static struct error *review_costs(Bursts *bursts)
{
	if (!bursts->speeds_outdated)
		TRY(burst_costs_review(bursts->costs, bursts->in_force, &bursts->speeds_outdated));
	if (!bursts->speeds_outdated)
		return NULL;
	for (unsigned i = 0; i < bursts->schedule->list->len; i++)
		burst_at(bursts->schedule, i)->chosen =
			burst_at(bursts->schedule, i)->phase == PHASE_RUNNING;
	g_autoptr(GPtrArray) merged = g_ptr_array_ref(bursts->in_force);
	g_autoptr(Error) refusal = NULL;
	TRY(switch_to(bursts, merged, host_clock_now(), &refusal));
	return refusal ? recover(bursts) : NULL;
}

static struct error *take_step(Bursts *bursts, Burst *burst, int64_t now)
{
	if (burst->phase == PHASE_RUNNING)
		return switch_at(bursts, MAX(burst->end, now));
	if (burst->end <= now)
		burst_miss(burst);
	else if (burst->phase == PHASE_PREPARED)
		return switch_at(bursts, MAX(burst->start, now));
	else
		prepare(bursts, burst);
	return NULL;
}

/* One step at a time, so that the caller reads records and signals in between. */
static struct error *step_if_due(Bursts *bursts)
{
	int64_t now = host_clock_boot();
	if (bursts->failed_fall_backs)
		return now < bursts->paused_until ? NULL : recover(bursts);
	Burst *burst = schedule_next_due(bursts->schedule);
	if (burst && burst_due_time(burst) <= now)
		return take_step(bursts, burst, now);
	bursts->one_by_one = false;
	g_clear_pointer(&bursts->fallen, g_ptr_array_unref);
	if (bursts->speeds_outdated || host_clock_now() >= burst_costs_next_review(bursts->costs))
		return review_costs(bursts);
	return NULL;
}

struct error *bursts_advance(Bursts *bursts)
{
	burst_costs_see_usual(bursts->costs);
	note_stream(bursts);
	int64_t offset_ns;
	g_autoptr(OrderList) list =
		bursts->listener ? listener_take(bursts->listener, &offset_ns) : NULL;
	if (list)
		schedule_take(bursts->schedule, list, offset_ns);
	TRY(step_if_due(bursts));
	release_if_idle(bursts);
	return NULL;
}

uint64_t bursts_next_advance(const Bursts *bursts)
{
	if (bursts->failed_fall_backs)
		return perf_time_of(bursts->paused_until);
	const Burst *burst = schedule_next_due(bursts->schedule);
	return MIN(perf_time_of(burst ? burst_due_time(burst) : NEVER),
		   burst_costs_next_review(bursts->costs));
}

int bursts_fd(const Bursts *bursts)
{
	return bursts->listener ? listener_fd(bursts->listener) : -1;
}

static void start_listening(Bursts *bursts)
{
	const struct stream_settings *stream = &bursts->local.stream;
	Collectors *collectors = delivery_collectors(bursts->session->delivery);
	OrdersPoll poll = { (char *)stream->delivery.host, bursts->schedule->agent,
			    stream->labels };
	g_clear_pointer(&bursts->listener, listener_free);
	if (collectors && !(bursts->local.policy.allowed & REMOTE_NONE))
		log_as_warning(listener_start(collectors, &poll, &bursts->listener));
}

static void replace_settings(Bursts *bursts, const struct record_settings *settings)
{
	release_settings(&bursts->local);
	bursts->local = hold_settings(settings);
	g_clear_pointer(&bursts->own_events, g_ptr_array_unref);
	for (unsigned i = 0; i < bursts->schedule->list->len; i++) {
		Burst *burst = burst_at(bursts->schedule, i);
		g_autoptr(Error) refusal =
			burst->phase == PHASE_RUNNING ? resolve(bursts, burst) : NULL;
		burst->chosen = burst->phase == PHASE_RUNNING && !refusal;
	}
}

/* An order that the new settings forbid is left out, and refused when it is tried again. */
struct error *bursts_reload(Bursts *bursts, const struct record_settings *settings,
			    struct error **refusal)
{
	struct record_settings old = hold_settings(&bursts->local);
	bool had_orders = bursts->in_force->len > 0;
	replace_settings(bursts, settings);
	uint64_t instant = had_orders ? host_clock_now() : 0;
	struct error *err = switch_to_chosen(bursts, instant, refusal);
	if (!err && *refusal && had_orders)
		err = fall_back(bursts, instant, refusal);
	if (*refusal)
		replace_settings(bursts, &old);
	else if (!json_equal(old.stream.labels, settings->stream.labels) ||
		 (old.policy.allowed ^ settings->policy.allowed) & REMOTE_NONE)
		start_listening(bursts);
	for (unsigned i = 0; !*refusal && i < bursts->schedule->list->len; i++)
		burst_at(bursts->schedule, i)->retry_at = host_clock_boot();
	release_settings(&old);
	TRY(err);
	release_if_idle(bursts);
	return NULL;
}

/* It outlasts a restart, and differs for an agent of this host that records something else. */
static char *name_agent(const Session *session, const struct record_settings *settings)
{
	g_autoptr(GString) text = g_string_new(delivery_spool_path(session->delivery));
	const struct target_options *target = &settings->target;
	g_string_append_printf(text, "\n%d %s", target->kind, target->cgroup ?: "");
	for (unsigned i = 0; i < target->pids->len; i++)
		g_string_append_printf(text, " %d", g_array_index(target->pids, pid_t, i));
	for (char **word = settings->command; word && *word; word++)
		g_string_append_printf(text, "\n%s", *word);
	g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text->str, -1);
	return g_strndup(digest, 16);
}

Bursts *bursts_new(Session *session, const struct record_settings *settings)
{
	g_autofree char *agent = name_agent(session, settings);
	Bursts *bursts = g_new(Bursts, 1);
	*bursts = (Bursts){
		.session = session,
		.local = hold_settings(settings),
		.schedule = schedule_new(session->delivery, settings->stream.delivery.host, agent),
		.in_force = demands_new(),
		.costs = burst_costs_new(session),
	};
	start_listening(bursts);
	return bursts;
}

void bursts_stop(Bursts *bursts)
{
	if (bursts->listener)
		listener_stop(bursts->listener);
	note_stream(bursts);
	schedule_stop(bursts->schedule);
}

void bursts_finish(Bursts *bursts)
{
	if (bursts->schedule->reporter)
		reporter_finish(bursts->schedule->reporter);
}

void bursts_free(Bursts *bursts)
{
	if (!bursts)
		return;
	listener_free(bursts->listener);
	schedule_free(bursts->schedule);
	burst_costs_free(bursts->costs);
	g_clear_pointer(&bursts->fallen, g_ptr_array_unref);
	g_ptr_array_unref(bursts->in_force);
	g_clear_pointer(&bursts->own_events, g_ptr_array_unref);
	release_settings(&bursts->local);
	g_free(bursts);
}
