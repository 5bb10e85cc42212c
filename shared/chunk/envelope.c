#include "shared/chunk/envelope.h"

#include <xxhash.h>

#include "shared/chunk/lz4_frames.h"
#include "shared/chunk/pods.h"
#include "shared/perf/events.h"
#include "shared/sample_keys.h"

#define ENVELOPE_TAG "perfleet"

enum {
	PLATFORM_NAME_MAX = 255,
	STATUS_MAX_SIZE = 16 << 10,
	TARGET_MAX_SIZE = 32 << 10,
};

/* A report has these columns beside its keys. */
static const char *const report_columns[] = { "samples", "self", "total", NULL };

static void envelope_event_clear(void *data)
{
	struct envelope_event *event = data;

	g_free(event->name);
	g_free(event->filter);
}

static GArray *envelope_events_new(void)
{
	GArray *events = g_array_new(false, true, sizeof(struct envelope_event));

	g_array_set_clear_func(events, envelope_event_clear);
	return events;
}

struct envelope *envelope_new(void)
{
	struct envelope *envelope = g_new0(struct envelope, 1);

	envelope->host = g_strdup("");
	envelope->boot_id = g_strdup("");
	envelope->arch = g_strdup("");
	envelope->kernel_release = g_strdup("");
	envelope->labels = json_object();
	envelope->events = envelope_events_new();
	return envelope;
}

struct envelope *envelope_copy(const struct envelope *envelope)
{
	struct envelope *copy = g_memdup2(envelope, sizeof(*envelope));

	copy->host = g_strdup(envelope->host);
	copy->boot_id = g_strdup(envelope->boot_id);
	copy->arch = g_strdup(envelope->arch);
	copy->kernel_release = g_strdup(envelope->kernel_release);
	copy->labels = json_deep_copy(envelope->labels);
	copy->status = json_deep_copy(envelope->status);
	copy->target = json_deep_copy(envelope->target);
	copy->pods = json_deep_copy(envelope->pods);
	copy->processes = envelope->processes ? g_array_copy(envelope->processes) : NULL;
	copy->fingerprint = envelope->fingerprint ? fingerprint_copy(envelope->fingerprint) : NULL;
	copy->events = envelope_events_new();
	for (unsigned i = 0; i < envelope->events->len; i++) {
		struct envelope_event event =
			g_array_index(envelope->events, struct envelope_event, i);
		event.name = g_strdup(event.name);
		event.filter = g_strdup(event.filter);
		g_array_append_val(copy->events, event);
	}
	return copy;
}

void envelope_free(struct envelope *envelope)
{
	if (!envelope)
		return;
	g_free(envelope->host);
	g_free(envelope->boot_id);
	g_free(envelope->arch);
	g_free(envelope->kernel_release);
	json_decref(envelope->labels);
	json_decref(envelope->status);
	json_decref(envelope->target);
	json_decref(envelope->pods);
	fingerprint_free(envelope->fingerprint);
	g_clear_pointer(&envelope->processes, g_array_unref);
	g_array_unref(envelope->events);
	g_free(envelope);
}

static struct error *text_check(const char *what, const char *text, size_t max_size)
{
	if (strlen(text) > max_size)
		return error_new(ERROR_LIMIT, "%s is longer than %zu bytes", what, max_size);
	if (!g_utf8_validate(text, -1, NULL))
		return error_new(ERROR_INVALID, "%s is not UTF-8", what);
	for (const char *at = text; *at; at++) {
		if (g_ascii_iscntrl(*at))
			return error_new(ERROR_INVALID, "%s has a control character", what);
	}
	return NULL;
}

struct error *host_name_check(const char *name)
{
	if (!*name)
		return error_new(ERROR_INVALID, "the host name is empty");
	return text_check("the host name", name, HOST_NAME_MAX_SIZE);
}

