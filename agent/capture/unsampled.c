#include "agent/capture/unsampled.h"

#include "agent/capture/live_record.h"
#include "agent/events/plan.h"
#include "agent/host/procfs.h"
#include "shared/perf/idle.h"
#include "shared/units.h"

/* Counters are read and stopped one after the other, which makes differences below this. */
#define SKEW_PER_CPU_NS NS_PER_MS

/* /proc rounds each process's times down to 10 ms. */
#define TREE_ROUNDING_NS (100 * (int64_t)NS_PER_MS)

/* One event's sums since the stream began. */
struct account {
	bool measured;
	bool checks_samples; /* its count is compared with its samples' periods */
	unsigned sampler;    /* the event whose samples stand for this one's: itself, or a leader */
	struct counter_reading counted;
	uint64_t on_cpu_ns; /* the target's time on the CPUs where the event counts */
	uint64_t samples, period, dropped;
	uint64_t skipped_ns, reported_ns;
};

struct unsampled {
	Counters *counters;
	struct account *accounts; /* by the event's index */
	bool any, checks_samples;
	uint64_t *on_cpu_ns; /* for each ring, in the last reading alone */
	/* The CPU time that /proc shows and the counters do not: its peak, and its zero point. */
	int64_t uncounted_ns, tree_baseline_ns;
	int64_t shortfall_ns; /* how far the last reading was below that peak */
	struct host_time host;
};

static bool advances_with_time(const struct perf_event_attr *attr)
{
	return attr_measures_cpu_time(attr) ||
	       (attr->type == PERF_TYPE_HARDWARE &&
		(uint32_t)attr->config == PERF_COUNT_HW_INSTRUCTIONS);
}

/*
 * A clock counts in every mode, whichever it samples. Time in the kernel is missing for a user who
 * may not sample it; for anyone else it was left out on purpose, as it is from a group read.
 */
static bool count_should_have_samples(const struct perf_event_attr *attr, bool kernel_samples)
{
	if (!attr->inherit || !advances_with_time(attr))
		return false;
	if (!attr_is_clock(attr) || (!attr->exclude_kernel && !attr->exclude_user))
		return true;
	return !attr->exclude_user && !kernel_samples && !(attr->sample_type & PERF_SAMPLE_READ);
}

static void open_accounts(Unsampled *unsampled, const CounterGroup *group, unsigned first)
{
	bool group_read = counter_group_leader(group)->attr.sample_type & PERF_SAMPLE_READ;
	for (unsigned i = 0; i < group->specs->len; i++) {
		const struct event_spec *spec = group->specs->pdata[group_read ? 0 : i];
		struct account *account = &unsampled->accounts[first + i];
		account->sampler = first + (group_read ? 0 : i);
		account->checks_samples = count_should_have_samples(
			&spec->attr, unsampled->counters->target->kernel_samples);
		account->measured = account->checks_samples || event_specs_need_pmu(group->specs);
		unsampled->any |= account->measured;
		unsampled->checks_samples |= account->checks_samples;
	}
}

/* What the counter has gained since it was last read. */
static struct counter_reading read_gain(const CounterGroup *group, struct open_counter *counter)
{
	struct counter_reading now, before = counter->accounted;
	if (!counter_group_read(group, counter, &now))
		return (struct counter_reading){ 0 };
	counter->accounted = now;
	return (struct counter_reading){ now.value - MIN(now.value, before.value),
					 now.enabled_ns - MIN(now.enabled_ns, before.enabled_ns),
					 now.running_ns - MIN(now.running_ns, before.running_ns),
					 now.lost - MIN(now.lost, before.lost) };
}

/*
 * A task's counter is enabled wherever the task runs, and running only on its own CPU, so its two
 * times say nothing of the PMU. The side-band counter beside it runs whenever the task is there.
 */
static uint64_t read_time_on_cpus(Unsampled *unsampled)
{
	const Counters *counters = unsampled->counters;
	const CounterGroup *group = counters_sideband(counters);
	uint64_t sum = 0;
	memset(unsampled->on_cpu_ns, 0, counters->buffers->rings->len * sizeof(uint64_t));
	for (unsigned i = 0; i < group->counters->len; i++) {
		struct open_counter *counter =
			&g_array_index(group->counters, struct open_counter, i);
		uint64_t gain = read_gain(group, counter).running_ns;
		unsampled->on_cpu_ns[counter->identity.idx] += gain;
		sum += gain;
	}
	return sum;
}

