#include "collector/ingest/arrival.h"

#include <inttypes.h>

#include "shared/chunk/chunk.h"
#include "shared/units.h"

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
		json_array_append_new(events,
				      json_pack("{so sb so* so}", "name", json_text(event->name),
						"internal", event->internal, "without_idle",
						event->without_idle ? json_true() : NULL,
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

/* Whatever is wrong with a body is its sender's fault: "damaged" is for what is stored. */
static struct error *blame_body(struct error *err)
{
	if (err && err->code != ERROR_LIMIT)
		err->code = ERROR_INVALID;
	return error_wrap(err, "the body is not a valid chunk");
}

static struct error *check_address(const Request *request, const struct envelope *envelope)
{
	const char *stream_id = request_path_part(request, 0);
	uint64_t sequence;
	TRY(error_wrap(parse_count(request_path_part(request, 1), 0, SEQUENCE_MAX, &sequence),
		       "the sequence number in the URL"));
	if (strcmp(stream_id, envelope->stream_id) != 0 || sequence != envelope->sequence)
		return error_new(ERROR_INVALID,
				 "the URL disagrees with the envelope: this chunk belongs at"
				 " streams/%s/chunks/%" PRIu64,
				 envelope->stream_id, envelope->sequence);
	return NULL;
}

static struct error *read_envelope(const Request *request, struct envelope **envelope)
{
	if (request_body(request).size == 0)
		return error_new(ERROR_INVALID, "the body is empty; send the chunk's .lz4 file");
	g_autoptr(Chunk) chunk = NULL;
	TRY(blame_body(chunk_open(request_body(request), &chunk)));
	TRY(request_check_host(request, chunk->envelope->host));
	TRY(check_address(request, chunk->envelope));
	TRY(blame_body(chunk_verify(chunk)));
	*envelope = g_steal_pointer(&chunk->envelope);
	return NULL;
}

struct error *arrival_read(Request *request, struct arrival **arrival)
{
	g_autoptr(Arrival) read = g_new0(Arrival, 1);
	TRY(read_envelope(request, &read->envelope));
	TRY(clock_report_read(request, request_received_ns(request), &read->clock));
	read->request = request;
	read->file = request_body(request);
	read->digest = chunk_digest(read->file);
	read->labels = canonical_text(json_incref(read->envelope->labels));
	read->events = events_text(read->envelope);
	if (read->envelope->dropped)
		read->counts = counts_text(read->envelope);
	*arrival = g_steal_pointer(&read);
	return NULL;
}

void arrival_free(struct arrival *arrival)
{
	if (!arrival)
		return;
	envelope_free(arrival->envelope);
	clock_report_free(arrival->clock);
	free(arrival->labels);
	free(arrival->events);
	free(arrival->counts);
	error_free(arrival->refusal);
	g_free(arrival);
}

uint64_t arrival_samples(const struct arrival *arrival)
{
	GArray *events = arrival->envelope->events;
	uint64_t samples = 0;
	for (unsigned i = 0; i < events->len; i++)
		samples += g_array_index(events, struct envelope_event, i).chunk.samples;
	return samples;
}

struct error *arrival_reply(struct arrival *arrival, Catalog *catalog)
{
	TRY(g_steal_pointer(&arrival->refusal));
	g_autofree char *digest = g_strdup_printf("%016" PRIx64, arrival->digest);
	request_reply_json(arrival->request, 200,
			   json_pack("{ss so ss sb}", "stream", arrival->envelope->stream_id,
				     "sequence", json_count(arrival->envelope->sequence), "digest",
				     digest, "duplicate", arrival->duplicate));
	clock_stamp_reply(catalog, arrival->request, request_received_ns(arrival->request));
	return NULL;
}
