#include "agent/import/totals.h"

#include <inttypes.h>

#include "agent/import/loss.h"
#include "agent/import/print.h"
#include "agent/pipeline/group_reads.h"

struct event_total {
	uint64_t samples, period;
};

struct totals {
	const EventTable *events;
	GTree *records;  /* type to count */
	GArray *samples; /* struct event_total, by event */
	Loss loss;

	/* The pipeline's own stages, made at the first sample, by when a pipe has told its events.
	 */
	NormalForm *form;
	GroupReads *group_reads;
	unsigned known_events;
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
	group_reads_free(totals->group_reads);
	normal_form_free(totals->form);
	g_free(totals);
}

static struct error *totals_take(void *context, const struct item *item)
{
	const struct sample *sample = item->sample;
	GArray *samples = ((Totals *)context)->samples;
	if (sample->event->index >= samples->len)
		g_array_set_size(samples, sample->event->index + 1);
	struct event_total *total =
		&g_array_index(samples, struct event_total, sample->event->index);
	total->samples++;
	total->period += sample->period;
	return NULL;
}

static struct error *totals_make_stages(Totals *totals)
{
	g_clear_pointer(&totals->group_reads, group_reads_free);
	g_clear_pointer(&totals->form, normal_form_free);
	TRY(normal_form_new(&(struct pipeline_options){ .events = totals->events }, &totals->form));
	totals->group_reads = group_reads_new(totals->events, totals->form, false,
					      (struct sink){ totals_take, totals });
	totals->known_events = event_table_count(totals->events);
	return NULL;
}

static struct error *totals_add_sample(Totals *totals, const struct record *record)
{
	struct sample sample;
	TRY(sample_parse(totals->events, record, &sample));
	if (totals->known_events != event_table_count(totals->events))
		TRY(totals_make_stages(totals));
	TRY(normal_form_sample(totals->form, &sample, sample.time, &(bool){ false }));
	return sink_take_sample(&(struct sink){ group_reads_take, totals->group_reads }, &sample);
}

struct error *totals_add(Totals *totals, const struct record *record)
{
	void *type = GUINT_TO_POINTER(record->type);
	size_t count = GPOINTER_TO_SIZE(g_tree_lookup(totals->records, type));
	g_tree_insert(totals->records, type, GSIZE_TO_POINTER(count + 1));

	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
		return loss_add(&totals->loss, totals->events, record, &(bool){ false });
	return record->type == PERF_RECORD_SAMPLE ? totals_add_sample(totals, record) : NULL;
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
