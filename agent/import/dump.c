/* The `dump` command prints a perf.data, a chunk or a batch of tombstones as text. */
#include <errno.h>
#include <inttypes.h>

#include "agent/delivery/tombstones.h"
#include "agent/import/import.h"
#include "agent/import/print.h"
#include "agent/import/recording.h"
#include "shared/chunk/chunk.h"
#include "shared/files.h"
#include "shared/units.h"

struct dump {
	FILE *out;
	const EventTable *events;
	DumpTotals *totals; /* NULL while records do not count */
};

static struct error *dump_record(void *context, const struct record *record)
{
	struct dump *dump = context;
	TRY(print_record(dump->out, dump->events, record));
	return dump->totals ? dump_totals_add(dump->totals, record) : NULL;
}

static void print_fact(FILE *out, const char *key, const char *value)
{
	if (!value || !value[0])
		return;
	fprintf(out, "%s: ", key);
	print_escaped(out, value);
	fputc('\n', out);
}

static void print_events(FILE *out, const EventTable *events)
{
	for (unsigned i = 0; i < event_table_count(events); i++)
		print_event(out, event_table_at(events, i));
}

static void print_header(FILE *out, const Recording *recording)
{
	const struct metadata *metadata = &recording->metadata;
	fputs("\n# recording\n", out);
	print_fact(out, "mode", recording->layout.pipe_mode ? "pipe" : "file");
	print_fact(out, "endianness", metadata->big_endian ? "big" : "little");
	print_fact(out, "hostname", metadata->hostname);
	print_fact(out, "arch", metadata->arch);
	print_fact(out, "kernel_release", metadata->kernel_release);
	print_fact(out, "perf_version", metadata->perf_version);
	if (metadata->has_clock_data) {
		g_autofree char *wall = format_time((int64_t)metadata->clock_wall_ns);
		fprintf(out, "clock_data: perf_ns=%" PRIu64 " wall=%s\n", metadata->clock_perf_ns,
			wall);
	}
	print_events(out, metadata->events);
}

/* What the recording says of itself comes last, since in pipe mode the records say it. */
static struct error *dump_recording(FILE *out, Input *input, const char *name)
{
	g_autoptr(Recording) recording = NULL;
	TRY(recording_open(input, &recording));
	g_autoptr(DumpTotals) totals = dump_totals_new(recording->metadata.events);
	struct dump dump = { out, recording->metadata.events, totals };
	fputs("# records\n", out);
	TRY(recording_read(recording, dump_record, &dump));
	print_header(out, recording);
	dump_totals_print(totals, out);
	if (recording->skipped.trailing_bytes)
		fprintf(out, "trailing_bytes: %" PRIu64 "\n", recording->skipped.trailing_bytes);
	fflush(out);
	recording_warn(recording, name);
	return NULL;
}

static void print_json(FILE *out, const char *key, const json_t *value)
{
	if (!value)
		return;
	fprintf(out, "%s: ", key);
	json_dumpf(value, out, JSON_ENSURE_ASCII | JSON_SORT_KEYS);
	fputc('\n', out);
}

static void print_anchor(FILE *out, const char *key, const struct clock_anchor *anchor)
{
	g_autofree char *wall = format_time(anchor->wall_ns);
	fprintf(out,
		"%s: perf_ns=%" PRIu64 " monotonic_ns=%" PRIu64 " boot_ns=%" PRIu64
		" wall=%s counter=%" PRIu64 "\n",
		key, anchor->perf_ns, anchor->monotonic_ns, anchor->boot_ns, wall, anchor->counter);
}

static void print_counts(FILE *out, const char *scope, const char *event,
			 const struct event_counts *counts)
{
	fprintf(out, "%s ", scope);
	print_escaped(out, event);
	fprintf(out,
		": samples=%" PRIu64 " period=%" PRIu64 " lost_events=%" PRIu64
		" lost_samples=%" PRIu64 "\n",
		counts->samples, counts->period, counts->lost_events, counts->lost_samples);
}

