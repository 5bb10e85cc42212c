#include "agent/record/burst_costs.h"

#include "agent/host/host_clock.h"
#include "agent/orders/budget.h"
#include "agent/orders/meter.h"
#include "shared/own_usage.h"
#include "shared/perf/idle.h"

/* The first review comes soon, in case of a flood. The intervals then double. */
#define FIRST_REVIEW_NS (125 * NS_PER_MS)
#define LONGEST_REVIEW_NS NS_PER_SECOND
#define USUAL_INTERVAL_NS (5 * NS_PER_SECOND)

/* Totals since the stream began. */
struct reading {
	uint64_t time;
	double agent_seconds, samples;
	GArray *events; /* struct event_activity, for each demand */
};

struct burst_costs {
	Session *session;
	struct meter meter;
	struct budget budget;
	struct reading last;
	bool ordered; /* last is of an interval with demands */
	uint64_t review_ns, next_review;
};

static double agent_seconds(const Session *session)
{
	return own_cpu_seconds() - delivery_symbols_cpu_seconds(session->delivery);
}

/* A lost sample has cost the kernel as much, and stands for as much. */
static struct event_activity count_samples(const Session *session, const struct event *event)
{
	struct event_counts counts = stream_count(session->stream, event);
	double samples = (double)(counts.samples + counts.lost_events + counts.lost_samples);
	double mean_period = counts.samples ? (double)counts.period / (double)counts.samples : 0;
	return (struct event_activity){ samples, samples * mean_period };
}

static const struct event *find_event(const Session *session, const char *name)
{
	const EventTable *events = session->counters->events;
	for (unsigned i = 0; i < event_table_count(events); i++)
		if (g_str_equal(event_table_at(events, i)->name, name))
			return event_table_at(events, i);
	return NULL;
}

static uint64_t count_probe_hits(const Session *session, const char *name)
{
	for (unsigned i = 0; i < session->plan->len; i++) {
		const GPtrArray *group = session->plan->pdata[i];
		if (g_str_equal(((const EventSpec *)group->pdata[0])->name, name))
			return probes_count_hits(session->probes, group);
	}
	return 0;
}

static struct event_activity count_activity(const Session *session, const Demand *demand)
{
	const Counters *counters = session->counters;
	bool offcpu = demand->kind == DEMAND_OFFCPU;
	const struct event *event = offcpu ? counters->kernel_waits ?: counters->offcpu_switch
					   : find_event(session, demand->name);
	if (!event)
		return (struct event_activity){ 0 };
	struct event_activity activity = count_samples(session, event);
	if (offcpu && counters->kernel_waits)
		activity.hits = (double)kernel_waits_count_switches(session->waits);
	else
		activity.hits =
			offcpu ? activity.samples : (double)count_probe_hits(session, demand->name);
	return activity;
}

static struct reading take_reading(const Session *session, const GPtrArray *demands)
{
	struct reading reading = { host_clock_now(), agent_seconds(session),
				   .events = g_array_new(false, false,
							 sizeof(struct event_activity)) };
	const EventTable *events = session->counters->events;
	for (unsigned i = 0; i < event_table_count(events); i++)
		if (!event_table_at(events, i)->internal)
			reading.samples +=
				count_samples(session, event_table_at(events, i)).samples;
	for (unsigned i = 0; demands && i < demands->len; i++) {
		struct event_activity activity = count_activity(session, demands->pdata[i]);
		g_array_append_val(reading.events, activity);
	}
	return reading;
}

static void keep_reading(BurstCosts *costs, struct reading reading)
{
	g_clear_pointer(&costs->last.events, g_array_unref);
	costs->last = reading;
}

BurstCosts *burst_costs_new(Session *session)
{
	BurstCosts *costs = g_new(BurstCosts, 1);
	*costs = (BurstCosts){ session, .last = take_reading(session, NULL),
			       .next_review = UINT64_MAX };
	return costs;
}

void burst_costs_free(BurstCosts *costs)
{
	g_array_unref(costs->last.events);
	g_free(costs);
}