/* The host's busy share of the time since the last call. A CPU's counters also run when idle. */
static double busy_share(Unsampled *unsampled)
{
	struct host_time now, before = unsampled->host;
	if (unsampled->counters->target->kind != TARGET_HOST || !procfs_host_time(&now))
		return 1;
	unsampled->host = now;
	double busy = (double)now.busy - (double)before.busy;
	double all = busy + (double)now.idle - (double)before.idle;
	return all > 0 ? CLAMP(busy / all, 0, 1) : 0;
}

/* A whole CPU's counter also runs for other tasks. The target has had the same share of it. */
static double running_for_target(const Unsampled *unsampled, const struct open_counter *counter,
				 struct counter_reading gain)
{
	if (!unsampled->counters->target->filter || counter->identity.tid >= 0)
		return (double)gain.running_ns;
	double share = gain.enabled_ns ? (double)gain.running_ns / (double)gain.enabled_ns : 0;
	return share * (double)unsampled->on_cpu_ns[counter->identity.idx];
}

static void read_group(Unsampled *unsampled, const CounterGroup *group, struct account *accounts,
		       double share)
{
	g_autofree bool *counts_on = g_new0(bool, unsampled->counters->buffers->rings->len);
	for (unsigned i = 0; i < group->counters->len; i++) {
		struct open_counter *counter =
			&g_array_index(group->counters, struct open_counter, i);
		struct account *account = &accounts[counter->member];
		if (!account->measured)
			continue;
		struct counter_reading gain = read_gain(group, counter);
		account->counted.value += gain.value;
		account->counted.running_ns +=
			(uint64_t)(running_for_target(unsampled, counter, gain) * share);
		account->counted.lost += gain.lost;
		counts_on[counter->identity.idx] = true;
	}

	uint64_t on_cpu_ns = 0;
	for (unsigned i = 0; i < unsampled->counters->buffers->rings->len; i++)
		on_cpu_ns += counts_on[i] ? unsampled->on_cpu_ns[i] : 0;
	for (unsigned i = 0; i < group->specs->len; i++)
		accounts[i].on_cpu_ns += (uint64_t)((double)on_cpu_ns * share);
}

/* /proc is read before the counters, whose time is subtracted, so a delay cannot add time. */
static void read_tree(Unsampled *unsampled, bool first)
{
	ProcessTree *tree = unsampled->checks_samples ? unsampled->counters->target->tree : NULL;
	bool jumped = false;
	int64_t tree_ns = tree ? (int64_t)process_tree_cpu_time(tree, &jumped) : 0;
	unsampled->tree_baseline_ns += (int64_t)read_time_on_cpus(unsampled);
	if (first || jumped)
		unsampled->tree_baseline_ns = tree_ns - unsampled->uncounted_ns;
	unsampled->uncounted_ns =
		MAX(unsampled->uncounted_ns, tree_ns - unsampled->tree_baseline_ns);

	/*
	 * A shortfall that lasts is time that /proc will never show, such as an orphan's. It must
	 * not hide later set-user-id programs. One reading alone can miss a child that is just
	 * ending.
	 */
	int64_t shortfall_ns = unsampled->uncounted_ns - (tree_ns - unsampled->tree_baseline_ns);
	int64_t persistent_ns = MIN(shortfall_ns, unsampled->shortfall_ns);
	persistent_ns = MAX(0, persistent_ns - TREE_ROUNDING_NS);
	unsampled->tree_baseline_ns -= persistent_ns;
	unsampled->shortfall_ns = shortfall_ns - persistent_ns;
}

/* Any other clock also passes over ticks on purpose, or has its count checked. */
static bool walks_every_tick(const struct perf_event_attr *attr)
{
	return attr_is_clock(attr) && attr_walks_stacks(attr) && !attr->inherit &&
	       !attr->exclude_user && !attr->exclude_kernel && !attr->exclude_idle;
}

/* The ticks that the kernel has dropped because they interrupted a BPF program. */
static void read_skipped(const Counters *counters, const CounterGroup *group,
			 struct account *accounts)
{
	for (unsigned i = 0; i < group->counters->len; i++) {
		struct open_counter *counter =
			&g_array_index(group->counters, struct open_counter, i);
		if (!walks_every_tick(
			    &((const EventSpec *)group->specs->pdata[counter->member])->attr))
			continue;
		uint64_t total = walk_programs_skipped_ns(
			walk_outputs_programs(counters->buffers->walk_outputs),
			counter->identity.cpu, counter->own_id);
		accounts[counter->member].skipped_ns += total - MIN(total, counter->skipped_ns);
		counter->skipped_ns = total;
	}
}

