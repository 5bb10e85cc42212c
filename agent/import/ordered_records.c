#include "agent/import/ordered_records.h"

#include "agent/import/fingerprinter.h"
#include "agent/import/progress.h"
#include "shared/perf/stale_tail.h"

/* Times from here up are made up: those of `perf record --off-cpu`'s totals, and "no time". */
#define FIRST_MADE_UP_TIME (~UINT64_C(0) << 32)

enum {
	RECORD_SIMPLEPERF_SPLIT = 32772,
	RECORD_SIMPLEPERF_SPLIT_END = 32773,
	RECORD_SIMPLEPERF_UNWINDING_RESULT = 32776,
};

struct record_reader {
	OrderedRecords *ordered;
	Recording *recording;
	Progress *progress;
	Fingerprinter *fingerprinter;
	uint64_t latest_time; /* for records that have none: they keep their place in the file */
	uint32_t split_type;  /* of the record whose pieces are being read, or 0 */
};

struct replay {
	const OrderedRecords *ordered;
	Pipeline *pipeline;
	Progress *progress;
	uint64_t records;
};

static bool is_real_time(uint64_t time)
{
	return time > 0 && time < FIRST_MADE_UP_TIME;
}

static void keep_earliest(uint64_t *earliest, uint64_t time)
{
	if (is_real_time(time) && (*earliest == 0 || time < *earliest))
		*earliest = time;
}

/* record is without its trailer, which must not stand in for missing fields. */
static struct error *sideband_read(struct record_reader *reader, const struct record *record,
				   uint64_t time)
{
	struct cursor fields = record_fields(record);
	struct mmap_record mmap;
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		TRY(mmap_record_parse(record, &mmap));
		mmap.time = is_real_time(time) ? time : 0;
		build_ids_add_mapping(reader->recording->metadata.build_ids, &mmap);
		return NULL;
	case PERF_RECORD_COMM:
		return comm_record_parse(record, &(struct comm_record){ 0 });
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return task_record_parse(record, &(struct task_record){ 0 });
	case PERF_RECORD_CGROUP:
		return cgroup_record_parse(record, &(struct cgroup_record){ 0 });
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		return lost_record_parse(record, &(struct lost_record){ 0 });
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		cursor_array(&fields, 3, sizeof(uint64_t)); /* time, id and stream id */
		return cursor_check(&fields, "a THROTTLE record");
	case RECORD_CALLCHAIN_DEFERRED:
		cursor_u64(&fields); /* the cookie */
		cursor_array(&fields, cursor_u64(&fields), sizeof(uint64_t));
		return cursor_check(&fields, "a CALLCHAIN_DEFERRED record");
	default:
		return NULL;
	}
}

/* Parses a record of the kernel's, and sets *time if it has one. */
static struct error *reader_parse(struct record_reader *reader, const struct record *record,
				  uint64_t *time)
{
	const EventTable *events = reader->recording->metadata.events;
	if (record->type == PERF_RECORD_SAMPLE) {
		struct sample sample;
		TRY(sample_parse(events, record, &sample));
		keep_earliest(&reader->ordered->first_sample, sample.time);
		if (sample.event->attr.sample_type & PERF_SAMPLE_TIME)
			*time = sample.time;
		return NULL;
	}

	const struct event *event = NULL;
	struct sample_id sample_id;
	TRY(record_event(events, record, &event));
	TRY(record_sample_id(event, record, &sample_id));
	if (event->attr.sample_id_all && (event->attr.sample_type & PERF_SAMPLE_TIME))
		*time = sample_id.time == UINT64_MAX ? *time : sample_id.time;
	struct record bare = *record;
	bare.bytes.size -= record_trailer_size(event);
	return sideband_read(reader, &bare, *time);
}

/*
 * simpleperf can save the stack and the registers of a sample that it failed to unwind. It writes a
 * record of 64 KiB or more in pieces, of which the first starts with the record's own header.
 */
static bool reader_skips_stack_dump(struct record_reader *reader, const struct record *record)
{
	uint32_t type = record->type;
	if (type == RECORD_SIMPLEPERF_SPLIT && !reader->split_type) {
		struct cursor piece = record_fields(record);
		reader->split_type = cursor_u32(&piece);
	}
	if (type == RECORD_SIMPLEPERF_SPLIT || type == RECORD_SIMPLEPERF_SPLIT_END)
		type = reader->split_type;
	if (record->type == RECORD_SIMPLEPERF_SPLIT_END)
		reader->split_type = 0;
	if (type != RECORD_SIMPLEPERF_UNWINDING_RESULT)
		return false;
	reader->ordered->stack_dumps += record->type != RECORD_SIMPLEPERF_SPLIT;
	return true;
}