struct error *label_check(const char *key, const char *value)
{
	TRY(text_check("a label's key", key, LABEL_KEY_MAX));
	if (!*key || g_ascii_isdigit(*key) ||
	    key[strspn(key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_")])
		return error_new(
			ERROR_INVALID,
			"the label key '%s' must be letters, digits and _, and not start with a digit",
			key);
	if (sample_key_has_flag(key, KEY_RESERVED) || g_strv_contains(report_columns, key))
		return error_new(
			ERROR_INVALID,
			"the label key '%s' has its own meaning in queries: choose another", key);
	return text_check("a label's value", value, LABEL_VALUE_MAX);
}

struct error *stream_id_check(const char *id)
{
	if (strlen(id) != STREAM_ID_SIZE || id[strspn(id, "0123456789abcdef")])
		return error_new(ERROR_INVALID, "a stream id is %d lower-case hex digits",
				 STREAM_ID_SIZE);
	return NULL;
}

/* JSON's integers are signed here: one of 2^63 and more is written as its two's complement. */
#define WORD(value) ((json_int_t)(value))
#define WORD_AT(field) ((json_int_t *)&(field))

static json_t *pack_anchor(const struct clock_anchor *anchor)
{
	return json_pack("{sI sI sI sI sI}", "perf_ns", WORD(anchor->perf_ns), "monotonic_ns",
			 WORD(anchor->monotonic_ns), "boot_ns", WORD(anchor->boot_ns), "wall_ns",
			 WORD(anchor->wall_ns), "counter", WORD(anchor->counter));
}

static json_t *pack_counts(const struct event_counts *counts)
{
	json_t *object = json_pack("{sI sI sI sI}", "samples", WORD(counts->samples), "period",
				   WORD(counts->period), "lost_events", WORD(counts->lost_events),
				   "lost_samples", WORD(counts->lost_samples));

	/* Left out at 0: an import that is repeated must give the same bytes in every release. */
	if (counts->unsampled_ns)
		json_object_set_new(object, "unsampled_ns",
				    json_integer(WORD(counts->unsampled_ns)));
	return object;
}

static json_t *pack_events(const GArray *events)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < events->len; i++) {
		const struct envelope_event *event =
			&g_array_index(events, struct envelope_event, i);
		json_array_append_new(
			list, json_pack("{so so* sb so* so* sb sI so so}", "name",
					json_text(event->name ?: ""), "filter",
					event->filter ? json_text(event->filter) : NULL, "internal",
					event->internal, "without_idle",
					event->without_idle ? json_true() : NULL, "within_span",
					event->within_span ? json_true() : NULL, "by_frequency",
					event->by_frequency, "speed", WORD(event->speed), "chunk",
					pack_counts(&event->chunk), "stream",
					pack_counts(&event->stream)));
	}
	return list;
}

static void add_coverage(json_t *object, const struct envelope *envelope)
{
	if (envelope->target)
		json_object_set(object, "target", envelope->target);
	if (envelope->until_ns)
		json_object_set_new(object, "until_ns", json_integer(WORD(envelope->until_ns)));
	if (!envelope->processes || envelope->dropped)
		return;

	json_t *pids = json_array();
	for (unsigned i = 0; i < envelope->processes->len; i++)
		json_array_append_new(
			pids, json_integer(g_array_index(envelope->processes, uint32_t, i)));
	json_object_set_new(object, "processes", pids);
}

void envelope_write(GByteArray *out, const struct envelope *envelope)
{
	g_autoptr(json_t) object = json_pack(
		"{so sO so so so ss sI sb sb sb sI sI so so sI sI sI so sO*}", "host",
		json_text(envelope->host), "labels", envelope->labels, "boot_id",
		json_text(envelope->boot_id), "arch", json_text(envelope->arch), "kernel_release",
		json_text(envelope->kernel_release), "stream", envelope->stream_id, "sequence",
		WORD(envelope->sequence), "last", envelope->last, "imported", envelope->imported,
		"dropped", envelope->dropped, "start_ns", WORD(envelope->start_ns), "end_ns",
		WORD(envelope->end_ns), "origin", pack_anchor(&envelope->origin), "anchor",
		pack_anchor(&envelope->anchor), "cut_bytes", WORD(envelope->cut_bytes), "cut_ns",
		WORD(envelope->cut_ns), "foreign_size", WORD(envelope->foreign_size), "events",
		pack_events(envelope->events), "status", envelope->status);
	add_coverage(object, envelope);
	if (json_array_size(envelope->pods))
		json_object_set(object, "pods", envelope->pods);
	/* Where it is true it is left out: a resumed import must repeat its chunks to the byte. */
	if (envelope->imported && !envelope->whole_heads)
		json_object_set_new(object, "whole_heads", json_false());
	if (envelope->fingerprint)
		json_object_set_new(object, "fingerprint",
				    fingerprint_to_json(envelope->fingerprint, envelope->last));

	g_autofree char *text = json_dumps(object, JSON_COMPACT | JSON_SORT_KEYS);
	g_assert(text);

	size_t start = skippable_begin(out, ENVELOPE_FRAME_MAGIC);
	put_bytes(out, ENVELOPE_TAG, strlen(ENVELOPE_TAG));
	put_u32(out, ENVELOPE_VERSION);
	put_bytes(out, text, strlen(text));
	put_u64(out, XXH3_64bits(out->data + start, out->len - start));
	skippable_end(out, start);
}

static struct error *unpack(json_t *object, const char *format, ...)
{
	json_error_t json_error;
	va_list arguments;

