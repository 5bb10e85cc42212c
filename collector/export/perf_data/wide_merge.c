#include "collector/export/perf_data/wide_merge.h"

#include "collector/export/perf_data/spill.h"
#include "collector/export/perf_data/wide_parts.h"
#include "collector/export/perf_data/wide_pids.h"
#include "shared/heap.h"

enum {
	/* Parts are translated in batches, so that one reading of a dictionary serves many. */
	BATCH_PARTS_MIN = 256,
	OPEN_PART_BYTES = 192,
	/* Each thread holds a chunk or two, and the run that it writes. */
	BUDGET_PER_THREAD = 32 << 20,
	THREADS_MAX = 4,
};

/* A part that has been translated, and whose records are being sent. */
struct open_part {
	uint32_t pid_space;
	uint32_t block_size, block_offset;
	uint8_t *block; /* NULL until its first record is due */
	uint64_t read;  /* the bytes of all blocks so far */
	struct spill_run run;
};

struct wide_merge {
	Prescan *prescan;
	struct translator_options options;
	WideParts *parts;
	WidePids *pids;
	Spill *spill;
	uint32_t *parts_left; /* for each pid space */
	uint32_t batch_size, next_part;
	int64_t next_part_ns;
	Heap heap; /* owns its struct open_part items; ties go by the part's number */
	int64_t now;
	uint64_t sent, rounds;
	uint64_t measured_size;
	struct sample_summary summary;
	GMutex lock;          /* held to change any of this during a batch */
	unsigned next_stream; /* for write_chunkless(), after all parts */
	size_t blocks_memory, charged;
};

static uint32_t pid_space_of(const WideMerge *merge, uint32_t number)
{
	return prescan_stream_of(merge->prescan, wide_parts_at(merge->parts, number).chunks[0])
		->pid_space;
}

static struct error *charge(WideMerge *merge)
{
	return budget_track(merge->prescan->budget, &merge->charged,
			    wide_parts_memory(merge->parts) + wide_pids_memory(merge->pids) +
				    merge->heap.count * OPEN_PART_BYTES + merge->blocks_memory);
}

struct error *wide_merge_new(Prescan *prescan, const struct translator_options *options,
			     WideMerge **made)
{
	WideMerge *merge = *made = g_new0(WideMerge, 1);

	merge->prescan = prescan;
	merge->options = *options;
	merge->parts = wide_parts_new(prescan);
	merge->pids = wide_pids_new(prescan->pid_space_count);
	merge->next_part_ns = INT64_MIN;
	merge->now = MAX(1, prescan->selection->from_ns);
	g_mutex_init(&merge->lock);

	uint32_t width = wide_parts_width(merge->parts);
	merge->batch_size = MAX(width, BATCH_PARTS_MIN);
	merge->spill = spill_new(prescan->store, prescan->budget, width, width + merge->batch_size);
	merge->parts_left = g_new0(uint32_t, prescan->pid_space_count + 1);
	for (uint32_t number = 0; number < wide_parts_count(merge->parts); number++)
		merge->parts_left[pid_space_of(merge, number)]++;
	return charge(merge);
}

static void drop_block(WideMerge *merge, struct open_part *part)
{
	merge->blocks_memory -= part->block_size;
	g_clear_pointer(&part->block, g_free);
	part->block_size = part->block_offset = 0;
}

static void close_part(WideMerge *merge, struct open_part *part)
{
	if (--merge->parts_left[part->pid_space] == 0)
		wide_pids_forget(merge->pids, part->pid_space);
	drop_block(merge, part);
	spill_run_clear(merge->spill, &part->run);
	g_free(part);
}

void wide_merge_free(WideMerge *merge)
{
	if (!merge)
		return;
	for (size_t i = 0; i < merge->heap.count; i++)
		close_part(merge, merge->heap.entries[i].item);
	budget_release(merge->prescan->budget, (int64_t)merge->charged);
	heap_clear(&merge->heap);
	spill_free(merge->spill);
	wide_pids_free(merge->pids);
	wide_parts_free(merge->parts);
	g_mutex_clear(&merge->lock);
	g_free(merge->parts_left);
	g_free(merge);
}

static Merge *merge_of_part(WideMerge *merge, uint32_t number)
{
	const struct merge_part part = wide_parts_at(merge->parts, number);

	return merge_new_part(merge->prescan, &merge->options, &part);
}

