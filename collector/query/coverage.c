#include "collector/query/coverage.h"

#include "collector/segment/rebuilder.h"
#include "collector/segment/segment.h"
#include "collector/store/stored_object.h"
#include "shared/lower_bound.h"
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

/* The side-band records of one chunk, as a range of its block's. */
struct sidebands {
	const GArray *all;
	uint32_t first, past;
};

struct coverage_reader {
	struct coverage *coverage;
	const struct query_plan *plan;
	Objects *objects;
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
static GArray *find_lossy_events(const struct block_chunk *stored, struct sidebands sidebands,
				 uint32_t event_count)
{
	g_autofree struct event_counts *counts = NULL;
	GArray *lossy = NULL;

	for (uint32_t i = sidebands.first; i < sidebands.past; i++) {
		const struct sideband *sideband = &g_array_index(sidebands.all, struct sideband, i);

		if (!sideband->lost || sideband->event >= event_count)
			continue;
		counts = counts ?: g_new0(struct event_counts, event_count);
		if (sideband->type == SIDEBAND_UNSAMPLED)
			counts[sideband->event].unsampled_ns += sideband->lost;
		else
			counts[sideband->event].lost_events += sideband->lost;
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

/* The envelope lists the processes that live at the chunk's end. FORK and EXIT give the others. */
static struct error *list_processes(struct covered_chunk *covered, const struct chunk *chunk,
				    struct sidebands sidebands, bool awaits_exec)
{
	g_autoptr(GHashTable) current = g_hash_table_new(NULL, NULL);
	const GArray *left = chunk->envelope->processes;
	struct cursor body = cursor_over(chunk->parts.body);

	covered->processes = g_array_new(false, false, sizeof(struct lifetime));
	for (uint32_t i = sidebands.first; left && i < sidebands.past && cursor_left(&body); i++) {
		uint64_t time = g_array_index(sidebands.all, struct sideband, i).time;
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
				  Rebuilder *rebuilder, struct sidebands sidebands)
{
	const struct stream_target *target = &coverage->stream->target;
	g_autoptr(Chunk) chunk = NULL;

	TRY(rebuilder_next(rebuilder, NULL, &chunk));
	covered->last = chunk->envelope->last;
	covered->until_ns = MIN(covered->until_ns, chunk->envelope->until_ns ?: UINT64_MAX);
	if (!stream_target_is_tasks(target))
		return NULL;
	TRY(list_processes(covered, chunk, sidebands,
			   target->kind == STREAM_TARGET_COMMAND &&
				   chunk->envelope->sequence == 0));
	for (unsigned i = 0; i < covered->processes->len; i++)
		g_hash_table_add(
			coverage->pids,
			GUINT_TO_POINTER(
				g_array_index(covered->processes, struct lifetime, i).pid));
	return NULL;
}

static struct error *add_block(struct coverage_reader *work, const struct block *block,
			       bool has_records)
{
	struct coverage *coverage = work->coverage;
	g_autoptr(Rebuilder) rebuilder = rebuilder_new(NULL, block);

	for (uint32_t i = 0, sideband = 0; i < block->chunks->len;
	     sideband += block_chunk_at(block, i++)->sidebands) {
		const struct block_chunk *stored = block_chunk_at(block, i);
		struct sidebands sidebands = { block->sidebands, sideband,
					       sideband + stored->sidebands };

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
				find_lossy_events(stored, sidebands, coverage->stream->event_count),
		};
		struct covered_chunk *covered = coverage_chunk_at(
			coverage, g_array_append_val(coverage->chunks, added)->len - 1);
		if (has_records)
			TRY(read_records(coverage, covered, rebuilder, sidebands));

		size_t processes = covered->processes ? covered->processes->len : 0;
		TRY(budget_charge(work->plan->budget,
				  (int64_t)(2 * sizeof(added) + processes * PID_MEMORY)));
	}
	return NULL;
}

static struct error *read_pack_run(struct coverage_reader *work, const struct plan_run *run)
{
	g_autoptr(Dictionary) dictionary = dictionary_new();
	g_autoptr(Decoder) decoder = decoder_new(dictionary);
	g_autoptr(Block) block = NULL;
	size_t charged = 0;

	TRY(plan_run_decode(run, work->objects, decoder, &block));

	struct error *err = budget_track(work->plan->budget, &charged,
					 block_memory(block) + dictionary_memory(dictionary))
				    ?: add_block(work, block, true);
	budget_release(work->plan->budget, (int64_t)charged);
	return err;
}

/* Records are decoded only for chunks of a command or -p, and for a stream's last chunk. */
static struct error *read_segment_run(struct coverage_reader *work, const struct plan_run *run)
{
	const struct plan_stream *stream = run->stream;
	struct block_bounds bounds = { stream->event_count, UINT32_MAX, UINT32_MAX, UINT32_MAX };
	g_autoptr(ObjectFile) file = NULL;
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(Block) block = block_new();

	TRY(stored_object_open(work->objects, run->object->name, &file));
	work->reader.file = file;
	TRY(segment_read_index(&work->reader, run->position, run->size, &bounds, index));
	for (unsigned i = 0; i < index->blocks->len; i++) {
		const struct block_extent *extent =
			&g_array_index(index->blocks, struct block_extent, i);
		bool may_be_last = !stream->tail_unknown && extent->end_ns == stream->end_ns;
		bool with_records = may_be_last || stream_target_is_tasks(&stream->target);

		if (extent_is_piece(extent) ||
		    !plan_needs_chunks(work->plan, stream, extent->start_ns, extent->end_ns))
			continue;
		TRY(segment_read_block(&work->reader, extent, with_records ? BLOCK_RECORDS : 0,
				       &bounds, block));
		TRY(add_block(work, block, with_records));
	}
	return NULL;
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
	struct coverage_reader work = { coverage, plan, objects, reader };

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

static bool ends_before_perf_time(const void *chunk, const void *perf_ns)
{
	return ((const struct covered_chunk *)chunk)->map.perf_end < *(const uint64_t *)perf_ns;
}

unsigned coverage_seek(const struct coverage *coverage, uint64_t perf_ns)
{
	return lower_bound(coverage->chunks, sizeof(struct covered_chunk), &perf_ns,
			   ends_before_perf_time);
}

static bool ends_before_fleet_time(const void *chunk, const void *fleet_ns)
{
	return ((const struct covered_chunk *)chunk)->map.fleet_end < *(const int64_t *)fleet_ns;
}

unsigned coverage_seek_fleet(const struct coverage *coverage, int64_t fleet_ns)
{
	return lower_bound(coverage->chunks, sizeof(struct covered_chunk), &fleet_ns,
			   ends_before_fleet_time);
}

enum coverage_level coverage_of_event(const struct covered_chunk *chunk, uint32_t event)
{
	for (unsigned i = 0; chunk->lossy_events && i < chunk->lossy_events->len; i++) {
		if (g_array_index(chunk->lossy_events, uint32_t, i) == event)
			return COVERAGE_PARTIAL;
	}
	return COVERAGE_FULL;
}

static bool has_lower_pid(const void *lifetime, const void *pid)
{
	return ((const struct lifetime *)lifetime)->pid < *(const uint32_t *)pid;
}

/* Some kernels and privileges let a process be sampled for a while after its EXIT. */
static enum coverage_level coverage_of_process(GArray *processes, uint32_t pid, uint64_t time)
{
	enum coverage_level level = COVERAGE_NONE;
	unsigned at = lower_bound(processes, sizeof(struct lifetime), &pid, has_lower_pid);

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

enum coverage_level coverage_of_interval(const struct coverage *coverage,
					 const struct covered_chunk *chunk, uint32_t event,
					 const struct sampled_interval *interval)
{
	enum coverage_level level = coverage_of_event(chunk, event);

	/* A sleep is recorded only if its start is. */
	if (interval->is_sleep &&
	    (interval->start_ns < chunk->since_ns || interval->start_ns > chunk->until_ns))
		return COVERAGE_NONE;
	if (interval->end_ns < chunk->since_ns || interval->end_ns > chunk->until_ns)
		level = COVERAGE_PARTIAL;
	if (interval->is_sleep && chunk->last && interval->end_ns == chunk->map.perf_end)
		level = COVERAGE_CUT_SHORT;
	if (!stream_target_is_tasks(&coverage->stream->target))
		return level;

	enum coverage_level of_process =
		chunk->processes
			? coverage_of_process(chunk->processes, interval->pid, interval->end_ns)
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
			if (at == outer->chunks->len)
				continue;

			const struct covered_chunk *chunk = coverage_chunk_at(outer, at);
			if (MAX(chunk->map.perf_start, chunk->since_ns) <= lifetime->end_ns &&
			    lifetime->start_ns <= chunk->until_ns &&
			    !g_hash_table_contains(outer->pids, GUINT_TO_POINTER(lifetime->pid)))
				return false;
		}
	}
	return true;
}
