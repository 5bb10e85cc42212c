#include "agent/orders/schedule.h"

#include "agent/host/host_clock.h"

/* How long before a switch the BPF programs are loaded, and the counters are opened. */
#define PREPARE_AHEAD_NS (3 * NS_PER_SECOND)
#define OPEN_AHEAD_NS (100 * NS_PER_MS)

/* An order that has ended may be listed once more, by a collector that is behind. */
#define REMEMBER_NS NS_PER_MINUTE

/* The pause after a standing rule's file was not mapped. */
#define RULE_RETRY_NS NS_PER_MINUTE

static void burst_free(void *data)
{
	Burst *burst = data;
	order_status_free(burst->status);
	g_clear_pointer(&burst->demands, g_ptr_array_unref);
	g_free(burst->without_offcpu);
	g_free(burst);
}

Schedule *schedule_new(Delivery *delivery, const char *host, const char *agent)
{
	Schedule *schedule = g_new(Schedule, 1);
	*schedule = (Schedule){ g_ptr_array_new_with_free_func(burst_free), delivery,
				g_strdup(host), g_strdup(agent) };
	return schedule;
}

void schedule_free(Schedule *schedule)
{
	g_ptr_array_unref(schedule->list);
	reporter_free(schedule->reporter);
	g_free(schedule->host);
	g_free(schedule->agent);
	g_free(schedule);
}

void burst_refuse(Burst *burst, const struct error *why)
{
	burst->phase = PHASE_REFUSED;
	g_clear_pointer(&burst->without_offcpu, g_free);
	bool may_pass = !burst->order->end_ns && why->code == ERROR_NOT_FOUND;
	burst->retry_at = may_pass ? host_clock_boot() + RULE_RETRY_NS : NEVER;
	order_status_refuse(burst->status, why->message);
}

void burst_miss(Burst *burst)
{
	bool cancelled = burst->unlisted_at <= burst->end;
	burst->phase = PHASE_OVER;
	if (cancelled || order_status_has_run(burst->status))
		order_status_end(burst->status, burst->end, NULL);
	else
		order_status_refuse(burst->status, "it ended before the agent could start it");
}

void schedule_unprepare(Schedule *schedule)
{
	for (unsigned i = 0; i < schedule->list->len; i++)
		if (burst_at(schedule, i)->phase == PHASE_PREPARED)
			burst_at(schedule, i)->phase = PHASE_WAITING;
}

Burst *schedule_choose(Schedule *schedule, int64_t instant, unsigned *starting)
{
	Burst *last = NULL;
	unsigned most = *starting;
	*starting = 0;
	for (unsigned i = 0; i < schedule->list->len; i++) {
		Burst *burst = burst_at(schedule, i);
		bool starts = burst->phase == PHASE_PREPARED && burst->start <= instant &&
			      *starting < most;
		burst->chosen = starts || (burst->phase == PHASE_RUNNING && burst->end > instant);
		*starting += starts;
		last = starts ? burst : last;
	}
	return last;
}

static Burst *find_burst(const Schedule *schedule, const char *id)
{
	for (unsigned i = 0; i < schedule->list->len; i++)
		if (g_str_equal(burst_at(schedule, i)->order->id, id))
			return burst_at(schedule, i);
	return NULL;
}

static Burst *add_burst(Schedule *schedule, const Order *order, int64_t offset_ns)
{
	if (!schedule->reporter)
		schedule->reporter =
			reporter_new(schedule->delivery, schedule->host, schedule->agent);
	Burst *burst = g_new0(Burst, 1);
	burst->status = order_status_new(order, offset_ns, schedule->reporter, schedule->delivery);
	burst->order = order_status_order(burst->status);
	burst->start = order->start_ns - offset_ns;
	g_ptr_array_add(schedule->list, burst);
	return burst;
}

/* An order that comes back was left out by a collector that had not heard of it yet. */
static void take_order(Schedule *schedule, const Order *order, int64_t offset_ns)
{
	Burst *burst = find_burst(schedule, order->id);
	bool is_news = !burst || burst->unlisted_at != NEVER;
	burst = burst ?: add_burst(schedule, order, offset_ns);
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

void schedule_take(Schedule *schedule, const OrderList *list, int64_t offset_ns)
{
	int64_t now = host_clock_boot();
	for (unsigned i = 0; i < list->orders->len; i++)
		take_order(schedule, list->orders->pdata[i], offset_ns);
	for (unsigned i = schedule->list->len; i-- > 0;) {
		Burst *burst = burst_at(schedule, i);
		if (burst->unlisted_at == NEVER && !is_listed(list, burst)) {
			burst->unlisted_at = now;
			burst->end = MIN(burst->end, now);
		}
		if (burst->phase >= PHASE_REFUSED && burst->unlisted_at < now - REMEMBER_NS)
			g_ptr_array_remove_index(schedule->list, i);
	}
}

int64_t burst_due_time(const Burst *burst)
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

Burst *schedule_next_due(const Schedule *schedule)
{
	Burst *next = NULL;
	for (unsigned i = 0; i < schedule->list->len; i++)
		if (burst_due_time(burst_at(schedule, i)) < (next ? burst_due_time(next) : NEVER))
			next = burst_at(schedule, i);
	return next;
}

bool schedule_starts_soon(const Schedule *schedule)
{
	int64_t soon = host_clock_boot() + PREPARE_AHEAD_NS;
	for (unsigned i = 0; i < schedule->list->len; i++)
		if (burst_at(schedule, i)->phase <= PHASE_PREPARED &&
		    burst_at(schedule, i)->start <= soon)
			return true;
	return false;
}

void schedule_stop(Schedule *schedule)
{
	for (unsigned i = 0; i < schedule->list->len; i++) {
		Burst *burst = burst_at(schedule, i);
		if (burst->phase < PHASE_REFUSED && order_status_has_run(burst->status))
			order_status_end(burst->status, host_clock_boot(), "the agent stopped");
		else if (burst->phase < PHASE_REFUSED)
			order_status_refuse(burst->status, "the agent stopped before the start");
		burst->phase = PHASE_OVER;
	}
}
