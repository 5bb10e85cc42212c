#include "agent/record/bursts.h"

#include "agent/host/host_clock.h"
#include "agent/orders/listener.h"
#include "agent/orders/status.h"
#include "agent/record/burst_costs.h"
#include "agent/record/reconfigure.h"
#include "shared/log.h"

/* How long before a switch the BPF programs are loaded, and the counters are opened. */
#define PREPARE_AHEAD_NS (3 * NS_PER_SECOND)
#define OPEN_AHEAD_NS (100 * NS_PER_MS)

/* An order that has ended may be listed once more, by a collector that is behind. */
#define REMEMBER_NS NS_PER_MINUTE

/* The pauses after a standing rule's file was not mapped, and after a switch has failed. */
#define RULE_RETRY_NS NS_PER_MINUTE
#define SWITCH_RETRY_NS NS_PER_SECOND

#define NEVER INT64_MAX

enum phase {
	PHASE_WAITING,
	PHASE_PREPARED,
	PHASE_RUNNING,
	PHASE_REFUSED,
	PHASE_OVER,
};

/* Times are those of host_clock_boot(). */
typedef struct burst {
	OrderStatus *status;
	const Order *order;
	int64_t start, end;
	enum phase phase;
	bool chosen;        /* for the next switch */
	GPtrArray *demands; /* while it is prepared or runs */
	int64_t unlisted_at, retry_at;
} Burst;

struct bursts {
	Session *session;
	struct record_settings local; /* holds references to its requests and labels */
	GPtrArray *own_events;        /* those of local, or NULL until an order needs them */
	char *agent;
	Listener *listener;
	Reporter *reporter;
	GPtrArray *list;     /* Burst, oldest first */
	GPtrArray *in_force; /* the merged demands */
	BurstCosts *costs;
	int64_t paused_until;
	bool one_by_one;      /* a switch has failed, so orders start singly until none is due */
	bool may_release;     /* something may be loaded that the plan does not need */
	bool speeds_outdated; /* the budget has changed in_force, which has not been applied yet */
};

static Burst *burst_at(const Bursts *bursts, unsigned index)
{
	return bursts->list->pdata[index];
}

static void burst_free(void *data)
{
	Burst *burst = data;
	order_status_free(burst->status);
	g_clear_pointer(&burst->demands, g_ptr_array_unref);
	g_free(burst);
}

static void refuse(Burst *burst, const struct error *why)
{
	burst->phase = PHASE_REFUSED;
	bool may_pass = !burst->order->end_ns && why->code == ERROR_NOT_FOUND;
	burst->retry_at = may_pass ? host_clock_boot() + RULE_RETRY_NS : NEVER;
	order_status_refuse(burst->status, why->message);
}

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
	g_clear_pointer(&burst->demands, g_ptr_array_unref);
	if (!bursts->own_events)
		TRY(plan_list_events(&bursts->local.plan, support, &bursts->own_events));
	struct host_setup host = { bursts->own_events, bursts->local.plan.trace_offcpu, support,
				   bursts->local.policy.allowed };
	return demands_resolve(&host, burst->order, &burst->demands);
}

static GPtrArray *merge_chosen(Bursts *bursts)
{
	GPtrArray *merged = demands_new();
	for (unsigned i = 0; i < bursts->list->len; i++) {
		const Burst *burst = burst_at(bursts, i);
		if (burst->chosen)
			merge_add_demands(merged, burst->demands, !burst->order->end_ns);
	}
	merge_inherit(merged, bursts->in_force);
	burst_costs_allot(bursts->costs, &bursts->local, merged);
	return merged;
}

/* A switch may change the settings, or free what was loaded for them. */
static void unprepare(Bursts *bursts)
{
	for (unsigned i = 0; i < bursts->list->len; i++)
		if (burst_at(bursts, i)->phase == PHASE_PREPARED)
			burst_at(bursts, i)->phase = PHASE_WAITING;
}

