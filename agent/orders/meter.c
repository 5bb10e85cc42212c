#include "agent/orders/meter.h"

#include <sys/ioctl.h>

#include "agent/host/host_clock.h"
#include "agent/orders/budget.h"
#include "shared/files.h"

/* Prices in seconds. docs/internals/bursts.md says how they were measured. */
#define TICK_FALLBACK 8e-6
#define RECORD 1e-6
#define UNWOUND_STACK 7e-6
#define AGENT_PER_SAMPLE 3e-6 /* until it is measured */
#define SWITCH 1.5e-6
#define TRACEPOINT_HIT 0.7e-6
#define PROBE_HIT 1.5e-6
#define RETURN_PROBE_HIT 3.5e-6

enum {
	TIMED_PERIOD_NS = 100000,
	TIMED_TICKS = 32,
	TICK_MIN_NS = 500, /* reading the clock takes less, even by a system call */
};

static int compare_gaps(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
	return (left > right) - (left < right);
}

/* An interrupt shows as a gap between two readings of the clock. The median leaves out others. */
double meter_time_tick(void)
{
	struct perf_event_attr attr = dummy_attr();
	attr.config = PERF_COUNT_SW_CPU_CLOCK;
	attr.sample_period = TIMED_PERIOD_NS;
	g_auto(Fd) fd = sys_perf_event_open(&attr, 0, -1, -1, 0);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) != 0)
		return TICK_FALLBACK;
	uint64_t gaps[TIMED_TICKS], last = host_clock_now();
	unsigned count = 0;
	for (uint64_t ran = 0; count < TIMED_TICKS && ran < 2UL * TIMED_TICKS * TIMED_PERIOD_NS;) {
		uint64_t now = host_clock_now(), gap = now - last;
		if (gap >= TICK_MIN_NS && gap < TIMED_PERIOD_NS)
			gaps[count++] = gap;
		ran += MIN(gap, TIMED_PERIOD_NS);
		last = now;
	}
	if (count < TIMED_TICKS)
		return TICK_FALLBACK;
	qsort(gaps, count, sizeof(*gaps), compare_gaps);
	uint64_t median = gaps[count / 2];
	return (double)median / NS_PER_SECOND;
}

static double sample_price(const struct meter *meter, const Demand *demand, double agent_seconds)
{
	double price = RECORD + (meter->unwinds ? UNWOUND_STACK : 0) + agent_seconds;
	if (demand->kind == DEMAND_HARDWARE)
		price += meter->tick_seconds;
	return price * (1 + (demand->members ? g_strv_length(demand->members) : 0));
}

/* Every tick costs an interrupt, and those that meet the target cost a sample too. */
static struct usage usage_of_clock(const struct meter *meter, double price, double busy_cpus)
{
	double ticking = meter->ticks_on_all_cpus ? meter->cpus : busy_cpus;
	return (struct usage){
		.per_hz = ticking,
		.value_rate = ticking * NS_PER_SECOND,
		.weight = 1,
		.sample_seconds = meter->tick_seconds +
				  price * (ticking > busy_cpus ? busy_cpus / ticking : 1),
	};
}

void meter_predict(const struct meter *meter, GPtrArray *demands, double busy_cpus)
{
	for (unsigned i = 0; i < demands->len; i++) {
		Demand *demand = demands->pdata[i];
		double price = sample_price(meter, demand, AGENT_PER_SAMPLE);
		if (demand->usage.measured)
			continue;
		if (demand->kind == DEMAND_CLOCK)
			demand->usage = usage_of_clock(meter, price, busy_cpus);
		else /* only the hardware's events are sure to come as often as a frequency asks */
			demand->usage = (struct usage){ .per_hz = demand->kind == DEMAND_HARDWARE
									  ? busy_cpus
									  : 0,
							.weight = 1,
							.sample_seconds = price };
	}
}

static double hit_price(enum demand_kind kind)
{
	switch (kind) {
	case DEMAND_SOFTWARE:
	case DEMAND_TRACEPOINT:
		return TRACEPOINT_HIT;
	case DEMAND_PROBE:
		return PROBE_HIT;
	case DEMAND_RETURN_PROBE:
		return RETURN_PROBE_HIT;
	default:
		return 0;
	}
}

