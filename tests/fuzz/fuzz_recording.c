/* A perf.data, as `dump` and `import` read it. Every chunk made from it must be valid. */
#include <sys/mman.h>

#include "agent/import/ordered_records.h"
#include "agent/import/print.h"
#include "shared/files.h"

struct reader {
	const EventTable *events;
	DumpTotals *totals;
	FILE *out;
};

static struct error *visit(void *context, const struct record *record)
{
	struct reader *reader = context;
	TRY(print_record(reader->out, reader->events, record));
	return dump_totals_add(reader->totals, record);
}

static struct error *read_as_dump(Input *input, FILE *out)
{
	g_autoptr(Recording) recording = NULL;
	TRY(recording_open(input, &recording));
	g_autoptr(DumpTotals) totals = dump_totals_new(recording->metadata.events);
	TRY(recording_read(recording, visit,
			   &(struct reader){ recording->metadata.events, totals, out }));
	dump_totals_print(totals, out);
	return NULL;
}

static struct error *verify_chunk(void *context, const struct envelope *envelope, GBytes *file)
{
	g_autoptr(Chunk) chunk = NULL;
	g_autoptr(Error) err = chunk_open(span_of_bytes(file), &chunk) ?: chunk_verify(chunk);
	if (err)
		g_error("the import made a bad chunk: %s", err->message);
	return NULL;
}

static struct error *cut(const Recording *recording, OrderedRecords *ordered)
{
	g_autoptr(Envelope) stream = envelope_new();
	g_free(stream->host);
	stream->host = g_strdup("fuzz");
	memset(stream->stream_id, '0', STREAM_ID_SIZE);
	stream->imported = true;
	stream->cut_bytes = 16 << 10;
	struct pipeline_options options = {
		.events = recording->metadata.events,
		.time_conv = recording->metadata.time_conv,
		.stream = stream,
		.hooks.deliver = verify_chunk,
	};
	g_autoptr(Pipeline) pipeline = NULL;
	TRY(pipeline_new(&options, &pipeline));
	return ordered_records_replay(ordered, pipeline);
}

static struct error *read_as_import(Input *input)
{
	g_autoptr(Recording) recording = NULL;
	g_autoptr(OrderedRecords) ordered = NULL;
	TRY(recording_open(input, &recording));
	TRY(ordered_records_read(recording, g_get_tmp_dir(), &ordered));
	g_assert_true(ordered->start <= ordered->first_sample);
	g_assert_true(ordered->first_sample <= ordered->end);
	return cut(recording, ordered);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_auto(Fd) fd = memfd_create("recording", MFD_CLOEXEC);
	g_assert_null(fd_write_all(fd, (struct span){ data, size }, "the input"));
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autoptr(Input) input = NULL;
	g_autoptr(Error) err = input_open(path, g_get_tmp_dir(), &input);
	if (err)
		return 0;

	FILE *out = fopen("/dev/null", "w");
	error_free(read_as_dump(input, out));
	error_free(read_as_import(input));
	fclose(out);
	return 0;
}