void burst_costs_see_usual(BurstCosts *costs)
{
	uint64_t ns = host_clock_now() - costs->last.time;
	if (costs->ordered || ns < USUAL_INTERVAL_NS)
		return;
	struct reading now = take_reading(costs->session, NULL);
	costs->meter.usual_cpus =
		(now.agent_seconds - costs->last.agent_seconds) * NS_PER_SECOND / (double)ns;
	keep_reading(costs, now);
}

/* The mean of the present stream, as its clock has it. Without one, all CPUs may be busy. */
static double estimate_busy_cpus(const BurstCosts *costs)
{
	const Session *session = costs->session;
	const EventTable *events = session->counters->events;
	uint64_t ns = stream_time(session->stream) - stream_origin(session->stream);
	for (unsigned i = 0; ns >= FIRST_REVIEW_NS && i < event_table_count(events); i++)
		if (attr_is_clock(&event_table_at(events, i)->attr))
			return MIN(count_samples(session, event_table_at(events, i)).value /
					   (double)ns,
				   costs->meter.cpus);
	return costs->meter.cpus;
}

void burst_costs_allot(BurstCosts *costs, const struct record_settings *settings,
		       GPtrArray *demands)
{
	if (!demands->len)
		return;
	const Target *target = costs->session->target;
	struct meter *meter = &costs->meter;
	meter->cpus = MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
	meter->ticks_on_all_cpus = target->kind == TARGET_HOST || target->filter;
	meter->unwinds = settings->plan.stack_copy;
	if (meter->tick_seconds <= 0)
		meter->tick_seconds = meter_time_tick();
	double cpus = settings->policy.cpu_budget / 100 * meter->cpus;
	if (!costs->ordered)
		costs->budget = budget_make(cpus);
	costs->budget.cpus = cpus;
	meter_predict(meter, demands, estimate_busy_cpus(costs));
	budget_allot(&costs->budget, demands, host_clock_now());
}

void burst_costs_restart(BurstCosts *costs, const GPtrArray *demands)
{
	keep_reading(costs, take_reading(costs->session, demands));
	/* The samples since this time are still to be counted. */
	costs->last.time = stream_time(costs->session->stream);
	costs->ordered = demands->len > 0;
	costs->meter.agent_cpus = -1;
	costs->review_ns = FIRST_REVIEW_NS;
	costs->next_review = costs->ordered ? host_clock_now() + costs->review_ns : UINT64_MAX;
}

uint64_t burst_costs_next_review(const BurstCosts *costs)
{
	return costs->next_review;
}

struct error *burst_costs_review(BurstCosts *costs, GPtrArray *demands, bool *changed)
{
	/* A CPU that was added has begun a stream, whose totals start anew. */
	if (stream_origin(costs->session->stream) > costs->last.time) {
		burst_costs_restart(costs, demands);
		return NULL;
	}
	TRY(session_advance(costs->session));
	struct reading now = take_reading(costs->session, demands);
	/* After a flood, reading the rings has taken long, and more samples wait in them. */
	now.time = MAX(stream_time(costs->session->stream), costs->last.time + 1);
	struct event_activity *gains = (struct event_activity *)costs->last.events->data;
	for (unsigned i = 0; i < demands->len; i++) {
		struct event_activity total = g_array_index(now.events, struct event_activity, i);
		gains[i] = (struct event_activity){ total.samples - gains[i].samples,
						    MAX(total.value - gains[i].value, 0),
						    total.hits - gains[i].hits };
	}
	struct interval interval = { (double)(now.time - costs->last.time) / NS_PER_SECOND,
				     now.agent_seconds - costs->last.agent_seconds,
				     now.samples - costs->last.samples, gains };
	meter_measure(&costs->meter, demands, &interval);
	*changed = budget_review(&costs->budget, demands, interval.seconds, host_clock_now());
	keep_reading(costs, now);
	costs->review_ns = MIN(2 * costs->review_ns, LONGEST_REVIEW_NS);
	costs->next_review = host_clock_now() + costs->review_ns;
	return NULL;
}