	va_start(arguments, format);
	int status = json_vunpack_ex(object, &json_error, 0, format, arguments);
	va_end(arguments);
	return status ? error_new(ERROR_INVALID, "%s", json_error.text) : NULL;
}

static struct error *unpack_anchor(json_t *object, struct clock_anchor *anchor)
{
	return unpack(object, "{sI sI sI sI sI}", "perf_ns", WORD_AT(anchor->perf_ns),
		      "monotonic_ns", WORD_AT(anchor->monotonic_ns), "boot_ns",
		      WORD_AT(anchor->boot_ns), "wall_ns", WORD_AT(anchor->wall_ns), "counter",
		      WORD_AT(anchor->counter));
}

static struct error *unpack_counts(json_t *object, struct event_counts *counts)
{
	return unpack(object, "{sI sI sI sI s?I}", "samples", WORD_AT(counts->samples), "period",
		      WORD_AT(counts->period), "lost_events", WORD_AT(counts->lost_events),
		      "lost_samples", WORD_AT(counts->lost_samples), "unsampled_ns",
		      WORD_AT(counts->unsampled_ns));
}

static struct error *unpack_event(json_t *object, GArray *events)
{
	struct envelope_event event = { 0 };
	const char *name = "";
	const char *filter = json_string_value(json_object_get(object, "filter"));
	int internal = 0;
	int by_frequency = 0;
	json_t *chunk = NULL;
	json_t *stream = NULL;

	TRY(unpack(object, "{ss sb sb sI so so}", "name", &name, "internal", &internal,
		   "by_frequency", &by_frequency, "speed", WORD_AT(event.speed), "chunk", &chunk,
		   "stream", &stream));
	TRY(unpack_counts(chunk, &event.chunk));
	TRY(unpack_counts(stream, &event.stream));
	if (strlen(name) > EVENT_NAME_MAX)
		return error_new(ERROR_LIMIT, "an event's name is longer than %d bytes",
				 EVENT_NAME_MAX);
	if (filter && strlen(filter) > EVENT_FILTER_MAX)
		return error_new(ERROR_LIMIT, "an event's filter is longer than %d bytes",
				 EVENT_FILTER_MAX);
	event.name = g_strdup(name);
	event.filter = g_strdup(filter);
	event.internal = internal;
	event.within_span = json_is_true(json_object_get(object, "within_span"));
	event.without_idle = json_is_true(json_object_get(object, "without_idle"));
	event.by_frequency = by_frequency;
	g_array_append_val(events, event);
	return NULL;
}

static struct error *unpack_events(json_t *list, GArray *events)
{
	if (json_array_size(list) == 0)
		return error_new(ERROR_INVALID, "it lists no events");
	if (json_array_size(list) > EVENTS_MAX)
		return error_new(ERROR_LIMIT, "it lists more than %d events", EVENTS_MAX);
	for (size_t i = 0; i < json_array_size(list); i++)
		TRY(unpack_event(json_array_get(list, i), events));
	return NULL;
}

static struct error *unpack_labels(json_t *object, json_t *labels)
{
	const char *key;
	json_t *value;