/* Appends the loss of a stream that has nothing else, and so no time of its own. */
static void write_chunkless(const WideMerge *merge, unsigned stream, GByteArray *out)
{
	if (merge->prescan->streams[stream].chunk_count == 0)
		translate_dropped(merge->prescan, &merge->prescan->streams[stream], merge->now,
				  out);
}

/* Parts that several threads take in turn. */
struct batch {
	WideMerge *merge;
	struct error *(*handle)(WideMerge *merge, uint32_t number);
	const GArray *numbers;
	atomic_uint next;
};

static void *work_on_batch(void *data)
{
	struct batch *batch = data;

	for (unsigned i; (i = batch->next++) < batch->numbers->len;) {
		struct error *err =
			batch->handle(batch->merge, g_array_index(batch->numbers, uint32_t, i));

		if (err) {
			batch->next = batch->numbers->len;
			return err;
		}
	}
	return NULL;
}

static struct error *for_each_part(WideMerge *merge, uint32_t first, uint32_t past,
				   struct error *(*handle)(WideMerge *merge, uint32_t number))
{
	g_autoptr(GArray) numbers = wide_parts_by_object(merge->parts, first, past);
	struct batch batch = { merge, handle, numbers };
	int64_t count = MIN(merge->prescan->budget->limit / BUDGET_PER_THREAD,
			    MIN(g_get_num_processors(), THREADS_MAX));
	GThread *threads[THREADS_MAX] = { NULL };

	for (int64_t i = 1; i < count; i++)
		threads[i] = g_thread_try_new("download", work_on_batch, &batch, NULL);

	struct error *err = work_on_batch(&batch);
	for (int64_t i = 1; i < count; i++) {
		struct error *own = threads[i] ? g_thread_join(threads[i]) : NULL;

		if (err)
			error_free(own);
		else
			err = own;
	}
	return err;
}

static struct error *measure_part(WideMerge *merge, uint32_t number)
{
	g_autoptr(Merge) part = merge_of_part(merge, number);
	g_autoptr(GByteArray) records = g_byte_array_new();
	const struct sample_summary *own = &merge_translator(part)->summary;
	struct sample_summary *all = &merge->summary;
	uint64_t size = 0;

	merge_translator(part)->only_measures = true;
	while (!merge_is_done(part)) {
		TRY(merge_next(part, g_byte_array_set_size(records, 0)));
		size += records->len;
	}

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&merge->lock);
	merge->measured_size += size + own->unwritten_bytes;
	if (own->first_sample_ns)
		all->first_sample_ns =
			MIN(all->first_sample_ns ?: UINT64_MAX, own->first_sample_ns);
	all->last_sample_ns = MAX(all->last_sample_ns, own->last_sample_ns);
	all->cpus = MAX(all->cpus, own->cpus);
	return NULL;
}

struct error *wide_merge_measure(WideMerge *merge, uint64_t *size, struct sample_summary *summary)
{
	g_autoptr(GByteArray) records = g_byte_array_new();

	TRY(for_each_part(merge, 0, wide_parts_count(merge->parts), measure_part));
	*size = merge->measured_size;
	*summary = merge->summary;
	for (unsigned i = 0; i < merge->prescan->stream_count; i++) {
		write_chunkless(merge, i, g_byte_array_set_size(records, 0));
		*size += records->len;
	}
	*size += (*size + ROUND_BYTES - 1) / ROUND_BYTES * RECORD_HEADER_SIZE;
	return NULL;
}

/* Drops the records that have been read before. False if they no longer end at that byte. */
static bool skip_records(struct span *records, uint64_t *bytes)
{
	while (*bytes && records->size) {
		size_t size = normal_record_at(records->data).bytes.size;

		if (size > *bytes)
			return false;
		*bytes -= size;
		*records = (struct span){ records->data + size, records->size - size };
	}
	return true;
}