/* What has been loaded for an order that is about to start stays until then. */
static void release_if_idle(Bursts *bursts)
{
	int64_t soon = host_clock_boot() + PREPARE_AHEAD_NS;
	for (unsigned i = 0; i < bursts->list->len; i++)
		if (burst_at(bursts, i)->phase <= PHASE_PREPARED &&
		    burst_at(bursts, i)->start <= soon)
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
		refuse(burst, refusal);
		return;
	}
	order_status_wait(burst->status);
	burst->phase = PHASE_PREPARED;
	for (unsigned i = 0; i < bursts->list->len; i++) {
		Burst *other = burst_at(bursts, i);
		other->chosen = other->phase == PHASE_PREPARED || other->phase == PHASE_RUNNING;
	}
	g_autoptr(GPtrArray) merged = merge_chosen(bursts);
	struct record_settings settings = bursts->local;
	merge_into_options(merged, bursts->own_events, &settings.plan);
	refusal = reconfigure_prepare(bursts->session, &settings);
	merge_clear_options(&settings.plan);
	bursts->may_release = true;
	if (refusal)
		refuse(burst, refusal);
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
	for (unsigned i = 0; i < bursts->list->len; i++)
		if (burst_at(bursts, i)->phase == PHASE_RUNNING)
			order_status_add_stream(burst_at(bursts, i)->status,
						stream_get_id(bursts->session->stream));
}

