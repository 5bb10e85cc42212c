/* Verifies a chunk's records, so that no later reader meets an error in them. */
#include <inttypes.h>

#include "shared/chunk/chunk.h"
#include "shared/perf/machine.h"
#include "shared/perf/sample.h"
#include "shared/perf/sideband.h"

/*
 * A fork shares its parent's tree of mappings, and copies a path of it for each one that it adds.
 */
enum {
	MAPPING_WORK_MAX = 4000000
};

static struct error *misplaced(const struct record *record, const char *part)
{
	char name[RECORD_NAME_SIZE];

	return error_new(ERROR_INVALID, "a %s record has no place in a chunk's %s",
			 record_type_name(record->type, name), part);
}

static struct error *count_loss(const EventTable *events, const struct record *record,
				const struct event *writer, struct event_counts *counts)
{
	struct lost_record lost;

	TRY(lost_record_parse(record, &lost));
	if (record->type == PERF_RECORD_LOST_SAMPLES) {
		if (!(record->misc & MISC_LOST_SAMPLES_BPF))
			counts[writer->index].lost_samples += lost.count;
		return NULL;
	}

	const struct event *event = event_table_find(events, lost.id);
	if (!event)
		return error_new(ERROR_INVALID,
				 "a LOST record has the id %" PRIu64 ", which no event lists",
				 lost.id);
	counts[event->index].lost_events += lost.count;
	return NULL;
}

static struct error *verify_sideband(const EventTable *events, const struct record *whole,
				     struct event_counts *counts)
{
	const struct event *event = NULL;
	struct sample_id sample_id;

	TRY(record_event(events, whole, &event));
	TRY(record_sample_id(event, whole, &sample_id));

	/* The fields must end before the trailer. */
	struct record record = *whole;
	record.bytes.size -= NORMAL_TRAILER_SIZE;
	switch (record.type) {
	case PERF_RECORD_MMAP2:
		return mmap_record_parse(&record, &(struct mmap_record){ 0 });
	case PERF_RECORD_COMM:
		return comm_record_parse(&record, &(struct comm_record){ 0 });
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return task_record_parse(&record, &(struct task_record){ 0 });
	case PERF_RECORD_CGROUP:
		return cgroup_record_parse(&record, &(struct cgroup_record){ 0 });
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		return count_loss(events, &record, event, counts);
	default:
		return NULL;
	}
}

static struct error *verify_sample(const struct chunk *chunk, const struct record *record,
				   struct event_counts *counts)
{
	struct sample sample;

	TRY(sample_parse(chunk->events, record, &sample));
	if (sample.time < chunk->envelope->start_ns || sample.time > chunk->envelope->end_ns)
		return error_new(ERROR_INVALID,
				 "a sample's time, %" PRIu64 ", lies outside the envelope's span",
				 sample.time);
	if (sample_depth(&sample) > STACK_DEPTH_MAX)
		return error_new(ERROR_LIMIT,
				 "a stack has %zu entries, and the limit of stack depth is %d",
				 sample_depth(&sample), STACK_DEPTH_MAX);
	counts[sample.event->index].samples++;
	counts[sample.event->index].period += sample.period;
	return NULL;
}

static struct error *follow(Machine *machine, const struct record *record)
{
	TRY(machine_apply(machine, record));
	if (machine_work(machine) > MAPPING_WORK_MAX)
		return error_new(
			ERROR_LIMIT,
			"following its processes passes the limit of %d copied mappings: lower --chunk-bytes",
			MAPPING_WORK_MAX);
	return NULL;
}

static struct error *verify_records(const struct chunk *chunk, bool head, Machine *machine,
				    struct event_counts *counts)
{
	struct cursor records = cursor_over(head ? chunk->parts.head : chunk->parts.body);

	while (cursor_left(&records)) {
		struct record record;

		TRY(record_next(&records, &record));
		if (head && record.type != PERF_RECORD_MMAP2 && record.type != PERF_RECORD_COMM &&
		    record.type != PERF_RECORD_CGROUP)
			return misplaced(&record, "head");
		if (!chunk_body_allows(record.type))
			return misplaced(&record, "body");
		if (record.bytes.size % sizeof(uint64_t))
			return error_new(ERROR_INVALID, "a record's size, %zu, is no multiple of 8",
					 record.bytes.size);
		if (record.type == PERF_RECORD_SAMPLE)
			TRY(verify_sample(chunk, &record, counts));
		else
			TRY(verify_sideband(chunk->events, &record, counts)
				    ?: follow(machine, &record));
	}
	return NULL;
}

static struct error *verify_foreign(const struct chunk *chunk)
{
	for (struct cursor records = cursor_over(chunk->parts.foreign); cursor_left(&records);) {
		struct record record;
		uint64_t time;

		TRY(chunk_next_foreign(&records, &time, &record));
		if (chunk_body_allows(record.type))
			return misplaced(&record, "foreign part");
	}
	return NULL;
}

struct error *chunk_verify(const struct chunk *chunk)
{
	const GArray *listed = chunk->envelope->events;
	g_autofree struct event_counts *counts = g_new0(struct event_counts, listed->len);
	g_autoptr(Machine) machine = machine_new();

	if (chunk->envelope->dropped)
		return NULL;
	TRY(verify_records(chunk, true, machine, counts));
	TRY(verify_records(chunk, false, machine, counts));
	TRY(verify_foreign(chunk));
	for (unsigned i = 0; i < listed->len; i++) {
		const struct envelope_event *event =
			&g_array_index(listed, struct envelope_event, i);

		/* No record stands for it. */
		counts[i].unsampled_ns = event->chunk.unsampled_ns;
		if (memcmp(&event->chunk, &counts[i], sizeof(counts[i])) != 0)
			return error_new(
				ERROR_INVALID,
				"the envelope's counts for %s are not those of the records (%" PRIu64
				" samples, and it says %" PRIu64 ")",
				event->name, counts[i].samples, event->chunk.samples);
	}
	return NULL;
}
