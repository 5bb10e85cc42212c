#include "collector/export/feed.h"

#include "shared/perf/sample.h"

static struct record record_at(const Feed *feed, size_t offset)
{
	const uint8_t *at = feed->chunk->parts.body.data + offset;
	struct perf_event_header header;

	memcpy(&header, at, sizeof(header));
	return (struct record){ header.type, header.misc, { at, header.size } };
}

/* The smallest sample is as long as the smallest other record: a header and four words. */
static bool has_normal_size(const struct record *record)
{
	return record->bytes.size >= RECORD_HEADER_SIZE + NORMAL_TRAILER_SIZE;
}

static uint64_t time_of(const struct record *record)
{
	size_t offset = record->type == PERF_RECORD_SAMPLE
				? NORMAL_SAMPLE_TIME
				: record->bytes.size - NORMAL_TRAILER_SIZE + sizeof(uint64_t);

	return load_u64(record->bytes.data + offset);
}

enum {
	RECENT_MAPPINGS = 16
};

struct recent_mapping {
	uint64_t time, start, size;
};

/* When a process or a thread was last sampled, and last changed. */
struct history {
	uint64_t sampled, changed;
	uint64_t mapped;  /* a process's last MMAP2 */
	GArray *mappings; /* its last few, which change only the frames in them; or NULL */
};

struct histories {
	const EventTable *events;
	GHashTable *processes, *threads;
};

static void history_free(void *data)
{
	struct history *history = data;

	g_clear_pointer(&history->mappings, g_array_unref);
	g_free(history);
}

static struct history *history_of(GHashTable *histories, const uint8_t *id)
{
	void *key = GUINT_TO_POINTER(load_u32(id));
	struct history *history = g_hash_table_lookup(histories, key);

	if (!history) {
		history = g_new0(struct history, 1);
		g_hash_table_insert(histories, key, history);
	}
	return history;
}

static void hold_use(struct history *history, uint64_t *time)
{
	*time = MAX(*time, history->changed);
	history->sampled = MAX(history->sampled, *time);
}

static void hold_change(struct history *history, uint64_t *time)
{
	*time = MAX(MAX(*time, history->mapped), MAX(history->sampled, history->changed));
	history->changed = *time;
}

/* A return address may lie just past the end. */
static bool has_frame_in(const struct sample *sample, const struct recent_mapping *mapping)
{
	for (size_t i = 0; i < sample_depth(sample); i++) {
		if (sample_entry(sample, i) - mapping->start <= mapping->size)
			return true;
	}
	return sample->ip - mapping->start <= mapping->size;
}

static void hold_sample(struct histories *histories, const struct record *record, uint64_t *time)
{
	const uint8_t *ids = record->bytes.data + NORMAL_SAMPLE_PID;
	struct history *process = history_of(histories->processes, ids);
	struct history *thread = history_of(histories->threads, ids + sizeof(uint32_t));

	if (*time < process->mapped) {
		struct sample sample;
		g_autoptr(Error) err = sample_parse(histories->events, record, &sample);

		for (unsigned i = 0; i < process->mappings->len; i++) {
			const struct recent_mapping *mapping =
				&g_array_index(process->mappings, struct recent_mapping, i);
			if (err || has_frame_in(&sample, mapping))
				*time = MAX(*time, mapping->time);
		}
	}
	*time = MAX(*time, thread->changed);
	hold_use(process, time);
	hold_use(thread, time);
}

static void hold_mmap(struct history *process, const uint8_t *fields, uint64_t *time)
{
	*time = MAX(MAX(*time, process->mapped), MAX(process->sampled, process->changed));
	process->mapped = *time;

	struct recent_mapping mapping = { *time, load_u64(fields + sizeof(uint64_t)),
					  load_u64(fields + 2 * sizeof(uint64_t)) };
	if (!process->mappings)
		process->mappings = g_array_new(false, false, sizeof(mapping));
	if (process->mappings->len == RECENT_MAPPINGS) {
		process->changed =
			MAX(process->changed,
			    g_array_index(process->mappings, struct recent_mapping, 0).time);
		g_array_remove_index(process->mappings, 0);
	}
	g_array_append_val(process->mappings, mapping);
}

static void hold_fork(struct histories *histories, const uint8_t *fields, uint64_t *time)
{
	const uint8_t *parent_pid = fields + sizeof(uint32_t), *tid = fields + sizeof(uint64_t);
	struct history *parent = history_of(histories->processes, parent_pid);

	*time = MAX(*time, parent->mapped);
	hold_use(parent, time);
	hold_use(history_of(histories->threads, tid + sizeof(uint32_t)), time);
	hold_change(history_of(histories->threads, tid), time);
	if (load_u32(fields) != load_u32(parent_pid))
		hold_change(history_of(histories->processes, fields), time);
}

