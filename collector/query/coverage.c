#include "collector/query/coverage.h"

#include "collector/query/source.h"
#include "collector/segment/rebuilder.h"
#include "collector/store/inventory.h"
#include "shared/perf/sideband.h"

enum {
	MUCH_LOSS_PERCENT = 1,
	PID_MEMORY = 64,
};

/* From a process's FORK to its last EXIT, as far as they lie in one chunk. */
struct lifetime {
	uint32_t pid;
	uint64_t start_ns, end_ns;
};

/* One chunk's, among those of its block. */
struct notes {
	const GArray *all;
	uint32_t first, past;
};

struct reading {
	struct coverage *coverage;
	const struct query_plan *plan;
	struct source_options source;
	struct segment_reader reader;
	unsigned run;
};

static void covered_chunk_clear(void *data)
{
	struct covered_chunk *chunk = data;

	g_clear_pointer(&chunk->rivals, g_ptr_array_unref);
	g_clear_pointer(&chunk->lossy_events, g_array_unref);
	g_clear_pointer(&chunk->processes, g_array_unref);
}

struct coverage *coverage_new(const struct plan_stream *stream)
{
	struct coverage *coverage = g_new(struct coverage, 1);

	coverage->stream = stream;
	coverage->chunks = g_array_new(false, false, sizeof(struct covered_chunk));
	g_array_set_clear_func(coverage->chunks, covered_chunk_clear);
	coverage->pids = g_hash_table_new(NULL, NULL);
	return coverage;
}

void coverage_free(struct coverage *coverage)
{
	if (!coverage)
		return;
	g_array_unref(coverage->chunks);
	g_hash_table_unref(coverage->pids);
	g_free(coverage);
}

/* Loss counts against the chunk's samples, and unsampled time against one CPU's time. */
static GArray *find_lossy_events(const struct block_chunk *stored, struct notes notes,
				 uint32_t event_count)
{
	g_autofree struct event_counts *counts = NULL;
	GArray *lossy = NULL;

	for (uint32_t i = notes.first; i < notes.past; i++) {
		const struct note *note = &g_array_index(notes.all, struct note, i);

		if (!note->lost || note->event >= event_count)
			continue;
		counts = counts ?: g_new0(struct event_counts, event_count);
		if (note->type == NOTE_UNSAMPLED)
			counts[note->event].unsampled_ns += note->lost;
		else
			counts[note->event].lost_events += note->lost;
	}
	for (uint32_t i = 0; counts && i < event_count; i++) {
		uint64_t span_ns = stored->map.perf_end - stored->map.perf_start;

		if (counts[i].lost_events <= (uint64_t)stored->samples * MUCH_LOSS_PERCENT / 100 &&
		    counts[i].unsampled_ns <= span_ns / 100 * MUCH_LOSS_PERCENT)
			continue;
		lossy = lossy ?: g_array_new(false, false, sizeof(uint32_t));
		g_array_append_val(lossy, i);
	}
	return lossy;
}

static int compare_lifetimes(const void *first, const void *second)
{
	const struct lifetime *a = first;
	const struct lifetime *b = second;

	return (a->pid > b->pid) - (a->pid < b->pid);
}

/* current has the index + 1 of each pid's latest lifetime. */
static struct lifetime *find_lifetime(struct covered_chunk *covered, GHashTable *current,
				      uint32_t pid, bool is_new)
{
	unsigned index = GPOINTER_TO_UINT(g_hash_table_lookup(current, GUINT_TO_POINTER(pid)));

	if (!index || is_new) {
		struct lifetime lifetime = { pid, covered->map.perf_start, covered->map.perf_end };

		index = g_array_append_val(covered->processes, lifetime)->len;
		g_hash_table_insert(current, GUINT_TO_POINTER(pid), GUINT_TO_POINTER(index));
	}
	return &g_array_index(covered->processes, struct lifetime, index - 1);
}

static struct error *follow_task(struct covered_chunk *covered, GHashTable *current,
				 const struct record *record, uint64_t time)
{
	struct task_record task;

	TRY(task_record_parse(record, &task));
	if (record->type == PERF_RECORD_EXIT)
		find_lifetime(covered, current, task.pid, false)->end_ns = time;
	else if (task.pid != task.parent_pid)
		find_lifetime(covered, current, task.pid, true)->start_ns = time;
	return NULL;
}

/* The envelope lists the processes that are left at the end, and the body tells of the others. */
static struct error *list_processes(struct covered_chunk *covered, const struct chunk *chunk,
				    struct notes notes, bool awaits_exec)
{
	g_autoptr(GHashTable) current = g_hash_table_new(NULL, NULL);
	const GArray *left = chunk->envelope->processes;
	struct cursor body = cursor_over(chunk->parts.body);

