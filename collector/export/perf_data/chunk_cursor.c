#include "collector/export/perf_data/chunk_cursor.h"

static struct record record_at(const ChunkCursor *cursor, size_t offset)
{
	return normal_record_at(cursor->chunk->parts.body.data + offset);
}

/* The smallest sample is as long as the smallest other record: a header and four words. */
static bool has_normal_size(const struct record *record)
{
	return record->bytes.size >= RECORD_HEADER_SIZE + NORMAL_TRAILER_SIZE;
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

static void constrain_use(struct history *history, uint64_t *time)
{
	*time = MAX(*time, history->changed);
	history->sampled = MAX(history->sampled, *time);
}

static void constrain_change(struct history *history, uint64_t *time)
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

static void constrain_sample(struct histories *histories, const struct record *record,
			     uint64_t *time)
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
	constrain_use(process, time);
	constrain_use(thread, time);
}

static void constrain_mmap(struct history *process, const uint8_t *fields, uint64_t *time)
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

static void constrain_fork(struct histories *histories, const uint8_t *fields, uint64_t *time)
{
	const uint8_t *parent_pid = fields + sizeof(uint32_t), *tid = fields + sizeof(uint64_t);
	struct history *parent = history_of(histories->processes, parent_pid);

	*time = MAX(*time, parent->mapped);
	constrain_use(parent, time);
	constrain_use(history_of(histories->threads, tid + sizeof(uint32_t)), time);
	constrain_change(history_of(histories->threads, tid), time);
	if (load_u32(fields) != load_u32(parent_pid))
		constrain_change(history_of(histories->processes, fields), time);
}

static void constrain_record(struct histories *histories, const struct record *record,
			     uint64_t *time)
{
	const uint8_t *fields = record->bytes.data + RECORD_HEADER_SIZE;
	struct history *process;

	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		constrain_sample(histories, record, time);
		break;
	case PERF_RECORD_FORK:
		constrain_fork(histories, fields, time);
		break;
	case PERF_RECORD_MMAP2:
		constrain_mmap(history_of(histories->processes, fields), fields, time);
		break;
	case PERF_RECORD_COMM:
		process = history_of(histories->processes, fields);
		if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
			constrain_change(process, time);
		*time = MAX(*time, process->changed);
		constrain_change(history_of(histories->threads, fields + sizeof(uint32_t)), time);
		break;
	case PERF_RECORD_CGROUP:
		*time = 0;
		break;
	default:
		break;
	}
}

static int record_ref_compare(const void *left, const void *right)
{
	const struct record_ref *a = left, *b = right;

	return (a->time > b->time) - (a->time < b->time);
}

/*
 * A query names samples by the order of the body. So a late record is sorted back to its own time,
 * but never past a record that would change its names. The constrain_ functions raise a record's
 * time to keep that rule. The sort is stable.
 */
static void sort_records(ChunkCursor *cursor)
{
	g_autoptr(GHashTable) processes = g_hash_table_new_full(NULL, NULL, NULL, history_free);
	g_autoptr(GHashTable) threads = g_hash_table_new_full(NULL, NULL, NULL, history_free);
	struct histories histories = { cursor->chunk->events, processes, threads };

	for (unsigned i = 0; i < cursor->order->len; i++) {
		struct record_ref *ref = &g_array_index(cursor->order, struct record_ref, i);
		const struct record record = record_at(cursor, ref->offset);

		constrain_record(&histories, &record, &ref->time);
	}
	g_array_sort(cursor->order, record_ref_compare);
}

static struct error *index_records(ChunkCursor *cursor)
{
	struct cursor records = cursor_over(cursor->chunk->parts.body);
	uint64_t latest = 0;
	bool ordered = true;