/* rates are per second, as in the two functions below. */
static struct usage usage_of_hits(const struct meter *meter, const Demand *demand, double price,
				  struct event_activity rates)
{
	struct speed speed = demand->granted;
	struct usage usage = {
		.per_hz = speed.by_frequency ? rates.samples / (double)speed.value : meter->cpus,
		.value_rate = rates.value,
		.weight = MAX(demand->usage.weight, 1),
		.sample_seconds = price,
	};
	/* A hit of latency: or of sched:sched_stat_runtime counts nanoseconds. */
	if (!speed.by_frequency && rates.samples > 0 &&
	    rates.value / rates.samples > 2 * (double)speed.value)
		usage.weight = rates.value / rates.samples;
	usage.fixed_cpus = (rates.hits > 0 ? rates.hits : rates.value / usage.weight) *
			   hit_price(demand->kind);
	return usage;
}

static struct usage usage_of(const struct meter *meter, const Demand *demand, double agent_seconds,
			     struct event_activity rates)
{
	double price = sample_price(meter, demand, agent_seconds);
	if (demand->kind == DEMAND_CLOCK)
		return usage_of_clock(meter, price, rates.value / NS_PER_SECOND);
	if (demand->kind != DEMAND_OFFCPU)
		return usage_of_hits(meter, demand, price, rates);
	/* The pieces of a long wait are samples too, but cost the kernel nothing. */
	double stacks = MIN(rates.samples, rates.hits);
	return (struct usage){ .weight = 1,
			       .fixed_cpus = rates.hits * SWITCH +
					     stacks * (price - agent_seconds) +
					     rates.samples * agent_seconds };
}

static struct event_activity per_second(const struct interval *interval, unsigned index)
{
	struct event_activity sums = interval->events[index];
	return (struct event_activity){ sums.samples / interval->seconds,
					sums.value / interval->seconds,
					sums.hits / interval->seconds };
}

/* The samples a second that the host's own speeds would not have given. */
static double count_ordered_samples(const struct meter *meter, const GPtrArray *demands,
				    const struct interval *interval)
{
	double sum = 0;
	for (unsigned i = 0; i < demands->len; i++) {
		Demand demand = *(const Demand *)demands->pdata[i];
		struct event_activity rates = per_second(interval, i);
		demand.usage = usage_of(meter, &demand, 0, rates);
		double all = budget_sample_rate(&demand, demand.granted),
		       own = budget_sample_rate(&demand, demand.own);
		if (!demand.own.value)
			sum += rates.samples;
		else if (all > own)
			sum += rates.samples * (all - own) / all;
	}
	return sum;
}

/*
 * The agent's time above its usual, but at most the ordered samples' share of it. Only what two
 * intervals in a row have cost counts: a lower speed would not save the reading of a new binary.
 */
static double measure_agent_per_sample(struct meter *meter, const GPtrArray *demands,
				       const struct interval *interval)
{
	double ordered = count_ordered_samples(meter, demands, interval);
	if (ordered <= 0)
		return AGENT_PER_SAMPLE;
	double cpus = interval->agent_seconds / interval->seconds;
	double share = ordered * interval->seconds / MAX(interval->samples, 1);
	double before = meter->agent_cpus < 0 ? ordered * AGENT_PER_SAMPLE : meter->agent_cpus;
	meter->agent_cpus = CLAMP(cpus - meter->usual_cpus, 0, cpus * share);
	return MIN(before, meter->agent_cpus) / ordered;
}

void meter_measure(struct meter *meter, GPtrArray *demands, const struct interval *interval)
{
	double agent_seconds = measure_agent_per_sample(meter, demands, interval);
	for (unsigned i = 0; i < demands->len; i++) {
		Demand *demand = demands->pdata[i];
		if (demand->stopped_at)
			continue;
		demand->usage = usage_of(meter, demand, agent_seconds, per_second(interval, i));
		demand->usage.measured = true;
	}
}
