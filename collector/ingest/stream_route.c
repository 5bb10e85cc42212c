#include "collector/ingest/ingest.h"
#include "collector/store/catalog.h"
#include "shared/chunk/envelope.h"

enum column {
	HOST,
	CHUNKS,
	LAST_SEQUENCE,
	CUT_BYTES,
	CUT_NS,
	ORIGIN_PERF,
	ORIGIN_WALL,
	LABELS,
	WHOLE_HEADS,
};

static struct error *describe_stream(void *description, const struct sql_value *row)
{
	bool complete = row[LAST_SEQUENCE].type != SQL_TYPE_NULL &&
			row[CHUNKS].integer == row[LAST_SEQUENCE].integer + 1;
	*(json_t **)description = json_pack(
		"{so so? sb so so so sb s{soso}}", "host", json_text(row[HOST].text), "labels",
		json_loads(row[LABELS].text, 0, NULL), "complete", complete, "chunks",
		json_integer(row[CHUNKS].integer), "cut_bytes",
		json_integer(row[CUT_BYTES].integer), "cut_ns", json_integer(row[CUT_NS].integer),
		"whole_heads", row[WHOLE_HEADS].integer != 0, "origin", "perf_ns",
		json_integer(row[ORIGIN_PERF].integer), "wall_ns",
		json_integer(row[ORIGIN_WALL].integer));
	return NULL;
}

struct error *route_stream(struct service *service, Request *request)
{
	const char *id = request_path_part(request, 0);
	TRY(stream_id_check(id));
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(json_t) description = NULL;
	TRY(transaction_begin(service->catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_run(
		transaction,
		"SELECT h.name, chunks, last_sequence, cut_bytes, cut_ns, origin_perf_ns,"
		" origin_wall_ns, labels, whole_heads FROM streams s"
		" JOIN hosts h ON h.id = s.host WHERE s.name = $1",
		SQL_ARGS(SQL_TEXT(id)), describe_stream, &description));
	if (!description)
		return error_new(ERROR_NOT_FOUND, "no chunk of stream %s has arrived", id);
	g_autoptr(Error) foreign = request_check_host(
		request, json_string_value(json_object_get(description, "host")));
	if (foreign)
		return error_new(ERROR_DENIED,
				 "this token is tied to other hosts than the stream's");
	request_reply_json(request, 200, g_steal_pointer(&description));
	return NULL;
}