	while (cursor_left(&records)) {
		struct record_ref ref = { .offset = records.offset };
		struct record record;

		TRY(record_next(&records, &record));
		if (!chunk_body_allows(record.type) || !has_normal_size(&record))
			return error_new(ERROR_DAMAGED, "a stored chunk is not in normal form");
		ref.time = normal_record_time(&record);
		ordered = ordered && ref.time >= latest;
		latest = ref.time;
		g_array_append_val(cursor->order, ref);
	}
	if (!ordered)
		sort_records(cursor);
	return NULL;
}

static struct error *apply_head(ChunkCursor *cursor)
{
	for (struct cursor records = cursor_over(cursor->chunk->parts.head);
	     cursor_left(&records);) {
		struct record record;

		TRY(record_next(&records, &record));
		TRY(machine_apply(cursor->machine, &record));
	}
	return NULL;
}

struct error *chunk_cursor_open(Prescan *prescan, uint32_t chunk, ChunkCursor **opened)
{
	const struct replay_position position = prescan_chunk_at(prescan, chunk)->position;
	g_autoptr(ChunkCursor) cursor = g_new0(ChunkCursor, 1);

	cursor->stream = &prescan->streams[position.stream];
	cursor->number = chunk;
	cursor->machine = machine_new();
	cursor->order = g_array_new(false, false, sizeof(struct record_ref));
	TRY(replay_read(prescan->replay, position, &cursor->chunk, &cursor->map));
	TRY(merged_events_bind(prescan->events, position.stream, cursor->chunk, &cursor->bindings));
	TRY(apply_head(cursor));
	TRY(index_records(cursor));
	*opened = g_steal_pointer(&cursor);
	return NULL;
}

void chunk_cursor_free(ChunkCursor *cursor)
{
	if (!cursor)
		return;
	g_clear_pointer(&cursor->bindings, g_ptr_array_unref);
	g_clear_pointer(&cursor->chunk, chunk_free);
	g_array_unref(cursor->order);
	machine_free(cursor->machine);
	g_free(cursor);
}

struct record chunk_cursor_take(ChunkCursor *cursor)
{
	return record_at(cursor,
			 g_array_index(cursor->order, struct record_ref, cursor->next++).offset);
}

void chunk_cursor_end_at(ChunkCursor *cursor, int64_t time)
{
	unsigned count = cursor->order->len;

	while (count > cursor->next &&
	       time_map_apply(&cursor->map,
			      g_array_index(cursor->order, struct record_ref, count - 1).time) >=
		       time)
		count--;
	g_array_set_size(cursor->order, count);
}

struct error *chunk_cursor_apply(ChunkCursor *cursor, const struct record *record)
{
	for (unsigned i = 0; i < RECENT_THREADS; i++)
		cursor->recent[i].epoch = 0;
	memset(&cursor->kernel_move, 0, sizeof(cursor->kernel_move));
	memset(&cursor->cgroup, 0, sizeof(cursor->cgroup));
	return machine_apply(cursor->machine, record);
}

size_t chunk_cursor_memory(const ChunkCursor *cursor)
{
	/* The machine takes about twice the room of the records that describe it. */
	return sizeof(*cursor) + cursor->chunk->storage->len + 2 * cursor->chunk->parts.head.size +
	       cursor->order->len * sizeof(struct record_ref);
}

struct error *trailer_read(const struct chunk *chunk, const struct record *record,
			   const struct event **event, struct sample_id *sample_id)
{
	TRY(record_event(chunk->events, record, event));
	return record_sample_id(*event, record, sample_id);
}

struct error *counter_loss_read(const struct chunk *chunk, const struct record *record,
				struct counter_loss *loss)
{
	struct lost_record lost;

	TRY(trailer_read(chunk, record, &loss->event, &loss->sample_id));
	TRY(lost_record_parse(record, &lost));
	loss->count = lost.count;
	if (record->type == PERF_RECORD_LOST) {
		loss->event = event_table_find(chunk->events, lost.id) ?: loss->event;
		loss->sample_id.id = lost.id;
	}
	return NULL;
}