static void hold_in_order(struct histories *histories, const struct record *record, uint64_t *time)
{
	const uint8_t *fields = record->bytes.data + RECORD_HEADER_SIZE;
	struct history *process;

	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		hold_sample(histories, record, time);
		break;
	case PERF_RECORD_FORK:
		hold_fork(histories, fields, time);
		break;
	case PERF_RECORD_MMAP2:
		hold_mmap(history_of(histories->processes, fields), fields, time);
		break;
	case PERF_RECORD_COMM:
		process = history_of(histories->processes, fields);
		if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
			hold_change(process, time);
		*time = MAX(*time, process->changed);
		hold_change(history_of(histories->threads, fields + sizeof(uint32_t)), time);
		break;
	case PERF_RECORD_CGROUP:
		*time = 0;
		break;
	default:
		break;
	}
}

static int step_compare(const void *left, const void *right)
{
	const struct step *a = left, *b = right;

	return (a->time > b->time) - (a->time < b->time);
}

/*
 * The API names samples by the order of the body. So a straggler goes back to its own time, but
 * never past a record that would change its names. The sort is stable.
 */
static void sort_steps(Feed *feed)
{
	g_autoptr(GHashTable) processes = g_hash_table_new_full(NULL, NULL, NULL, history_free);
	g_autoptr(GHashTable) threads = g_hash_table_new_full(NULL, NULL, NULL, history_free);
	struct histories histories = { feed->chunk->events, processes, threads };

	for (unsigned i = 0; i < feed->steps->len; i++) {
		struct step *step = &g_array_index(feed->steps, struct step, i);
		const struct record record = record_at(feed, step->offset);

		hold_in_order(&histories, &record, &step->time);
	}
	g_array_sort(feed->steps, step_compare);
}

static struct error *list_steps(Feed *feed)
{
	struct cursor records = cursor_over(feed->chunk->parts.body);
	uint64_t latest = 0;
	bool ordered = true;

	while (cursor_left(&records)) {
		struct step step = { .offset = records.offset };
		struct record record;

		TRY(record_next(&records, &record));
		if (!chunk_body_allows(record.type) || !has_normal_size(&record))
			return error_new(ERROR_DAMAGED, "a stored chunk is not in normal form");
		step.time = time_of(&record);
		ordered = ordered && step.time >= latest;
		latest = step.time;
		g_array_append_val(feed->steps, step);
	}
	if (!ordered)
		sort_steps(feed);
	return NULL;
}

static struct error *apply_head(Feed *feed)
{
	for (struct cursor records = cursor_over(feed->chunk->parts.head); cursor_left(&records);) {
		struct record record;

		TRY(record_next(&records, &record));
		TRY(machine_apply(feed->machine, &record));
	}
	return NULL;
}

struct error *feed_open(Survey *survey, unsigned stream, Feed **opened)
{
	g_autoptr(Feed) feed = g_new0(Feed, 1);

	*opened = NULL;
	feed->stream = &survey->streams[stream];
	feed->machine = machine_new();
	feed->steps = g_array_new(false, false, sizeof(struct step));
	TRY(replay_next(survey->replay, stream, &feed->chunk, &feed->map));
	if (!feed->chunk)
		return NULL;
	TRY(merged_events_bind(survey->events, stream, feed->chunk, &feed->bindings));
	TRY(apply_head(feed));
	TRY(list_steps(feed));
	*opened = g_steal_pointer(&feed);
	return NULL;
}

void feed_free(Feed *feed)
{
	if (!feed)
		return;
	g_clear_pointer(&feed->bindings, g_ptr_array_unref);
	g_clear_pointer(&feed->chunk, chunk_free);
	g_array_unref(feed->steps);
	machine_free(feed->machine);
	g_free(feed);
}

struct record feed_take(Feed *feed)
{
	return record_at(feed, g_array_index(feed->steps, struct step, feed->next++).offset);
}

struct error *feed_apply(Feed *feed, const struct record *record)
{
	for (unsigned i = 0; i < RECENT_THREADS; i++)
		feed->recent[i].epoch = 0;
	memset(&feed->kernel_move, 0, sizeof(feed->kernel_move));
	memset(&feed->cgroup, 0, sizeof(feed->cgroup));
	return machine_apply(feed->machine, record);
}

size_t feed_memory(const Feed *feed)
{
	/* The machine takes about twice the room of the records that describe it. */
	return sizeof(*feed) + feed->chunk->storage->len + 2 * feed->chunk->parts.head.size +
	       feed->steps->len * sizeof(struct step);
}

struct error *trailer_read(const struct chunk *chunk, const struct record *record,
			   const struct event **event, struct origin *origin)
{
	TRY(record_event(chunk->events, record, event));
	return record_origin(*event, record, origin);
}

struct error *loss_read(const struct chunk *chunk, const struct record *record, struct loss *loss)
{
	struct lost_record lost;

	TRY(trailer_read(chunk, record, &loss->event, &loss->origin));
	TRY(lost_record_parse(record, &lost));
	loss->count = lost.count;
	if (record->type == PERF_RECORD_LOST) {
		loss->event = event_table_find(chunk->events, lost.id) ?: loss->event;
		loss->origin.id = lost.id;
	}
	return NULL;
}
