#include "agent/capture/ring_loss.h"

#include "agent/capture/live_record.h"

struct ring_account {
	bool needs_check;
	uint64_t next_writer; /* the id in the latest LOST record */
	uint64_t announced;   /* by LOST records */
	uint64_t reported;
	uint64_t fills, earlier_fills; /* drain_count_fills() ahead of this reading and the last */
	uint64_t advanced; /* reported from LOST records, and not yet seen in a counter */
};

struct ring_loss {
	bool lost_counters;
	unsigned ring_count;
	struct ring_account *rings;
	uint64_t missed_ticks;
};

struct report {
	Counters *counters;
	Pipeline *pipeline;
	uint64_t time;
	bool sideband;
};

RingLoss *ring_loss_new(unsigned ring_count, bool lost_counters)
{
	RingLoss *loss = g_new0(RingLoss, 1);
	*loss = (RingLoss){ lost_counters, ring_count, g_new0(struct ring_account, ring_count) };
	return loss;
}

void ring_loss_free(RingLoss *loss)
{
	if (!loss)
		return;
	g_free(loss->rings);
	g_free(loss);
}

static int ring_cpu(const Counters *counters, unsigned index)
{
	return g_array_index(counters->buffers->rings, struct ring, index).cpu;
}

struct error *ring_loss_add_record(RingLoss *loss, const Counters *counters,
				   const struct record *record)
{
	struct lost_record lost;
	TRY(lost_record_parse(record, &lost));
	uint32_t cpu = live_record_sample_id(record).cpu;
	for (unsigned i = 0; i < loss->ring_count; i++) {
		if (ring_cpu(counters, i) == (int)cpu) {
			loss->rings[i].needs_check = true;
			loss->rings[i].next_writer = lost.id;
			loss->rings[i].announced += lost.count;
		}
	}
	return NULL;
}

static bool missed_only_ticks(const struct ring_account *ring, const CounterGroup *group,
			      const struct open_counter *counter, Drain *drain)
{
	const struct event_spec *spec = group->specs->pdata[counter->member];
	return spec->attr.type == PERF_TYPE_SOFTWARE &&
	       spec->attr.config <= PERF_COUNT_SW_TASK_CLOCK &&
	       drain_count_fills(drain, counter->identity.idx) == ring->earlier_fills;
}

static struct error *report_group(RingLoss *loss, const CounterGroup *group, struct report *report)
{
	for (unsigned i = 0; i < group->counters->len; i++) {
		struct open_counter *counter =
			&g_array_index(group->counters, struct open_counter, i);
		struct ring_account *ring = &loss->rings[counter->identity.idx];
		/* A member of a group that is read as one writes no records. */
		bool writes = counter->member == 0 ||
			      !(counter_group_leader(group)->attr.read_format & PERF_FORMAT_GROUP);
		struct counter_reading reading;
		if (!ring->needs_check || !loss->lost_counters || !writes ||
		    !counter_group_read(group, counter, &reading) || reading.lost <= counter->lost)
			continue;
		uint64_t count = reading.lost - counter->lost;
		counter->lost = reading.lost;
		if (missed_only_ticks(ring, group, counter, report->counters->buffers->drain)) {
			loss->missed_ticks += count;
			continue;
		}
		if (counter_group_hides_loss(group)) {
			uint64_t known = MIN(count, ring->advanced);
			ring->advanced -= known;
			count -= known;
		}
		ring->reported += count;
		report->sideband |= counter_group_leader(group)->role == ROLE_SIDEBAND;
		uint64_t id = counter->identity.id;
		counters_find_event(report->counters, &id);
		if (count)
			TRY(pipeline_add_loss(report->pipeline, id, counter->identity.cpu, count,
					      report->time));
	}
	return NULL;
}

/* The counter to charge with loss that no counter reports, or 0 if all of them report theirs. */
static uint64_t counter_to_charge(const RingLoss *loss, const Counters *counters,
				  unsigned ring_index)
{
	uint64_t writer = loss->rings[ring_index].next_writer;
	const struct event *event = event_table_find(counters->events, writer);
	if (!loss->lost_counters && event && !event->internal)
		return writer;

	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		if (loss->lost_counters && !counter_group_hides_loss(group))
			continue;
		for (unsigned j = 0; j < group->counters->len; j++) {
			const struct open_counter *counter =
				&g_array_index(group->counters, struct open_counter, j);
			if (counter->identity.idx == ring_index)
				return counter->identity.id;
		}
	}
	return 0;
}

static struct error *report_unexplained(RingLoss *loss, unsigned ring_index, struct report *report)
{
	struct ring_account *ring = &loss->rings[ring_index];
	WalkOutputs *outputs = report->counters->buffers->walk_outputs;
	if (ring->needs_check && outputs)
		ring->reported += walk_outputs_take_loss(outputs, ring_index);
	ring->needs_check = false;
	if (ring->announced <= ring->reported)
		return NULL;
	uint64_t count = ring->announced - ring->reported;
	ring->reported += count;
	uint64_t id = counter_to_charge(loss, report->counters, ring_index);
	if (!id)
		return NULL; /* during a reload: the loss of counters that belong to no stream */
	ring->advanced += count;
	report->sideband |= !loss->lost_counters;
	return pipeline_add_loss(report->pipeline, id, ring_cpu(report->counters, ring_index),
				 count, report->time);
}

struct error *ring_loss_report(RingLoss *loss, Counters *counters, bool all, Pipeline *pipeline,
			       uint64_t time, bool *sideband)
{
	bool any = false;
	for (unsigned i = 0; i < loss->ring_count; i++) {
		struct ring_account *ring = &loss->rings[i];
		ring->needs_check |= all;
		if (!ring->needs_check)
			continue;
		any = true;
		ring->earlier_fills = ring->fills;
		ring->fills = drain_count_fills(counters->buffers->drain, i);
	}
	if (!any)
		return NULL;

	struct report report = { counters, pipeline, time };
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		if (counter_group_leader(group)->role != ROLE_WAKEUP)
			TRY(report_group(loss, group, &report));
	}
	for (unsigned i = 0; i < loss->ring_count; i++)
		TRY(report_unexplained(loss, i, &report));
	*sideband |= report.sideband;
	return NULL;
}

uint64_t ring_loss_missed_ticks(const RingLoss *loss)
{
	return loss->missed_ticks;
}
