#include "agent/import/recording.h"

#include <inttypes.h>

#include "agent/events/generic.h"
#include "shared/log.h"

struct error *recording_open(Input *input, Recording **out)
{
	if (input->is_chunk)
		return error_new(ERROR_INVALID,
				 "not a perf.data: it is a chunk of perfleet's; "
				 "`perfleet-agent flush` sends the chunks of a spool");

	g_autoptr(Recording) recording = g_new0(Recording, 1);
	recording->input = input;
	metadata_init(&recording->metadata);
	TRY(file_header_read(input_file_at(input, 0), &recording->layout, &recording->metadata));
	if (recording->metadata.has_thread_files)
		TRY(input_add_thread_files(input));
	*out = g_steal_pointer(&recording);
	return NULL;
}

void recording_free(Recording *recording)
{
	if (!recording)
		return;
	record_stream_free(recording->stream);
	metadata_clear(&recording->metadata);
	g_free(recording);
}

uint64_t recording_position(const Recording *recording)
{
	return recording->earlier_files_size + record_stream_offset(recording->stream);
}

static struct error *recording_read_stream(Recording *recording, record_visitor *visit,
					   void *context)
{
	for (;;) {
		struct record record;
		TRY(record_stream_next(recording->stream, &record));
		if (record.bytes.size == 0)
			return NULL;
		TRY(metadata_read_record(&recording->metadata, &record));
		TRY(visit(context, &record));
	}
}

/* The files after the first hold records and nothing else. */
static struct error *recording_read_file(Recording *recording, unsigned index,
					 record_visitor *visit, void *context)
{
	struct stream_extent extent = recording->layout.records;
	extent.file = input_file_at(recording->input, index);
	if (index > 0) {
		extent.start = 0;
		extent.end = extent.file->size;
		extent.open_ended = true;
	}
	record_stream_free(recording->stream);
	recording->file_index = index;
	recording->stream =
		record_stream_new(&extent, recording->metadata.events, &recording->skipped);

	struct error *err = recording_read_stream(recording, visit, context);
	err = error_wrap(err, "at byte %" PRIu64, record_stream_offset(recording->stream));
	recording->earlier_files_size += extent.file->size;
	return recording->input->is_directory ? error_wrap(err, "%s", extent.file->name) : err;
}

struct error *recording_read(Recording *recording, record_visitor *visit, void *context)
{
	for (unsigned i = 0; i < recording->input->files->len; i++)
		TRY(recording_read_file(recording, i, visit, context));

	EventTable *events = recording->metadata.events;
	if (event_table_count(events) == 0)
		return error_new(ERROR_INVALID,
				 "not a whole perf.data: it ends before it describes any event");
	for (unsigned i = 0; i < event_table_count(events); i++) {
		struct event *event = event_table_at(events, i);
		g_autofree char *name = generic_event_display_name(event);
		event_set_name(event, name);
	}
	return NULL;
}

void recording_warn(const Recording *recording, const char *name)
{
	const struct file_layout *layout = &recording->layout;
	uint64_t trailing = recording->skipped.trailing_bytes;
	if (layout->unfinished)
		log_warning("%s: the recording was not finished (was perf killed?): %" PRIu64
			    " bytes after its last whole record were cut, and its event names and "
			    "build-ids are missing",
			    name, trailing);
	else if (layout->missing_bytes)
		log_warning("%s: the file is truncated: %" PRIu64 " bytes of records were cut, of "
			    "which %" PRIu64 " are there but no whole record, and its event names "
			    "and build-ids are missing",
			    name, layout->missing_bytes + trailing, trailing);
	else if (layout->truncated)
		log_warning("%s: the file is truncated after its records: none was cut, but event "
			    "names and build-ids may be missing",
			    name);
	else if (trailing)
		log_warning("%s: the last %" PRIu64 " bytes are no whole record, and were cut",
			    name, trailing);

	if (recording->metadata.damage)
		log_warning(
			"%s: event names or build-ids may be missing, as part of its header is damaged: %s",
			name, recording->metadata.damage->message);
	if (recording->skipped.aux_bytes)
		log_warning("%s: %" PRIu64 " bytes of hardware trace were left out, from AUXTRACE "
			    "records of more than %d MiB",
			    name, recording->skipped.aux_bytes, STREAM_RECORD_MAX_SIZE >> 20);
}
