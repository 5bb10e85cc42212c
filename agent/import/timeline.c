#include "agent/import/timeline.h"

#include "agent/import/progress.h"
#include "shared/perf/surplus.h"

/* From here up lie the times of `perf record --off-cpu`'s totals, and perf's "no time". */
#define FIRST_MADE_UP_TIME (~UINT64_C(0) << 32)

enum {
	RECORD_SIMPLEPERF_SPLIT = 32772,
	RECORD_SIMPLEPERF_SPLIT_END = 32773,
	RECORD_SIMPLEPERF_UNWINDING_RESULT = 32776,
};

struct reading {
	Timeline *timeline;
	Recording *recording;
	Progress *progress;
	uint64_t latest_time; /* for records that have none: they keep their place in the file */
	uint32_t split_type;  /* of the record whose pieces are being read, or 0 */
};

struct replay {
	const Timeline *timeline;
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
static struct error *sideband_read(struct reading *reading, const struct record *record,
				   uint64_t time)
{
	struct cursor fields = record_fields(record);
	struct mmap_record mmap;
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		TRY(mmap_record_parse(record, &mmap));
		mmap.time = is_real_time(time) ? time : 0;
		build_ids_note_mapping(reading->recording->metadata.build_ids, &mmap);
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
static struct error *reading_parse(struct reading *reading, const struct record *record,
				   uint64_t *time)
{
	const EventTable *events = reading->recording->metadata.events;
	if (record->type == PERF_RECORD_SAMPLE) {
		struct sample sample;
		TRY(sample_parse(events, record, &sample));
		keep_earliest(&reading->timeline->first_sample, sample.time);
		if (sample.event->attr.sample_type & PERF_SAMPLE_TIME)
			*time = sample.time;
		return NULL;
	}

	const struct event *event = NULL;
	struct origin origin;
	TRY(record_event(events, record, &event));
	TRY(record_origin(event, record, &origin));
	if (event->attr.sample_id_all && (event->attr.sample_type & PERF_SAMPLE_TIME))
		*time = origin.time == UINT64_MAX ? *time : origin.time;
	struct record bare = *record;
	bare.bytes.size -= record_trailer_size(event);
	return sideband_read(reading, &bare, *time);
}

/*
 * simpleperf can save the stack and the registers of a sample that it failed to unwind. It writes a
 * record of 64 KiB or more in pieces, of which the first starts with the record's own header.
 */
static bool reading_withholds(struct reading *reading, const struct record *record)
{
	uint32_t type = record->type;
	if (type == RECORD_SIMPLEPERF_SPLIT && !reading->split_type) {
		struct cursor piece = record_fields(record);
		reading->split_type = cursor_u32(&piece);
	}
	if (type == RECORD_SIMPLEPERF_SPLIT || type == RECORD_SIMPLEPERF_SPLIT_END)
		type = reading->split_type;
	if (record->type == RECORD_SIMPLEPERF_SPLIT_END)
		reading->split_type = 0;
	if (type != RECORD_SIMPLEPERF_UNWINDING_RESULT)
		return false;
	reading->timeline->withheld += record->type != RECORD_SIMPLEPERF_SPLIT;
	return true;
}

static struct error *reading_take(struct reading *reading, const struct record *record)
{
	Timeline *timeline = reading->timeline;
	progress_update(reading->progress, recording_position(reading->recording));
	if (record_is_structural(record->type) || reading_withholds(reading, record))
		return NULL;

	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES) {
		bool restates = false;
		TRY(loss_add(&timeline->loss, reading->recording->metadata.events, record,
			     &restates));
		if (restates)
			return NULL;
	}

	uint64_t time = reading->latest_time;
	if (record_is_from_kernel(record->type))
		TRY(reading_parse(reading, record, &time));
	if (is_real_time(time)) {
		reading->latest_time = time;
		keep_earliest(&timeline->start, time);
		timeline->end = MAX(timeline->end, time);
	}
	timeline->records++;
	return sorter_add(timeline->sorter, time, record->bytes);
}

static struct error *reading_visit(void *context, const struct record *record)
{
	struct reading *reading = context;
	const EventTable *events = reading->recording->metadata.events;

	/* Its id cannot be found before its end is, so its event is the one that asks for it. */
	for (unsigned i = 0; record_may_have_surplus(record) && i < event_table_count(events);
	     i++) {
		const struct event *event = event_table_at(events, i);
		if (!event->attr.ksymbol && !event->attr.bpf_event && !event->attr.text_poke)
			continue;

		struct record trimmed = record_without_surplus(*record, record_trailer_size(event));
		g_autofree uint8_t *copy = g_memdup2(trimmed.bytes.data, trimmed.bytes.size);
		trimmed.bytes.data = copy;
		record_restate_size(&trimmed);
		return reading_take(reading, &trimmed);
	}
	return reading_take(reading, record);
}

struct error *timeline_read(Recording *recording, const char *scratch_directory, Timeline **out)
{
	g_autoptr(Timeline) timeline = g_new0(Timeline, 1);
	timeline->loss = loss_new();
	timeline->sorter = sorter_new(&(struct sorter_options){ .directory = scratch_directory });

	g_auto(Progress) progress = progress_begin("reading", recording->input->size);
	struct reading reading = { timeline, recording, &progress };
	TRY(recording_read(recording, reading_visit, &reading));
	if (recording->metadata.counts_only)
		return error_new(ERROR_INVALID,
				 "not a recording of samples: it holds the counts of "
				 "`perf stat record`; use `perf record`");
	if (timeline->first_sample == 0)
		timeline->first_sample = timeline->start;
	*out = g_steal_pointer(&timeline);
	return NULL;
}

void timeline_free(Timeline *timeline)
{
	if (!timeline)
		return;
	loss_clear(&timeline->loss);
	sorter_free(timeline->sorter);
	g_free(timeline);
}

/* What was so from the start comes at time 0, and totals at made-up times: neither adds time. */
static struct error *replay_visit(void *context, uint64_t time, struct span bytes)
{
	struct replay *replay = context;
	struct cursor whole = cursor_over(bytes);
	struct record record;
	TRY(record_next(&whole, &record));
	progress_update(replay->progress, replay->records++);
	return pipeline_push(replay->pipeline, &record,
			     CLAMP(time, replay->timeline->start, replay->timeline->end));
}

struct error *timeline_replay(Timeline *timeline, Pipeline *pipeline)
{
	g_auto(Progress) progress = progress_begin("importing", timeline->records);
	struct replay replay = { timeline, pipeline, &progress };
	TRY(sorter_drain(timeline->sorter, replay_visit, &replay));

	g_autoptr(GArray) unreported = loss_unreported(&timeline->loss);
	for (unsigned i = 0; i < unreported->len; i++) {
		struct lost_record lost = g_array_index(unreported, struct lost_record, i);
		TRY(pipeline_add_loss(pipeline, lost.id, PERF_NO_ID, lost.count, timeline->end));
	}
	return pipeline_finish(pipeline, timeline->end);
}
