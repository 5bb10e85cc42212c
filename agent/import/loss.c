#include "agent/import/loss.h"

struct event_loss {
	uint64_t reported, restated;
	uint64_t id; /* of one of its counters */
};

Loss loss_new(void)
{
	return (Loss){ .by_event = g_array_new(false, true, sizeof(struct event_loss)) };
}

void loss_clear(Loss *loss)
{
	g_array_unref(loss->by_event);
}

static struct event_loss *loss_of_event(Loss *loss, const struct event *event)
{
	if (event->index >= loss->by_event->len)
		g_array_set_size(loss->by_event, event->index + 1);
	return &g_array_index(loss->by_event, struct event_loss, event->index);
}

/* Where no record has a time, it is perf's if the counter that perf would have read is there. */
static bool is_restatement(const struct event *event, const struct sample_id *sample_id)
{
	const struct perf_event_attr *attr = &event->attr;
	if (attr->sample_id_all && (attr->sample_type & PERF_SAMPLE_TIME))
		return sample_id->time == 0;
	return attr->read_format & PERF_FORMAT_LOST;
}

struct error *loss_add(Loss *loss, const EventTable *events, const struct record *record,
		       bool *restates)
{
	struct lost_record lost;
	const struct event *event = NULL;
	struct sample_id sample_id;
	TRY(lost_record_parse(record, &lost));
	TRY(record_event(events, record, &event));
	TRY(record_sample_id(event, record, &sample_id));

	*restates = false;
	if (record->type == PERF_RECORD_LOST) {
		loss->lost_records++;
		loss->reported += lost.count;
		loss_of_event(loss, event_table_find(events, lost.id) ?: event)->reported +=
			lost.count;
	} else if (record->misc & MISC_LOST_SAMPLES_BPF) {
		return NULL;
	} else if (is_restatement(event, &sample_id)) {
		*restates = true;
		loss->restated += lost.count;
		loss_of_event(loss, event)->restated += lost.count;
		loss_of_event(loss, event)->id = sample_id.id;
	} else {
		loss->lost_samples += lost.count;
	}
	return NULL;
}

/* A LOST record may name another event than the one that lost, so only the total is exact. */
GArray *loss_unreported(const Loss *loss)
{
	GArray *unreported = g_array_new(false, false, sizeof(struct lost_record));
	uint64_t left = loss_lost_events(loss) - loss->reported;
	for (unsigned i = 0; left && i < loss->by_event->len; i++) {
		struct event_loss event = g_array_index(loss->by_event, struct event_loss, i);
		if (event.restated <= event.reported)
			continue;
		struct lost_record lost = { event.id, MIN(left, event.restated - event.reported) };
		g_array_append_val(unreported, lost);
		left -= lost.count;
	}
	return unreported;
}
