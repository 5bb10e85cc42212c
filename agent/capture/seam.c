#include "agent/capture/seam.h"

#include "agent/capture/live_record.h"

struct seam {
	const Counters *previous, *next;
	/* By hit_key(): the new counter's sample, while the old one's has not followed. */
	GHashTable *unpaired;
};

static bool takes_every_hit(const struct event *event)
{
	return event && !event->internal && !event->attr.freq && event->attr.sample_period == 1;
}

/* The first event of previous that samples the same hits, or NULL. */
static const struct event *find_twin(const Counters *previous, const struct event *event)
{
	for (unsigned i = 0; i < event_table_count(previous->events); i++) {
		const struct event *other = event_table_at(previous->events, i);
		if (takes_every_hit(other) && other->attr.type == event->attr.type &&
		    other->attr.config == event->attr.config &&
		    other->attr.exclude_kernel == event->attr.exclude_kernel &&
		    other->attr.exclude_user == event->attr.exclude_user)
			return other;
	}
	return NULL;
}

static void *hit_key(const struct event *twin, uint32_t cpu)
{
	return GSIZE_TO_POINTER((size_t)cpu * EVENTS_MAX + twin->index);
}

static void watch(void *context, const struct record *record, bool taken)
{
	struct seam *seam = context;
	struct origin origin = live_record_origin(record);
	const struct event *old = counters_find_event(seam->previous, &origin.id);
	const struct event *event = old ?: counters_find_event(seam->next, &origin.id);
	const struct event *twin = record->type == PERF_RECORD_SAMPLE && takes_every_hit(event)
					   ? find_twin(seam->previous, event)
					   : NULL;
	if (twin && taken)
		g_hash_table_remove(seam->unpaired, hit_key(twin, origin.cpu));
	else if (twin && !old)
		g_hash_table_insert(seam->unpaired, hit_key(twin, origin.cpu),
				    g_bytes_new(record->bytes.data, record->bytes.size));
}

struct error *seam_finish_stream(Stream *stream, const Counters *previous, const Counters *next,
				 uint64_t end)
{
	g_autoptr(GHashTable) unpaired =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
	struct seam seam = { previous, next, unpaired };
	stream_watch(stream, watch, &seam);
	struct error *err = stream_finish(stream, end);
	stream_watch(stream, NULL, NULL);

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, unpaired);
	for (GBytes *sample; g_hash_table_iter_next(&iterator, NULL, (void **)&sample);) {
		struct span bytes = { g_bytes_get_data(sample, NULL), g_bytes_get_size(sample) };
		merge_add(next->buffers->merge, &(struct batch){ bytes });
	}
	merge_hold(next->buffers->merge);
	return err;
}
