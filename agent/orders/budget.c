#include "agent/orders/budget.h"

/* Shares of the budget. Lowered speeds leave room, since each change starts a stream. */
#define LOWERED_SHARE 0.8
#define FIXED_SHARE_MAX 0.9
#define CALM_SHARE 0.5

#define CREDIT_SECONDS 1.0
#define CALM_NS (10 * NS_PER_SECOND)
#define STOP_NS (10 * NS_PER_MINUTE)
#define LONGEST_WAIT_NS NS_PER_DAY
#define DOUBLINGS_MAX 16
#define PERIOD_MAX 1e12

struct budget budget_make(double cpus)
{
	return (struct budget){ cpus, cpus * CREDIT_SECONDS };
}

double budget_sample_rate(const Demand *demand, struct speed speed)
{
	const struct usage *usage = &demand->usage;
	if (!speed.value)
		return 0;
	if (speed.by_frequency)
		return (double)speed.value * usage->per_hz;
	return usage->value_rate / MAX((double)speed.value, usage->weight);
}

static double fixed_cost(const Demand *demand)
{
	return demand->stopped_at || demand->own.value ? 0 : demand->usage.fixed_cpus;
}

static double cost_of_samples(const Demand *demand, struct speed speed)
{
	double more = budget_sample_rate(demand, speed) - budget_sample_rate(demand, demand->own);
	return demand->stopped_at ? 0 : MAX(more, 0) * demand->usage.sample_seconds;
}

double budget_cost(const GPtrArray *demands)
{
	double cost = 0;
	for (unsigned i = 0; i < demands->len; i++) {
		const Demand *demand = demands->pdata[i];
		cost += fixed_cost(demand) + cost_of_samples(demand, demand->granted);
	}
	return cost;
}

/* The costliest go first. Returns the fixed costs that are left. */
static double stop_until_fit(GPtrArray *demands, double cpus, uint64_t now, bool *changed)
{
	for (;;) {
		Demand *costliest = NULL;
		double sum = 0;
		for (unsigned i = 0; i < demands->len; i++) {
			Demand *demand = demands->pdata[i];
			sum += fixed_cost(demand);
			if (!costliest || fixed_cost(demand) > fixed_cost(costliest))
				costliest = demand;
		}
		if (!costliest || sum <= cpus)
			return sum;
		costliest->stopped_at = now;
		*changed = true;
	}
}

/* The cap on each demand's samples at which all cost cpus. Cheaper demands keep their speeds. */
static double find_fair_share(const GPtrArray *demands, double cpus)
{
	double share = 0;
	for (unsigned round = 0; round < demands->len; round++) {
		double left = cpus;
		unsigned capped = 0;
		for (unsigned i = 0; i < demands->len; i++) {
			const Demand *demand = demands->pdata[i];
			double cost = cost_of_samples(demand, demand->asked);
			capped += cost > share;
			left -= cost > share ? 0 : cost;
		}
		if (capped)
			share = left / capped;
	}
	return share;
}

/* A prime period does not fall into step with a loop that makes a few hits in turn. */
static uint64_t next_prime(uint64_t number)
{
	uint64_t divisor = 2;
	while (divisor * divisor <= number) {
		if (number % divisor++ == 0) {
			number++;
			divisor = 2;
		}
	}
	return number;
}

static struct speed speed_for_cost(const Demand *demand, double cpus)
{
	const struct usage *usage = &demand->usage;
	double own_rate = budget_sample_rate(demand, demand->own);
	double rate = own_rate + cpus / usage->sample_seconds;
	struct speed speed = demand->asked;
	if (speed.by_frequency)
		speed.value = MAX((uint64_t)(rate / usage->per_hz), 1);
	else
		speed.value = next_prime((uint64_t)MIN(usage->value_rate / rate, PERIOD_MAX) + 1);
	return demand->own.value && budget_sample_rate(demand, speed) <= own_rate ? demand->own
										  : speed;
}

/* A granted speed is the host's own, or of the same sort as the one that is asked. */
static bool is_raise(const Demand *demand, struct speed speed)
{
	if (speeds_equal(speed, demand->own))
		return false;
	return speeds_equal(demand->granted, demand->own) ||
	       demand_speed_is_higher(demand, speed, demand->granted);
}

static bool allot(const struct budget *budget, GPtrArray *demands, uint64_t now, bool may_raise)
{
	bool changed = false;
	double fixed = stop_until_fit(demands, budget->cpus * FIXED_SHARE_MAX, now, &changed);
	double asked = fixed;
	for (unsigned i = 0; i < demands->len; i++)
		asked += cost_of_samples(demands->pdata[i], ((Demand *)demands->pdata[i])->asked);
	double share = find_fair_share(demands, (budget->cpus - fixed) * LOWERED_SHARE);
	for (unsigned i = 0; i < demands->len; i++) {
		Demand *demand = demands->pdata[i];
		bool fits =
			asked <= budget->cpus || cost_of_samples(demand, demand->asked) <= share;
		struct speed granted = fits ? demand->asked : speed_for_cost(demand, share);
		if (!may_raise && is_raise(demand, granted))
			continue;
		changed |= !demand->stopped_at && !speeds_equal(granted, demand->granted);
		demand->granted = granted;
	}
	return changed;
}

bool budget_allot(const struct budget *budget, GPtrArray *demands, uint64_t now)
{
	return allot(budget, demands, now, true);
}

/* Each raise doubles the waits, or a load that comes and goes would start streams without end. */
static uint64_t wait_ns(const GPtrArray *demands, uint64_t first_ns)
{
	unsigned raises = 0;
	for (unsigned i = 0; i < demands->len; i++)
		raises = MAX(raises, ((const Demand *)demands->pdata[i])->raises);
	return MIN(first_ns << MIN(raises, DOUBLINGS_MAX), LONGEST_WAIT_NS);
}

/* Only running again tells what a stopped demand costs by now. */
static bool restart_stopped(GPtrArray *demands, uint64_t now)
{
	bool any = false;
	for (unsigned i = 0; i < demands->len; i++) {
		Demand *demand = demands->pdata[i];
		if (demand->stopped_at && now >= demand->stopped_at + wait_ns(demands, STOP_NS)) {
			demand->stopped_at = 0;
			demand->usage.fixed_cpus = 0;
			any = true;
		}
	}
	return any;
}

bool budget_review(struct budget *budget, GPtrArray *demands, double seconds, uint64_t now)
{
	double cost = budget_cost(demands);
	budget->credit = MIN(budget->credit + (budget->cpus - cost) * seconds,
			     budget->cpus * CREDIT_SECONDS);
	budget->calm_seconds =
		cost < budget->cpus * CALM_SHARE ? budget->calm_seconds + seconds : 0;
	bool restarted = restart_stopped(demands, now);
	bool calm = budget->calm_seconds * NS_PER_SECOND >= (double)wait_ns(demands, CALM_NS);
	if (budget->credit >= 0 && !calm && !restarted)
		return false;
	budget->credit = MAX(budget->credit, 0);
	budget->calm_seconds = 0;
	bool changed = allot(budget, demands, now, calm || restarted) || restarted;
	for (unsigned i = 0; i < demands->len; i++)
		((Demand *)demands->pdata[i])->raises += changed && (calm || restarted);
	return changed;
}
