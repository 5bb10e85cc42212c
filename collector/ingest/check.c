#include "collector/ingest/check.h"

#include <stdatomic.h>

enum {
	SPARE_BUFFER_MAX = 5 << 20, /* a chunk of the default size */
};

/* Faulting in new pages for each chunk would take as long as decompressing it. */
static GByteArray *_Atomic spare_buffer;

static GByteArray *take_buffer(void)
{
	return atomic_exchange(&spare_buffer, NULL) ?: g_byte_array_new();
}

static void keep_buffer(GByteArray *taken)
{
	g_autoptr(GByteArray) dropped =
		taken->len <= SPARE_BUFFER_MAX ? atomic_exchange(&spare_buffer, taken) : taken;
}

/* Takes value. */
static char *canonical_text(json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
	json_decref(value);
	return text;
}

static char *events_text(const struct envelope *envelope)
{
	json_t *events = json_array();
	for (unsigned i = 0; i < envelope->events->len; i++) {
		struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, i);
		json_array_append_new(
			events, json_pack("{so so* sb so* so* so}", "name", json_text(event->name),
					  "filter", event->filter ? json_text(event->filter) : NULL,
					  "internal", event->internal, "without_idle",
					  event->without_idle ? json_true() : NULL, "within_span",
					  event->within_span ? json_true() : NULL,
					  event->by_frequency ? "frequency" : "period",
					  json_count(event->speed)));
	}
	return canonical_text(events);
}

static char *counts_text(const struct envelope *envelope)
{
	json_t *all = json_array();
	for (unsigned i = 0; i < envelope->events->len; i++) {
		const struct event_counts *counts =
			&g_array_index(envelope->events, struct envelope_event, i).chunk;
		json_t *row = json_pack("[oooo]", json_count(counts->samples),
					json_count(counts->period), json_count(counts->lost_events),
					json_count(counts->lost_samples));

		/* Left out at 0, so that a repeated tombstone equals its row from any release. */
		if (counts->unsampled_ns)
			json_array_append_new(row, json_count(counts->unsampled_ns));
		json_array_append_new(all, row);
	}
	return canonical_text(all);
}

/* Whatever is wrong with an upload is its sender's fault. ERROR_DAMAGED is for stored data. */
static struct error *blame_sender(struct error *err)
{
	if (err && err->code != ERROR_LIMIT)
		err->code = ERROR_INVALID;
	return err;
}

struct error *check_envelope(struct span file, Chunk **chunk)
{
	g_autoptr(GByteArray) buffer = take_buffer();

	return blame_sender(chunk_open_in(file, buffer, false, chunk));
}

struct error *check_records(struct span file, Chunk *chunk, Upload **upload)
{
	TRY(blame_sender(chunk_verify(chunk)));
	chunk->parts = (struct chunk_parts){ 0 };
	keep_buffer(g_steal_pointer(&chunk->storage));

	struct envelope *envelope = g_steal_pointer(&chunk->envelope);
	*upload = g_new(Upload, 1);
	**upload = (Upload){
		.file = file,
		.digest = chunk_digest(file),
		.envelope = envelope,
		.labels = canonical_text(json_incref(envelope->labels)),
		.events = events_text(envelope),
		.counts = envelope->dropped ? counts_text(envelope) : NULL,
	};
	return NULL;
}

void upload_free(Upload *upload)
{
	if (!upload)
		return;
	envelope_free(upload->envelope);
	free(upload->labels);
	free(upload->events);
	free(upload->counts);
	g_free(upload->clock);
	error_free(upload->conflict);
	g_free(upload->notice);
	g_free(upload);
}
