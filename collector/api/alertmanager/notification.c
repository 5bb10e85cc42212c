#include "collector/api/alertmanager/notification.h"

#include "shared/units.h"

#define NO_NOTIFICATION "the body is no notification of Alertmanager"

struct reader {
	struct span body;
	size_t offset;
	alert_handler *handler;
	void *context;
	bool has_alerts;
	int64_t truncated;
};

const char *alert_label(const struct alert *alert, const char *name)
{
	json_t *value = json_object_get(alert->labels, name);
	const char *text = json_string_value(value);

	/* A NUL would cut the value short, to the name of something else. */
	return text && *text && strlen(text) == json_string_length(value) ? text : NULL;
}

/* Passes over white space, and over mark if that comes next. */
static bool take_mark(struct reader *reader, char mark)
{
	const struct span body = reader->body;

	while (reader->offset < body.size && g_ascii_isspace(body.data[reader->offset]))
		reader->offset++;
	if (reader->offset == body.size || body.data[reader->offset] != (uint8_t)mark)
		return false;
	reader->offset++;
	return true;
}

static struct error *expect_mark(struct reader *reader, char mark)
{
	if (take_mark(reader, mark))
		return NULL;
	return error_new(ERROR_INVALID, NO_NOTIFICATION ": expected '%c' at byte %zu", mark,
			 reader->offset);
}

static struct error *take_value(struct reader *reader, json_t **value)
{
	size_t size = MIN(reader->body.size - reader->offset, ALERT_MAX_SIZE);
	json_error_t problem;

	*value = json_loadb((const char *)reader->body.data + reader->offset, size,
			    JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &problem);
	if (!*value && problem.position >= ALERT_MAX_SIZE)
		return error_new(ERROR_LIMIT, "an alert or a field is over the limit of %d bytes",
				 ALERT_MAX_SIZE);
	if (!*value)
		return error_new(ERROR_INVALID, NO_NOTIFICATION ": %s, after byte %zu",
				 problem.text, reader->offset);
	reader->offset += MIN((size_t)problem.position, size);
	return NULL;
}

static struct error *read_alert(struct reader *reader)
{
	g_autoptr(json_t) object = NULL;

	TRY(take_value(reader, &object));

	struct alert alert = { json_object_get(object, "labels") };
	const char *status = json_string_value(json_object_get(object, "status"));
	if (!status || !json_is_object(alert.labels))
		return error_new(ERROR_INVALID,
				 NO_NOTIFICATION ": an alert lacks status or labels");
	if (!g_str_equal(status, "firing"))
		return NULL;

	g_autoptr(Error) no_time = parse_time(
		json_string_value(json_object_get(object, "startsAt")) ?: "", 0, &alert.starts_ns);
	if (no_time)
		alert.starts_ns = INT64_MAX;
	return reader->handler(reader->context, &alert);
}

/* Reads the items of an array or an object, between its two marks. */
static struct error *read_items(struct reader *reader, const char marks[static 2],
				struct error *(*read_item)(struct reader *reader))
{
	TRY(expect_mark(reader, marks[0]));
	if (take_mark(reader, marks[1]))
		return NULL;
	do {
		TRY(read_item(reader));
	} while (take_mark(reader, ','));
	return expect_mark(reader, marks[1]);
}

static struct error *read_field(struct reader *reader)
{
	g_autoptr(json_t) key = NULL;
	g_autoptr(json_t) value = NULL;

	TRY(take_value(reader, &key));
	if (!json_is_string(key))
		return error_new(ERROR_INVALID, NO_NOTIFICATION ": a key is no string");
	TRY(expect_mark(reader, ':'));
	if (g_str_equal(json_string_value(key), "alerts")) {
		reader->has_alerts = true;
		return read_items(reader, "[]", read_alert);
	}
	TRY(take_value(reader, &value));
	if (g_str_equal(json_string_value(key), "truncatedAlerts"))
		reader->truncated = json_integer_value(value);
	return NULL;
}

struct error *notification_read(struct span body, alert_handler *handler, void *context,
				int64_t *truncated)
{
	struct reader reader = { body, 0, handler, context };

	TRY(read_items(&reader, "{}", read_field));
	if (take_mark(&reader, '\0') || reader.offset < body.size)
		return error_new(ERROR_INVALID, NO_NOTIFICATION ": text follows its end");
	if (!reader.has_alerts)
		return error_new(ERROR_INVALID, NO_NOTIFICATION ": it has no alerts");
	*truncated = reader.truncated;
	return NULL;
}