	covered->processes = g_array_new(false, false, sizeof(struct lifetime));
	for (uint32_t i = notes.first; left && i < notes.past && cursor_left(&body); i++) {
		uint64_t time = g_array_index(notes.all, struct note, i).time;
		struct record record;

		TRY(record_next(&body, &record));
		if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT) {
			TRY(follow_task(covered, current, &record, time));
			awaits_exec = false;
		} else if (awaits_exec && record.type == PERF_RECORD_COMM &&
			   record.misc & PERF_RECORD_MISC_COMM_EXEC) {
			covered->since_ns = MAX(covered->since_ns, time);
			awaits_exec = false;
		}
	}
	for (unsigned i = 0; left && i < left->len; i++)
		find_lifetime(covered, current, g_array_index(left, uint32_t, i), false)->end_ns =
			covered->map.perf_end;
	g_array_sort(covered->processes, compare_lifetimes);
	return NULL;
}

static struct error *read_records(struct coverage *coverage, struct covered_chunk *covered,
				  Rebuilder *rebuilder, struct notes notes)
{
	const struct stream_target *target = &coverage->stream->target;
	g_autoptr(Chunk) chunk = NULL;

	TRY(rebuilder_next(rebuilder, NULL, &chunk));
	covered->last = chunk->envelope->last;
	covered->until_ns = MIN(covered->until_ns, chunk->envelope->until_ns ?: UINT64_MAX);
	if (!stream_target_is_tasks(target))
		return NULL;
	TRY(list_processes(covered, chunk, notes,
			   target->kind == STREAM_TARGET_COMMAND &&
				   chunk->envelope->sequence == 0));
	for (unsigned i = 0; i < covered->processes->len; i++)
		g_hash_table_add(
			coverage->pids,
			GUINT_TO_POINTER(
				g_array_index(covered->processes, struct lifetime, i).pid));
	return NULL;
}

static struct error *add_block(struct reading *work, const struct block *block, bool has_records)
{
	struct coverage *coverage = work->coverage;
	g_autoptr(Rebuilder) rebuilder = rebuilder_new(NULL, block);

	for (uint32_t i = 0, note = 0; i < block->chunks->len;
	     note += block_chunk_at(block, i++)->notes) {
		const struct block_chunk *stored = block_chunk_at(block, i);
		struct notes notes = { block->notes, note, note + stored->notes };

		if (!selection_touches(work->plan->selection, stored->map.fleet_start,
				       stored->map.fleet_end)) {
			rebuilder_skip(rebuilder);
			continue;
		}

		struct covered_chunk added = {
			.map = stored->map,
			.since_ns = coverage->stream->target.since_ns,
			.until_ns = stored->map.perf_end,
			.run = work->run,
			.lossy_events =
				find_lossy_events(stored, notes, coverage->stream->event_count),
		};
		struct covered_chunk *covered = coverage_chunk_at(
			coverage, g_array_append_val(coverage->chunks, added)->len - 1);
		if (has_records)
			TRY(read_records(coverage, covered, rebuilder, notes));

		size_t processes = covered->processes ? covered->processes->len : 0;
		TRY(budget_charge(work->plan->budget,
				  (int64_t)(2 * sizeof(added) + processes * PID_MEMORY)));
	}
	return NULL;
}

static struct error *read_pack_run(struct reading *work, const struct plan_run *run)
{
	g_autoptr(RunSource) source = NULL;

	TRY(run_source_open_chunks(&work->source, run, 1, &source));
	return add_block(work, g_ptr_array_index(source->blocks, 0), true);
}

/* Only a command's or -p's chunks, and a stream's last, have more to say than their columns. */
static struct error *read_segment_run(struct reading *work, const struct plan_run *run)
{
	const struct plan_stream *stream = run->stream;
	struct block_bounds bounds = { stream->event_count, UINT32_MAX, UINT32_MAX, UINT32_MAX };
	g_autoptr(ObjectFile) file = NULL;
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(Block) block = block_new();

	TRY(stored_object_open(work->source.objects, run->object->name, &file));
	work->reader.file = file;
	TRY(segment_read_index(&work->reader, run->position, run->size, &bounds, index));
	for (unsigned i = 0; i < index->blocks->len; i++) {
		const struct block_place *place =
			&g_array_index(index->blocks, struct block_place, i);
		bool may_be_last = !stream->tail_unknown && place->end_ns == stream->end_ns;
		bool with_records = may_be_last || stream_target_is_tasks(&stream->target);

		if (!selection_touches(work->plan->selection, place->start_ns, place->end_ns))
			continue;
		TRY(segment_read_block(&work->reader, place, with_records ? BLOCK_RECORDS : 0,
				       &bounds, block));
		TRY(add_block(work, block, with_records));
	}
	return NULL;
}

static struct error *pass_damage_on(void *context, const struct plan_object *object,
				    struct error *err)
{
	return err;
}

static int compare_chunks(const void *first, const void *second)
{
	const struct covered_chunk *a = first;
	const struct covered_chunk *b = second;

	return (a->map.perf_end > b->map.perf_end) - (a->map.perf_end < b->map.perf_end);
}

