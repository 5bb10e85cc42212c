/*
 * Any records go through the record parsers and the pipeline, and every chunk must verify. The
 * input is a word of settings, then a pipe-mode stream without its magic.
 */
#include "agent/pipeline/pipeline.h"
#include "shared/perf/preamble.h"

static struct error *verify(void *context, const struct envelope *envelope, GBytes *file)
{
	g_autoptr(Chunk) chunk = NULL;
	struct error *err = chunk_open(span_of_bytes(file), &chunk) ?: chunk_verify(chunk);
	if (err)
		g_error("%s", err->message);
	return NULL;
}

static bool next_record(struct cursor *records, struct record *record)
{
	if (!cursor_left(records))
		return false;
	g_autoptr(Error) err = record_next(records, record);
	return !err;
}

static void read_events(struct cursor *records, EventTable *events, struct time_conv *conv)
{
	struct record record;
	struct cursor ahead = *records;
	while (next_record(&ahead, &record) && record.type >= RECORD_FIRST_TOOL_TYPE) {
		error_free(preamble_read(&record, events, conv));
		*records = ahead;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over((struct span){ data, size });
	g_autoptr(EventTable) events = event_table_new();
	g_autoptr(Envelope) stream = envelope_new();
	struct pipeline_options options = { .events = events,
					    .stream = stream,
					    .hooks.deliver = verify };

	g_free(stream->host);
	stream->host = g_strdup("host");
	memset(stream->stream_id, '0', STREAM_ID_SIZE);
	stream->imported = cursor_u8(&input) & 1;
	unsigned offcpu_switch = cursor_u8(&input);
	stream->cut_bytes = cursor_u16(&input);
	uint64_t step_ns = cursor_u32(&input);
	stream->cut_ns = 16 * step_ns;
	read_events(&input, events, &options.time_conv);
	if (offcpu_switch < event_table_count(events))
		options.offcpu_switch = event_table_at(events, offcpu_switch);

	g_autoptr(Pipeline) pipeline = NULL;
	g_autoptr(Error) err = pipeline_new(&options, &pipeline);
	if (err)
		return 0;
	uint64_t time = 0;
	for (struct record record; next_record(&input, &record); time += step_ns)
		error_free(pipeline_push(pipeline, &record, record.misc & 0x100 ? time / 2 : time));
	g_assert_null(pipeline_finish(pipeline, time));
	return 0;
}