static void print_envelope(FILE *out, const Envelope *envelope)
{
	fputs("# envelope\n", out);
	print_fact(out, "host", envelope->host);
	print_json(out, "labels", envelope->labels);
	print_fact(out, "boot_id", envelope->boot_id);
	print_fact(out, "arch", envelope->arch);
	print_fact(out, "kernel_release", envelope->kernel_release);
	print_fact(out, "stream_id", envelope->stream_id);
	fprintf(out, "sequence: %" PRIu64 "\n", envelope->sequence);
	print_fact(out, "last", envelope->last ? "true" : "false");
	print_fact(out, "imported", envelope->imported ? "true" : "false");
	print_fact(out, "dropped", envelope->dropped ? "true" : "false");
	fprintf(out, "span: start_ns=%" PRIu64 " end_ns=%" PRIu64 "\n", envelope->start_ns,
		envelope->end_ns);
	print_anchor(out, "origin", &envelope->origin);
	if (!envelope->imported)
		print_anchor(out, "anchor", &envelope->anchor);
	fprintf(out, "cut: bytes=%" PRIu64 " ns=%" PRIu64 "\n", envelope->cut_bytes,
		envelope->cut_ns);
	print_json(out, "status", envelope->status);
	for (size_t i = 0; i < json_array_size(envelope->pods); i++)
		print_json(out, "pod", json_array_get(envelope->pods, i));
	for (unsigned i = 0; i < envelope->events->len; i++) {
		const struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, i);
		print_counts(out, "chunk", event->name, &event->chunk);
		print_counts(out, "stream", event->name, &event->stream);
	}
}

static struct error *dump_part(struct dump *dump, const char *title, struct span part, size_t first)
{
	fprintf(dump->out, "\n# %s\n", title);
	struct cursor records = cursor_over(part);
	cursor_span(&records, first);
	while (cursor_left(&records)) {
		struct record record;
		TRY(record_next(&records, &record));
		TRY(dump_record(dump, &record));
	}
	return NULL;
}

static struct error *dump_foreign(struct dump *dump, struct span part)
{
	if (part.size)
		fputs("\n# imported records that perf 6.1 cannot read\n", dump->out);
	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		uint64_t time = 0;
		struct record record;
		char buffer[RECORD_NAME_SIZE];
		TRY(chunk_next_foreign(&records, &time, &record));
		fprintf(dump->out, "%s size=%zu time=%" PRIu64 ".%09" PRIu64 "\n",
			record_type_name(record.type, buffer), record.bytes.size,
			time / NS_PER_SECOND, time % NS_PER_SECOND);
		TRY(dump_totals_add(dump->totals, &record));
	}
	return NULL;
}

static struct error *dump_chunk(FILE *out, const struct input_file *file)
{
	if (file->size > CHUNK_MAX_SIZE)
		return error_new(ERROR_LIMIT, "not a chunk: it is larger than %d MiB",
				 CHUNK_MAX_SIZE >> 20);
	g_autofree uint8_t *bytes = g_malloc(file->size);
	TRY(fd_read_at(file->fd, 0, bytes, file->size, file->name));
	g_autoptr(Chunk) chunk = NULL;
	TRY(chunk_open((struct span){ bytes, file->size }, &chunk));
	print_envelope(out, chunk->envelope);
	print_events(out, chunk->events);

	g_autoptr(DumpTotals) totals = dump_totals_new(chunk->events);
	struct dump counted = { out, chunk->events, totals };
	struct dump uncounted = { out, chunk->events };
	if (chunk->envelope->dropped) {
		fputs("\n# a tombstone: a full spool dropped this chunk's records\n", out);
	} else {
		TRY(dump_part(&counted, "preamble", chunk->parts.preamble, PERF_PIPE_HEADER_SIZE));
		TRY(dump_part(&uncounted, "head, repeated from earlier and not counted",
			      chunk->parts.head, 0));
		TRY(dump_part(&counted, "records", chunk->parts.body, 0));
		TRY(dump_foreign(&counted, chunk->parts.foreign));
	}
	dump_totals_print(totals, out);
	return NULL;
}

/* A spool keeps the tombstones of a stream in one file, which only its name tells. */
static struct error *dump_tombstones(FILE *out, const char *path)
{
	g_autoptr(GBytes) batch = NULL;
	g_autoptr(GByteArray) tombstones = NULL;
	TRY(file_read(path, CHUNK_MAX_SIZE, &batch));
	TRY(tombstones_unpack(span_of_bytes(batch), &tombstones));
	for (struct cursor rest = cursor_over(span_of_array(tombstones)); cursor_left(&rest);) {
		g_autoptr(Envelope) envelope = NULL;
		TRY(envelope_read(&rest, &envelope));
		print_envelope(out, envelope);
		fputc('\n', out);
	}
	return NULL;
}

static struct error *dump_path(FILE *out, const char *path)
{
	if (g_str_has_suffix(path, ".dropped"))
		return dump_tombstones(out, path);

	g_autoptr(Input) input = NULL;
	TRY(input_open(path, g_get_tmp_dir(), &input));
	return input->is_chunk ? dump_chunk(out, input_file_at(input, 0))
			       : dump_recording(out, input, input_name(path));
}

struct error *dump_run(const char *path)
{
	TRY(error_wrap(dump_path(stdout, path), "%s", input_name(path)));
	if (fflush(stdout) != 0 || ferror(stdout))
		return error_errno(errno, "writing to standard output");
	return NULL;
}