	if (!json_is_object(object))
		return error_new(ERROR_INVALID, "its labels are no object");
	if (json_object_size(object) > LABELS_MAX)
		return error_new(ERROR_LIMIT, "it has more than %d labels", LABELS_MAX);
	json_object_foreach(object, key, value) {
		if (!json_is_string(value))
			return error_new(ERROR_INVALID, "a label's value is no string");
		TRY(label_check(key, json_string_value(value)));
		json_object_set(labels, key, value);
	}
	return NULL;
}

static struct error *unpack_text(json_t *object, const char *key, size_t max_size, char **field)
{
	const char *text = "";

	TRY(unpack(object, "{ss}", key, &text));
	if (strlen(text) > max_size)
		return error_new(ERROR_LIMIT, "its %s is longer than %zu bytes", key, max_size);
	g_free(*field);
	*field = g_strdup(text);
	return NULL;
}

static struct error *unpack_coverage(json_t *object, struct envelope *envelope)
{
	json_t *target = json_object_get(object, "target");
	json_t *pids = json_object_get(object, "processes");

	TRY(unpack(object, "{s?I}", "until_ns", WORD_AT(envelope->until_ns)));
	if (json_is_object(target)) {
		if (json_dumpb(target, NULL, 0, JSON_COMPACT) > TARGET_MAX_SIZE)
			return error_new(ERROR_LIMIT, "its target is larger than %d bytes",
					 TARGET_MAX_SIZE);
		envelope->target = json_incref(target);
	}
	if (!json_is_array(pids))
		return NULL;
	if (json_array_size(pids) > ENVELOPE_PROCESSES_MAX)
		return error_new(ERROR_LIMIT, "it lists more than %d processes",
				 ENVELOPE_PROCESSES_MAX);
	envelope->processes = g_array_new(false, false, sizeof(uint32_t));
	for (size_t i = 0; i < json_array_size(pids); i++) {
		json_int_t number = json_integer_value(json_array_get(pids, i));
		uint32_t pid = number;

		if (number <= 0 || number > INT32_MAX)
			return error_new(ERROR_INVALID, "one of its processes is no pid");
		g_array_append_val(envelope->processes, pid);
	}
	return NULL;
}

static struct error *unpack_envelope(json_t *object, struct envelope *envelope)
{
	const char *stream_id = "";
	int last = 0;
	int imported = 0;
	int dropped = 0;
	json_t *status = json_object_get(object, "status");
	json_t *fingerprint = json_object_get(object, "fingerprint");
	json_t *pods = json_object_get(object, "pods");

	TRY(unpack(object, "{ss sI sb sb sb sI sI sI sI sI}", "stream", &stream_id, "sequence",
		   WORD_AT(envelope->sequence), "last", &last, "imported", &imported, "dropped",
		   &dropped, "start_ns", WORD_AT(envelope->start_ns), "end_ns",
		   WORD_AT(envelope->end_ns), "cut_bytes", WORD_AT(envelope->cut_bytes), "cut_ns",
		   WORD_AT(envelope->cut_ns), "foreign_size", WORD_AT(envelope->foreign_size)));
	envelope->last = last;
	envelope->imported = imported;
	envelope->dropped = dropped;
	envelope->whole_heads = imported && !json_is_false(json_object_get(object, "whole_heads"));
	TRY(stream_id_check(stream_id));
	g_strlcpy(envelope->stream_id, stream_id, sizeof(envelope->stream_id));
	if (envelope->sequence > SEQUENCE_MAX)
		return error_new(ERROR_LIMIT, "its sequence number is above 2^40");
	if (envelope->start_ns > envelope->end_ns)
		return error_new(ERROR_INVALID, "it ends before it starts");