struct error *coverage_read(struct coverage *coverage, const struct query_plan *plan,
			    Objects *objects, const bool *wanted)
{
	const GArray *runs = coverage->stream->runs;
	g_auto(SegmentReader) reader = segment_reader_new();
	struct reading work = {
		coverage, plan, { objects, plan->budget, .damaged = pass_damage_on }, reader
	};

	for (; work.run < runs->len; work.run++) {
		const struct plan_run *run = &g_array_index(runs, struct plan_run, work.run);
		if (!wanted[work.run])
			continue;

		/* The scan meets the same damage, and reports it. */
		struct error *err = run->object->is_pack ? read_pack_run(&work, run)
							 : read_segment_run(&work, run);
		if (err && err->code != ERROR_DAMAGED)
			return err;
		error_free(err);
	}
	g_array_sort(coverage->chunks, compare_chunks);
	return NULL;
}

static unsigned seek(const struct coverage *coverage, bool in_fleet_time, uint64_t time)
{
	unsigned low = 0;

	for (unsigned high = coverage->chunks->len; low < high;) {
		unsigned middle = low + (high - low) / 2;
		const struct time_map *map = &coverage_chunk_at(coverage, middle)->map;

		if (in_fleet_time ? map->fleet_end < (int64_t)time : map->perf_end < time)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

unsigned coverage_seek(const struct coverage *coverage, uint64_t perf_ns)
{
	return seek(coverage, false, perf_ns);
}

unsigned coverage_seek_fleet(const struct coverage *coverage, int64_t fleet_ns)
{
	return seek(coverage, true, fleet_ns);
}

enum coverage_level coverage_of_event(const struct covered_chunk *chunk, uint32_t event)
{
	for (unsigned i = 0; chunk->lossy_events && i < chunk->lossy_events->len; i++) {
		if (g_array_index(chunk->lossy_events, uint32_t, i) == event)
			return COVERAGE_PARTIAL;
	}
	return COVERAGE_FULL;
}

/* Depending on the kernel and the agent's rights, a process is sampled for a while after its EXIT.
 */
static enum coverage_level coverage_of_process(GArray *processes, uint32_t pid, uint64_t time)
{
	enum coverage_level level = COVERAGE_NONE;
	unsigned at = 0;

	/* This finds the first of equal items. */
	for (unsigned high = processes->len; at < high;) {
		unsigned middle = at + (high - at) / 2;

		if (g_array_index(processes, struct lifetime, middle).pid < pid)
			at = middle + 1;
		else
			high = middle;
	}
	for (; at < processes->len; at++) {
		const struct lifetime *lifetime = &g_array_index(processes, struct lifetime, at);

		if (lifetime->pid != pid || time < lifetime->start_ns)
			break;
		if (time <= lifetime->end_ns)
			return COVERAGE_FULL;
		level = COVERAGE_PARTIAL;
	}
	return level;
}

enum coverage_level coverage_of_work(const struct coverage *coverage,
				     const struct covered_chunk *chunk, uint32_t event,
				     const struct sampled_work *work)
{
	enum coverage_level level = coverage_of_event(chunk, event);

	/* A sleep is recorded only if its start is. */
	if (work->is_sleep &&
	    (work->start_ns < chunk->since_ns || work->start_ns > chunk->until_ns))
		return COVERAGE_NONE;
	if (work->end_ns < chunk->since_ns || work->end_ns > chunk->until_ns)
		level = COVERAGE_PARTIAL;
	if (work->is_sleep && chunk->last && work->end_ns == chunk->map.perf_end)
		level = COVERAGE_CUT_SHORT;
	if (!stream_target_is_tasks(&coverage->stream->target))
		return level;

	enum coverage_level of_process =
		chunk->processes ? coverage_of_process(chunk->processes, work->pid, work->end_ns)
				 : COVERAGE_NONE;
	return MIN(level, of_process);
}

bool coverage_shares_processes(const struct coverage *a, const struct coverage *b)
{
	bool a_is_smaller = g_hash_table_size(a->pids) < g_hash_table_size(b->pids);
	GHashTableIter pids;
	void *pid;

	g_hash_table_iter_init(&pids, a_is_smaller ? a->pids : b->pids);
	while (g_hash_table_iter_next(&pids, &pid, NULL)) {
		if (g_hash_table_contains(a_is_smaller ? b->pids : a->pids, pid))
			return true;
	}
	return false;
}

bool coverage_has_processes_of(const struct coverage *outer, const struct coverage *inner)
{
	for (unsigned i = 0; i < inner->chunks->len; i++) {
		const GArray *processes = coverage_chunk_at(inner, i)->processes;

		for (unsigned p = 0; processes && p < processes->len; p++) {
			const struct lifetime *lifetime =
				&g_array_index(processes, struct lifetime, p);
			unsigned at = coverage_seek(outer, lifetime->start_ns);
			const struct covered_chunk *chunk =
				at < outer->chunks->len ? coverage_chunk_at(outer, at) : NULL;

			if (chunk &&
			    MAX(chunk->map.perf_start, chunk->since_ns) <= lifetime->end_ns &&
			    lifetime->start_ns <= chunk->until_ns &&
			    !g_hash_table_contains(outer->pids, GUINT_TO_POINTER(lifetime->pid)))
				return false;
		}
	}
	return true;
}