/* Those that ran and are not chosen have ended, or wait to be tried again. */
static void commit(Bursts *bursts, GPtrArray *merged)
{
	int64_t origin = boot_time_of(stream_origin(bursts->session->stream));
	g_ptr_array_unref(bursts->in_force);
	bursts->in_force = g_ptr_array_ref(merged);
	bursts->speeds_outdated = false;
	burst_costs_restart(bursts->costs, merged);
	for (unsigned i = 0; i < bursts->list->len; i++) {
		Burst *burst = burst_at(bursts, i);
		if (burst->chosen) {
			burst->phase = PHASE_RUNNING;
			order_status_run(burst->status, origin,
					 merge_describe(merged, burst->demands,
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
	unprepare(bursts);
	return err;
}

static struct error *switch_to_chosen(Bursts *bursts, uint64_t instant, struct error **refusal)
{
	g_autoptr(GPtrArray) merged = merge_chosen(bursts);
	return switch_to(bursts, merged, instant, refusal);
}

/* Those that go on past the instant, and at most so many that start by then. Returns the last of
 * these. */
static Burst *choose(Bursts *bursts, int64_t instant, unsigned *starting)
{
	Burst *last = NULL;
	unsigned most = *starting;
	*starting = 0;
	for (unsigned i = 0; i < bursts->list->len; i++) {
		Burst *burst = burst_at(bursts, i);
		bool starts = burst->phase == PHASE_PREPARED && burst->start <= instant &&
			      *starting < most;
		burst->chosen = starts || (burst->phase == PHASE_RUNNING && burst->end > instant);
		*starting += starts;
		last = starts ? burst : last;
	}
	return last;
}

/* What ran has become impossible. The orders are tried again one by one, from the host's own plan.
 */
static struct error *fall_back(Bursts *bursts, uint64_t instant, struct error **refusal)
{
	for (unsigned i = 0; i < bursts->list->len; i++)
		burst_at(bursts, i)->chosen = false;
	g_clear_pointer(refusal, error_free);
	bursts->one_by_one = true;
	return switch_to_chosen(bursts, instant, refusal);
}

static struct error *recover(Bursts *bursts, struct error **refusal)
{
	TRY(fall_back(bursts, host_clock_now(), refusal));
	if (*refusal)
		bursts->paused_until = host_clock_boot() + SWITCH_RETRY_NS;
	log_as_warning(error_wrap(g_steal_pointer(refusal), "cannot end a burst yet"));
	return NULL;
}

static struct error *switch_at(Bursts *bursts, int64_t instant)
{
	unsigned starting = bursts->one_by_one ? 1 : UINT_MAX;
	Burst *last = choose(bursts, instant, &starting);
	g_autoptr(Error) refusal = NULL;
	TRY(switch_to_chosen(bursts, perf_time_of(instant), &refusal));
	if (!refusal)
		return NULL;
	if (!last)
		return recover(bursts, &refusal);
	if (starting == 1)
		refuse(last, refusal);
	bursts->one_by_one = true;
	return NULL;
}

static struct error *review_costs(Bursts *bursts)
{
	if (!bursts->speeds_outdated)
		TRY(burst_costs_review(bursts->costs, bursts->in_force, &bursts->speeds_outdated));
	if (!bursts->speeds_outdated)
		return NULL;
	for (unsigned i = 0; i < bursts->list->len; i++)
		burst_at(bursts, i)->chosen = burst_at(bursts, i)->phase == PHASE_RUNNING;
	g_autoptr(GPtrArray) merged = g_ptr_array_ref(bursts->in_force);
	g_autoptr(Error) refusal = NULL;
	TRY(switch_to(bursts, merged, host_clock_now(), &refusal));
	return refusal ? recover(bursts, &refusal) : NULL;
}

static Burst *find_burst(const Bursts *bursts, const char *id)
{
	for (unsigned i = 0; i < bursts->list->len; i++)
		if (g_str_equal(burst_at(bursts, i)->order->id, id))
			return burst_at(bursts, i);
	return NULL;
}

static Burst *add_burst(Bursts *bursts, const Order *order, int64_t offset_ns)
{
	Delivery *delivery = bursts->session->delivery;
	if (!bursts->reporter)
		bursts->reporter =
			reporter_new(delivery, bursts->local.stream.delivery.host, bursts->agent);
	Burst *burst = g_new0(Burst, 1);
	burst->status = order_status_new(order, offset_ns, bursts->reporter, delivery);
	burst->order = order_status_order(burst->status);
	burst->start = order->start_ns - offset_ns;
	g_ptr_array_add(bursts->list, burst);
	return burst;
}

/* An order that comes back was left out by a collector that had not heard of it yet. */
static void take_order(Bursts *bursts, const Order *order, int64_t offset_ns)
{
	Burst *burst = find_burst(bursts, order->id);
	bool is_news = !burst || burst->unlisted_at != NEVER;
	burst = burst ?: add_burst(bursts, order, offset_ns);
	if (!is_news)
		return;
	burst->unlisted_at = NEVER;
	burst->end = order->end_ns ? burst->start + (order->end_ns - order->start_ns) : NEVER;
	if (burst->phase == PHASE_OVER && burst->end > host_clock_boot())
		burst->phase = PHASE_WAITING;
}

static bool is_listed(const OrderList *list, const Burst *burst)
{
	for (unsigned i = 0; i < list->orders->len; i++)
		if (g_str_equal(((const Order *)list->orders->pdata[i])->id, burst->order->id))
			return true;
	return false;
}

static void take_orders(Bursts *bursts)
{
	int64_t offset_ns, now = host_clock_boot();
	g_autoptr(OrderList) list =
		bursts->listener ? listener_take(bursts->listener, &offset_ns) : NULL;
	for (unsigned i = 0; list && i < list->orders->len; i++)
		take_order(bursts, list->orders->pdata[i], offset_ns);
	for (unsigned i = bursts->list->len; list && i-- > 0;) {
		Burst *burst = burst_at(bursts, i);
		if (burst->unlisted_at == NEVER && !is_listed(list, burst)) {
			burst->unlisted_at = now;
			burst->end = MIN(burst->end, now);
		}
		if (burst->phase >= PHASE_REFUSED && burst->unlisted_at < now - REMEMBER_NS)
			g_ptr_array_remove_index(bursts->list, i);
	}
}

/* When the burst needs its next step. Only that of one that is prepared or runs is a switch. */
static int64_t due_time(const Burst *burst)
{
	switch (burst->phase) {
	case PHASE_WAITING:
		return MIN(burst->start - PREPARE_AHEAD_NS, burst->end);
	case PHASE_PREPARED:
		return MIN(burst->start - OPEN_AHEAD_NS, burst->end);
	case PHASE_RUNNING:
		return burst->end == NEVER ? NEVER : burst->end - OPEN_AHEAD_NS;
	case PHASE_REFUSED:
		return burst->retry_at < burst->end ? burst->retry_at : NEVER;
	default:
		return NEVER;
	}
}

static Burst *next_due(const Bursts *bursts)
{
	Burst *next = NULL;
	for (unsigned i = 0; i < bursts->list->len; i++)
		if (due_time(burst_at(bursts, i)) < (next ? due_time(next) : NEVER))
			next = burst_at(bursts, i);
	return next;
}

static void miss(Burst *burst)
{
	bool cancelled = burst->unlisted_at <= burst->end;
	burst->phase = PHASE_OVER;
	if (cancelled || order_status_has_run(burst->status))
		order_status_end(burst->status, burst->end, NULL);
	else
		order_status_refuse(burst->status, "it ended before the agent could start it");
}

static struct error *take_step(Bursts *bursts, Burst *burst, int64_t now)
{
	if (burst->phase == PHASE_RUNNING)
		return switch_at(bursts, MAX(burst->end, now));
	if (burst->end <= now)
		miss(burst);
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
	if (now < bursts->paused_until)
		return NULL;
	Burst *burst = next_due(bursts);
	if (burst && due_time(burst) <= now)
		return take_step(bursts, burst, now);
	bursts->one_by_one = false;
	if (bursts->speeds_outdated || host_clock_now() >= burst_costs_next_review(bursts->costs))
		return review_costs(bursts);
	return NULL;
}

struct error *bursts_advance(Bursts *bursts)
{
	burst_costs_see_usual(bursts->costs);
	note_stream(bursts);
	take_orders(bursts);
	TRY(step_if_due(bursts));
	release_if_idle(bursts);
	return NULL;
}

uint64_t bursts_next_advance(const Bursts *bursts)
{
	const Burst *burst = next_due(bursts);
	uint64_t due = MIN(perf_time_of(burst ? due_time(burst) : NEVER),
			   burst_costs_next_review(bursts->costs));
	return due == UINT64_MAX ? due : MAX(due, perf_time_of(bursts->paused_until));
}

int bursts_fd(const Bursts *bursts)
{
	return bursts->listener ? listener_fd(bursts->listener) : -1;
}

static void start_listening(Bursts *bursts)
{
	const struct stream_settings *stream = &bursts->local.stream;
	Collectors *collectors = delivery_collectors(bursts->session->delivery);
	OrdersPoll poll = { (char *)stream->delivery.host, bursts->agent, stream->labels };
	g_clear_pointer(&bursts->listener, listener_free);
	if (collectors && !(bursts->local.policy.allowed & REMOTE_NONE))
		log_as_warning(listener_start(collectors, &poll, &bursts->listener));
}

static void replace_settings(Bursts *bursts, const struct record_settings *settings)
{
	release_settings(&bursts->local);
	bursts->local = hold_settings(settings);
	g_clear_pointer(&bursts->own_events, g_ptr_array_unref);
	for (unsigned i = 0; i < bursts->list->len; i++) {
		Burst *burst = burst_at(bursts, i);
		g_autoptr(Error) refusal =
			burst->phase == PHASE_RUNNING ? resolve(bursts, burst) : NULL;
		burst->chosen = burst->phase == PHASE_RUNNING && !refusal;
	}
}

/* An order that the new settings do not allow is left out, and is refused when it is tried again.
 */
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
	for (unsigned i = 0; !*refusal && i < bursts->list->len; i++)
		burst_at(bursts, i)->retry_at = host_clock_boot();
	release_settings(&old);
	TRY(err);
	release_if_idle(bursts);
	return NULL;
}

/* The same after a restart, and another for an agent of the same host that records something else.
 */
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
	Bursts *bursts = g_new(Bursts, 1);
	*bursts = (Bursts){
		.session = session,
		.local = hold_settings(settings),
		.agent = name_agent(session, settings),
		.list = g_ptr_array_new_with_free_func(burst_free),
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
	for (unsigned i = 0; i < bursts->list->len; i++) {
		Burst *burst = burst_at(bursts, i);
		if (burst->phase < PHASE_REFUSED && order_status_has_run(burst->status))
			order_status_end(burst->status, host_clock_boot(), "the agent stopped");
		else if (burst->phase < PHASE_REFUSED)
			order_status_refuse(burst->status, "the agent stopped before the start");
		burst->phase = PHASE_OVER;
	}
}

void bursts_finish(Bursts *bursts)
{
	if (bursts->reporter)
		reporter_finish(bursts->reporter);
}

void bursts_free(Bursts *bursts)
{
	if (!bursts)
		return;
	listener_free(bursts->listener);
	g_ptr_array_unref(bursts->list);
	reporter_free(bursts->reporter);
	burst_costs_free(bursts->costs);
	g_ptr_array_unref(bursts->in_force);
	g_clear_pointer(&bursts->own_events, g_ptr_array_unref);
	release_settings(&bursts->local);
	g_free(bursts->agent);
	g_free(bursts);
}
