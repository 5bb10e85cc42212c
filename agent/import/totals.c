#include "agent/import/totals.h"

#include <inttypes.h>

#include "agent/import/loss.h"
#include "agent/import/print.h"
#include "shared/perf/sample.h"

struct event_total {
	uint64_t samples, period;
};

struct totals {
	const EventTable *events;
	GTree *records;  /* type to count */
	GArray *samples; /* struct event_total, by event */
	Loss loss;
};

static int type_compare(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

Totals *totals_new(const EventTable *events)
{
	Totals *totals = g_new(Totals, 1);
	*totals = (Totals){
		.events = events,
		.records = g_tree_new(type_compare),
		.samples = g_array_new(false, true, sizeof(struct event_total)),
		.loss = loss_new(),
	};
	return totals;
}

void totals_free(Totals *totals)
{
	if (!totals)
		return;
	g_tree_unref(totals->records);
	g_array_unref(totals->samples);
	loss_clear(&totals->loss);
	g_free(totals);
}

static struct error *totals_add_sample(void *context, const struct sample *sample)
{
	GArray *samples = ((Totals *)context)->samples;
	if (sample->event->index >= samples->len)
		g_array_set_size(samples, sample->event->index + 1);
	struct event_total *total =
		&g_array_index(samples, struct event_total, sample->event->index);
	total->samples++;
	total->period += sample->period;
	return NULL;
}

struct error *totals_add(Totals *totals, const struct record *record)
{
	void *type = GUINT_TO_POINTER(record->type);
	size_t count = GPOINTER_TO_SIZE(g_tree_lookup(totals->records, type));
	g_tree_insert(totals->records, type, GSIZE_TO_POINTER(count + 1));

	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
		return loss_add(&totals->loss, totals->events, record, &(bool){ false });
	if (record->type != PERF_RECORD_SAMPLE)
		return NULL;
	struct sample sample;
	TRY(sample_parse(totals->events, record, &sample));
	return totals_add_sample(totals, &sample);
}

static gboolean print_record_count(void *type, void *count, void *out)
{
	char buffer[RECORD_NAME_SIZE];
	fprintf(out, "%s: %zu\n", record_type_name(GPOINTER_TO_UINT(type), buffer),
		GPOINTER_TO_SIZE(count));
	return false;
}

void totals_print(const Totals *totals, FILE *out)
{
	fputs("\n# totals\n", out);
	g_tree_foreach(totals->records, print_record_count, out);
	for (unsigned i = 0; i < event_table_count(totals->events); i++) {
		struct event_total total = { 0 };
		if (i < totals->samples->len)
			total = g_array_index(totals->samples, struct event_total, i);
		fputs("event ", out);
		print_event_name(out, event_table_at(totals->events, i));
		fprintf(out, ": samples=%" PRIu64 " period=%" PRIu64 "\n", total.samples,
			total.period);
	}
	fprintf(out, "lost_records: %" PRIu64 "\n", totals->loss.lost_records);
	fprintf(out, "lost_events: %" PRIu64 "\n", loss_lost_events(&totals->loss));
	fprintf(out, "lost_samples: %" PRIu64 "\n", totals->loss.lost_samples);
}