static struct error *reader_take(struct record_reader *reader, const struct record *record)
{
	OrderedRecords *ordered = reader->ordered;
	progress_update(reader->progress, recording_position(reader->recording));
	if (record_is_structural(record->type) || reader_skips_stack_dump(reader, record))
		return NULL;

	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES) {
		bool restates = false;
		TRY(loss_add(&ordered->loss, reader->recording->metadata.events, record,
			     &restates));
		if (restates)
			return NULL;
	}

	uint64_t time = reader->latest_time;
	if (record_is_from_kernel(record->type))
		TRY(reader_parse(reader, record, &time));
	if (is_real_time(time)) {
		reader->latest_time = time;
		keep_earliest(&ordered->start, time);
		ordered->end = MAX(ordered->end, time);
	}
	ordered->records++;
	return sorter_add(ordered->sorter, time, record->bytes);
}

static struct error *reader_visit(void *context, const struct record *record)
{
	struct record_reader *reader = context;
	const EventTable *events = reader->recording->metadata.events;

	fingerprinter_add(reader->fingerprinter, record);

	/*
	 * A stale tail hides the record's id, so its event is taken to be the one that asks for
	 * such records.
	 */
	for (unsigned i = 0; record_may_have_stale_tail(record) && i < event_table_count(events);
	     i++) {
		const struct event *event = event_table_at(events, i);
		if (!event->attr.ksymbol && !event->attr.bpf_event && !event->attr.text_poke)
			continue;

		struct record trimmed =
			record_without_stale_tail(*record, record_trailer_size(event));
		g_autofree uint8_t *copy = g_memdup2(trimmed.bytes.data, trimmed.bytes.size);
		trimmed.bytes.data = copy;
		record_restate_size(&trimmed);
		return reader_take(reader, &trimmed);
	}
	return reader_take(reader, record);
}

struct error *ordered_records_read(Recording *recording, const char *scratch_directory,
				   OrderedRecords **out)
{
	g_autoptr(OrderedRecords) ordered = g_new0(OrderedRecords, 1);
	ordered->loss = loss_new();
	ordered->sorter = sorter_new(&(struct sorter_options){ .directory = scratch_directory });

	g_auto(Progress) progress = progress_begin("reading", recording->input->size);
	g_autoptr(Fingerprinter) fingerprinter = fingerprinter_new(recording);
	struct record_reader reader = { ordered, recording, &progress, fingerprinter };
	TRY(recording_read(recording, reader_visit, &reader));
	if (recording->metadata.counts_only)
		return error_new(ERROR_INVALID,
				 "not a recording of samples: it holds the counts of "
				 "`perf stat record`; use `perf record`");
	if (ordered->first_sample == 0)
		ordered->first_sample = ordered->start;
	ordered->fingerprint = fingerprinter_finish(fingerprinter);
	*out = g_steal_pointer(&ordered);
	return NULL;
}

void ordered_records_free(OrderedRecords *ordered)
{
	if (!ordered)
		return;
	fingerprint_free(ordered->fingerprint);
	loss_clear(&ordered->loss);
	sorter_free(ordered->sorter);
	g_free(ordered);
}

/* Synthesized records have time 0, and off-CPU totals made-up times. Neither extends the span. */
static struct error *replay_visit(void *context, uint64_t time, struct span bytes)
{
	struct replay *replay = context;
	struct cursor whole = cursor_over(bytes);
	struct record record;
	TRY(record_next(&whole, &record));
	progress_update(replay->progress, replay->records++);
	return pipeline_push(replay->pipeline, &record,
			     CLAMP(time, replay->ordered->start, replay->ordered->end));
}

struct error *ordered_records_replay(OrderedRecords *ordered, Pipeline *pipeline)
{
	g_auto(Progress) progress = progress_begin("importing", ordered->records);
	struct replay replay = { ordered, pipeline, &progress };
	TRY(sorter_drain(ordered->sorter, replay_visit, &replay));

	g_autoptr(GArray) unreported = loss_unreported(&ordered->loss);
	for (unsigned i = 0; i < unreported->len; i++) {
		struct lost_record lost = g_array_index(unreported, struct lost_record, i);
		TRY(pipeline_add_loss(pipeline, lost.id, PERF_NO_ID, lost.count, ordered->end));
	}
	return pipeline_finish(pipeline, ordered->end);
}