/* Makes the run of a part, from the first record that has not been read. */
static struct error *translate_part(WideMerge *merge, uint32_t number, struct open_part *open,
				    bool in_memory)
{
	g_autoptr(Merge) part = merge_of_part(merge, number);
	g_autoptr(GByteArray) translated = g_byte_array_new();
	g_auto(SpillWriter) writer = spill_writer_new(merge->spill);
	uint64_t skipped = open->read;

	for (bool has_room = true; has_room && !merge_is_done(part);) {
		TRY(merge_next(part, g_byte_array_set_size(translated, 0)));

		struct span records = span_of_array(translated);
		if (!skip_records(&records, &skipped))
			return merge_error_changed();
		has_room = records.size == 0 || spill_write(&writer, records);
	}

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&merge->lock);
	spill_run_clear(merge->spill, &open->run);
	return spill_finish(merge->spill, &writer, in_memory, &open->run);
}

static struct error *open_part(WideMerge *merge, uint32_t number)
{
	struct open_part *part = g_new0(struct open_part, 1);
	struct error *err = translate_part(merge, number, part, false);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&merge->lock);

	part->pid_space = pid_space_of(merge, number);
	if (err || part->run.next.size == 0) {
		close_part(merge, part);
		return err;
	}
	heap_push(&merge->heap,
		  (struct heap_entry){ heap_signed_key(part->run.next.time), number, part });
	return NULL;
}

static struct error *open_batch(WideMerge *merge)
{
	uint32_t count = wide_parts_count(merge->parts);
	uint32_t past = merge->next_part + MIN(merge->batch_size, count - merge->next_part);

	TRY(for_each_part(merge, merge->next_part, past, open_part));
	merge->next_part = past;
	merge->next_part_ns = past < count ? wide_parts_at(merge->parts, past).from_ns : INT64_MAX;
	return charge(merge);
}

static struct error *read_block(WideMerge *merge, uint32_t number, struct open_part *part)
{
	part->block = spill_read(merge->spill, &part->run, &part->block_size);
	/* The second try keeps to memory, which cannot be taken away. */
	for (unsigned try = 0; try < 2 && !part->block; try++) {
		TRY(translate_part(merge, number, part, try > 0));
		part->block = spill_read(merge->spill, &part->run, &part->block_size);
	}
	if (!part->block)
		return merge_error_changed();
	part->read += part->block_size;
	merge->blocks_memory += part->block_size;
	return NULL;
}

/* Moves the top part on to its next record. */
static void advance(WideMerge *merge, struct heap_entry top)
{
	struct open_part *part = top.item;

	if (part->block_offset < part->block_size) {
		const struct record next = normal_record_at(part->block + part->block_offset);

		top.key = heap_signed_key((int64_t)normal_record_time(&next));
	} else if (part->run.next.size || part->run.is_cut) {
		drop_block(merge, part);
		top.key = heap_signed_key(part->run.next.time);
	} else {
		close_part(merge, part);
		heap_pop(&merge->heap);
		return;
	}
	heap_replace_top(&merge->heap, top);
}

static struct error *pass_record(WideMerge *merge, GByteArray *out)
{
	const struct heap_entry top = heap_top(&merge->heap);
	struct open_part *part = top.item;

	if (!part->block)
		TRY(read_block(merge, top.tie_break, part));

	uint8_t *at = part->block + part->block_offset;
	const struct record record = normal_record_at(at);
	TRY(wide_pids_renumber(merge->pids, part->pid_space, at));
	put_span(out, record.bytes);
	merge->now = (int64_t)normal_record_time(&record);
	part->block_offset += record.bytes.size;
	advance(merge, top);
	return NULL;
}

/* Appends at most one record. */
static struct error *step(WideMerge *merge, GByteArray *out)
{
	if (merge->next_part < wide_parts_count(merge->parts) &&
	    (!merge->heap.count ||
	     heap_signed_key(merge->next_part_ns) <= heap_top(&merge->heap).key))
		return open_batch(merge);
	if (merge->heap.count)
		return pass_record(merge, out);
	write_chunkless(merge, merge->next_stream++, out);
	return NULL;
}

/* Round N ends once N times ROUND_BYTES are sent, so their number follows from the size. */
struct error *wide_merge_next(WideMerge *merge, GByteArray *out)
{
	while (merge->next_stream < merge->prescan->stream_count &&
	       merge->sent < (merge->rounds + 1) * ROUND_BYTES) {
		size_t start = out->len;

		TRY(step(merge, out));
		merge->sent += out->len - start;
	}
	if (merge->sent > merge->rounds * ROUND_BYTES) {
		record_end(out, record_begin(out, RECORD_FINISHED_ROUND, 0), NULL);
		merge->rounds++;
	}
	return charge(merge);
}