static void read_all(Unsampled *unsampled, bool first)
{
	const Counters *counters = unsampled->counters;
	if (unsampled->any)
		read_tree(unsampled, first);
	double share = unsampled->any ? busy_share(unsampled) : 0;
	struct account *accounts = unsampled->accounts;
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		if (counter_group_leader(group)->role >= ROLE_SIDEBAND)
			break;
		read_skipped(counters, group, accounts);
		read_group(unsampled, group, accounts, share);
		accounts += group->specs->len;
	}
}

Unsampled *unsampled_new(Counters *counters)
{
	unsigned events = event_table_count(counters->events), first = 0;
	Unsampled *unsampled = g_new0(Unsampled, 1);
	unsampled->counters = counters;
	unsampled->accounts = g_new0(struct account, events);
	unsampled->on_cpu_ns = g_new0(uint64_t, counters->buffers->rings->len);
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		if (counter_group_leader(group)->role >= ROLE_SIDEBAND)
			break;
		open_accounts(unsampled, group, first);
		first += group->specs->len;
	}

	read_all(unsampled, true);
	for (unsigned i = 0; i < events; i++) {
		unsampled->accounts[i].counted = (struct counter_reading){ 0 };
		unsampled->accounts[i].on_cpu_ns = 0;
	}
	return unsampled;
}

void unsampled_free(Unsampled *unsampled)
{
	if (!unsampled)
		return;
	g_free(unsampled->on_cpu_ns);
	g_free(unsampled->accounts);
	g_free(unsampled);
}

void unsampled_read_counters(Unsampled *unsampled)
{
	read_all(unsampled, false);
}

static const struct event *checked_event(const Unsampled *unsampled, uint64_t id)
{
	const Counters *counters = unsampled->counters;
	const struct event *event = counters_find_event(counters, &id);
	return event && unsampled->accounts[event->index].checks_samples ? event : NULL;
}

void unsampled_see_batch(Unsampled *unsampled, const struct drain_batch *batch)
{
	if (!unsampled->checks_samples)
		return;
	for (size_t at = 0; at < batch->records.size;) {
		struct record record = live_record_at(batch->records.data + at);
		at += record.bytes.size;
		const struct event *event =
			record.type == PERF_RECORD_SAMPLE
				? checked_event(unsampled, live_record_sample_id(&record).id)
				: NULL;
		if (!event)
			continue;
		unsampled->accounts[event->index].samples++;
		unsampled->accounts[event->index].period +=
			live_sample_period(&record, &event->attr);
	}

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, batch->dropped);
	for (struct dropped_samples *dropped;
	     g_hash_table_iter_next(&iterator, (void **)&dropped, NULL);) {
		const struct event *event = checked_event(unsampled, dropped->id);
		if (event)
			unsampled->accounts[event->index].dropped += dropped->count;
	}
}

/* Lost samples are a loss of their own, so they count as taken here. */
static double sampled_share(const struct account *account)
{
	if (!account->checks_samples || !account->counted.value)
		return 1;
	if (!account->samples)
		return 0;
	double produced = (double)(account->samples + account->dropped + account->counted.lost);
	double period = (double)account->period / (double)account->samples;
	return MIN(1, produced * period / (double)account->counted.value);
}

static uint64_t missing_ns(const Unsampled *unsampled, const struct account *account)
{
	uint64_t running_ns = account->counted.running_ns;
	uint64_t off_pmu_ns = account->on_cpu_ns - MIN(account->on_cpu_ns, running_ns);
	if (off_pmu_ns < SKEW_PER_CPU_NS * unsampled->counters->buffers->rings->len)
		off_pmu_ns = 0;
	return off_pmu_ns + (uint64_t)((double)running_ns * (1 - sampled_share(account))) +
	       (account->checks_samples ? (uint64_t)unsampled->uncounted_ns : 0);
}

/* A task that still runs may yet get a sample for its remainder, so only a new peak is reported. */
void unsampled_report(Unsampled *unsampled, Pipeline *pipeline)
{
	const EventTable *events = unsampled->counters->events;
	for (unsigned i = 0; i < event_table_count(events); i++) {
		struct account *account = &unsampled->accounts[i];
		uint64_t total = account->skipped_ns;
		if (account->measured)
			total += missing_ns(unsampled, &unsampled->accounts[account->sampler]);
		if (total <= account->reported_ns)
			continue;
		pipeline_add_unsampled(pipeline, event_table_at(events, i),
				       total - account->reported_ns);
		account->reported_ns = total;
	}
}