	TRY(unpack_text(object, "host", HOST_NAME_MAX_SIZE, &envelope->host));
	TRY(host_name_check(envelope->host));
	TRY(unpack_text(object, "boot_id", BOOT_ID_MAX, &envelope->boot_id));
	TRY(unpack_text(object, "arch", PLATFORM_NAME_MAX, &envelope->arch));
	TRY(unpack_text(object, "kernel_release", PLATFORM_NAME_MAX, &envelope->kernel_release));
	TRY(unpack_labels(json_object_get(object, "labels"), envelope->labels));
	TRY(unpack_anchor(json_object_get(object, "origin"), &envelope->origin));
	TRY(unpack_anchor(json_object_get(object, "anchor"), &envelope->anchor));
	if (json_is_object(status)) {
		if (json_dumpb(status, NULL, 0, JSON_COMPACT) > STATUS_MAX_SIZE)
			return error_new(ERROR_LIMIT, "its status is larger than %d bytes",
					 STATUS_MAX_SIZE);
		envelope->status = json_incref(status);
	}
	if (fingerprint && imported)
		TRY(error_wrap(fingerprint_from_json(fingerprint, &envelope->fingerprint),
			       "its fingerprint"));
	if (pods)
		TRY(pods_check(pods));
	envelope->pods = json_incref(pods);
	TRY(unpack_coverage(object, envelope));
	return unpack_events(json_object_get(object, "events"), envelope->events);
}

/* The JSON text inside the frame. */
static struct error *unwrap(struct cursor *input, struct span *text)
{
	const struct span tag = { (const uint8_t *)ENVELOPE_TAG, strlen(ENVELOPE_TAG) };
	uint32_t magic = cursor_u32(input);
	uint32_t size = cursor_u32(input);

	if (magic != ENVELOPE_FRAME_MAGIC)
		return error_new(ERROR_INVALID,
				 "not a perfleet chunk: it does not start with an envelope");
	if (size > ENVELOPE_MAX_SIZE)
		return error_new(ERROR_LIMIT, "the envelope is larger than %d bytes",
				 ENVELOPE_MAX_SIZE);

	struct cursor frame = cursor_over(cursor_span(input, size));
	TRY(cursor_check(input, "the envelope"));
	if (!span_equal(cursor_span(&frame, tag.size), tag))
		return error_new(ERROR_INVALID,
				 "not a perfleet chunk: its first frame is another program's");

	uint32_t version = cursor_u32(&frame);
	*text = cursor_span(&frame, cursor_left(&frame) - sizeof(uint64_t));
	size_t covered = frame.offset;
	uint64_t checksum = cursor_u64(&frame);
	TRY(cursor_check(&frame, "the envelope"));
	if (checksum != XXH3_64bits(frame.input.data, covered))
		return error_new(ERROR_INVALID, "the envelope fails its checksum");
	if (version != ENVELOPE_VERSION)
		return error_new(
			ERROR_INVALID,
			"the chunk has format version %u, and this program reads %d: upgrade it",
			version, ENVELOPE_VERSION);
	return NULL;
}

struct error *envelope_read(struct cursor *input, struct envelope **envelope)
{
	struct span text = { 0 };
	json_error_t json_error;

	TRY(unwrap(input, &text));

	g_autoptr(json_t) object =
		json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, &json_error);
	if (!object)
		return error_new(ERROR_INVALID, "the envelope is not JSON: %s", json_error.text);

	g_autoptr(Envelope) parsed = envelope_new();
	TRY(error_wrap(unpack_envelope(object, parsed), "the envelope"));
	*envelope = g_steal_pointer(&parsed);
	return NULL;
}
