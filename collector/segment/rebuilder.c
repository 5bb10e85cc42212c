#include "collector/segment/rebuilder.h"

#include "shared/prefetch.h"

enum {
	PREFETCHED_SAMPLES = 16,
	PREFETCHED_DEPTH = 32,
	RECENT_BIASES = 256,
	CHAIN_MAX = UINT16_MAX / sizeof(uint64_t),
	USUAL_SAMPLE_SIZE = 256,
	WRITTEN_STACKS = 1 << 12,
	WALKED_MAX = 64,
};

struct process_module {
	uint32_t pid, module;
};

struct recent_bias {
	struct process_module key;
	uint64_t bias;
};

struct rebuilder {
	const struct dictionary *dictionary;
	const struct block *block;
	uint32_t chunk, sample, sideband, module_load; /* the next of each */
	struct cursor records, extras, unmapped;
	const bool *omitted_sidebands; /* or NULL */
	sample_amender *amend;         /* or NULL */
	void *amend_context;

	struct interner bias_keys; /* struct process_module */
	GArray *biases;            /* for each of bias_keys */
	struct recent_bias recent[RECENT_BIASES];
};

/* Where the chunk already has the entries of a stack, as one process has it loaded. */
struct written_stack {
	uint32_t stack, pid;
	uint32_t start, end; /* in the chunk's storage */
};

/* A stack that the sample being rebuilt is the first to pass through. */
struct walked_stack {
	uint32_t stack, depth;
};

/* The work on one chunk. */
struct rebuilding {
	const EventTable *events;
	const uint32_t *group_ids;
	struct cursor sideband_records, extras, unmapped;
	GByteArray *out;
	uint64_t chain[CHAIN_MAX + 2];

	/* Most of a deep stack is that of an earlier sample, and copying beats walking. */
	struct written_stack written[WRITTEN_STACKS];
	uint32_t stale_size; /* what starts before this has other biases */
	struct walked_stack walked[WALKED_MAX];
	size_t walked_count;
};

Rebuilder *rebuilder_new(const struct dictionary *dictionary, const struct block *block)
{
	Rebuilder *rebuilder = g_new0(Rebuilder, 1);

	rebuilder->dictionary = dictionary;
	rebuilder->block = block;
	rebuilder->records = cursor_over(span_of_array(block->records));
	rebuilder->extras = cursor_over(span_of_array(block->extras));
	rebuilder->unmapped = cursor_over(span_of_array(block->unmapped));
	rebuilder->bias_keys = interner_new(sizeof(struct process_module));
	rebuilder->biases = g_array_new(false, true, sizeof(uint64_t));
	return rebuilder;
}

void rebuilder_free(Rebuilder *rebuilder)
{
	if (!rebuilder)
		return;
	interner_clear(&rebuilder->bias_keys);
	g_array_unref(rebuilder->biases);
	g_free(rebuilder);
}

void rebuilder_omit_sidebands(Rebuilder *rebuilder, const bool *omitted)
{
	rebuilder->omitted_sidebands = omitted;
}

void rebuilder_amend_samples(Rebuilder *rebuilder, sample_amender *amend, void *context)
{
	rebuilder->amend = amend;
	rebuilder->amend_context = context;
}

__attribute__((noinline)) static uint64_t *stored_bias(Rebuilder *rebuilder,
						       struct process_module key)
{
	uint32_t index = interner_add(&rebuilder->bias_keys, &key);

	if (index == rebuilder->biases->len)
		g_array_set_size(rebuilder->biases, index + 1);
	return &g_array_index(rebuilder->biases, uint64_t, index);
}

static struct recent_bias *recent_bias(Rebuilder *rebuilder, struct process_module key)
{
	return &rebuilder->recent[(key.pid * 13 + key.module) % RECENT_BIASES];
}

static void apply_module_loads(Rebuilder *rebuilder, struct rebuilding *work)
{
	const GArray *module_loads = rebuilder->block->module_loads;

	for (; rebuilder->module_load < module_loads->len; rebuilder->module_load++) {
		const struct module_load *module_load =
			&g_array_index(module_loads, struct module_load, rebuilder->module_load);
		struct process_module key = { module_load->pid, module_load->module };
		if (module_load->sample > rebuilder->sample)
			break;

		uint32_t known = rebuilder->biases->len;
		uint64_t *bias = stored_bias(rebuilder, key);
		if (rebuilder->biases->len == known && *bias != module_load->bias)
			work->stale_size = work->out->len;
		*bias = module_load->bias;
		*recent_bias(rebuilder, key) = (struct recent_bias){ key, module_load->bias };
	}
}

static inline uint64_t bias_of(Rebuilder *rebuilder, uint32_t pid, uint32_t module)
{
	struct process_module key = { pid, module };
	struct recent_bias *recent = recent_bias(rebuilder, key);

	if (G_UNLIKELY(recent->key.pid != pid || recent->key.module != module))
		*recent = (struct recent_bias){ key, *stored_bias(rebuilder, key) };
	return recent->bias;
}

/* Appends the rest of a chain if the chunk already has it. */
static bool copy_written(struct rebuilding *work, uint32_t stack, uint32_t pid, size_t *depth)
{
	const struct written_stack *written = &work->written[stack % WRITTEN_STACKS];

	if (written->stack != stack || written->pid != pid || written->start < work->stale_size)
		return false;

	size_t count = (written->end - written->start) / sizeof(uint64_t);
	if (*depth + count >= CHAIN_MAX)
		return false;
	memcpy(&work->chain[*depth], work->out->data + written->start, count * sizeof(uint64_t));
	*depth += count;
	return true;
}

/* Appends the entries of any frame. */
static size_t put_frame(Rebuilder *rebuilder, struct rebuilding *work, const struct frame *frame,
			bool is_leaf, struct sample *sample, size_t depth)
{
	uint64_t address;

	if (frame_is_unmapped(frame)) {
		address = cursor_u64(&work->unmapped);
		work->walked_count = 0; /* the next sample has another address there */
	} else {
		address = frame->offset + bias_of(rebuilder, sample->pid, frame->module);
	}
	if (is_leaf && frame->role != ROLE_CALLER)
		sample->ip = address;
	if (frame->role == ROLE_IP || frame->role == ROLE_PRECISE_IP)
		return depth;
	if (frame->role == ROLE_USER_ENTRY)
		work->chain[depth++] = (uint64_t)PERF_CONTEXT_USER;
	else if (frame->role == ROLE_KERNEL_ENTRY)
		work->chain[depth++] = (uint64_t)PERF_CONTEXT_KERNEL;
	work->chain[depth] = address;
	return depth + 1;
}

/*
 * A stack that is not numbered right after its parent branched off an earlier one there. Only such
 * parents, and the leaf's, are worth remembering.
 */
static void rebuild_callchain(Rebuilder *rebuilder, struct rebuilding *work, uint32_t leaf,
			      struct sample *sample)
{
	const struct stack *stacks = dictionary_stack(rebuilder->dictionary, 0);
	const struct frame *frames = dictionary_frame(rebuilder->dictionary, 0);
	const uint32_t pid = sample->pid;
	size_t depth = 0;

	work->walked_count = 0;
	for (uint32_t at = leaf; at != EMPTY_STACK && depth < CHAIN_MAX;) {
		const struct stack stack = stacks[at];
		const struct frame *frame = &frames[stack.frame];

		if (G_LIKELY(frame->role == ROLE_CALLER && frame->module != NO_MODULE))
			work->chain[depth++] =
				frame->offset + bias_of(rebuilder, pid, frame->module);
		else
			depth = put_frame(rebuilder, work, frame, at == leaf, sample, depth);
		if (stack.parent == --at && at + 1 != leaf)
			continue;
		at = stack.parent;
		if (at == EMPTY_STACK || copy_written(work, at, pid, &depth))
			break;
		if (work->walked_count < WALKED_MAX)
			work->walked[work->walked_count++] = (struct walked_stack){ at, depth };
	}
	sample->callchain = (struct span){ (const uint8_t *)work->chain, depth * sizeof(uint64_t) };
}

/* Where a sample in normal form has its first entry. */
static uint32_t sample_callchain_offset(const struct event *event)
{
	uint64_t has = event->attr.sample_type;
	unsigned words = 3 + !!(has & PERF_SAMPLE_ADDR) + !!(has & PERF_SAMPLE_PERIOD);

	return NORMAL_SAMPLE_TIME + words * sizeof(uint64_t);
}

static struct error *write_sample(struct rebuilding *work, const struct sample *sample)
{
	uint32_t start = work->out->len + sample_callchain_offset(sample->event);

	TRY(sample_write(work->out, sample));
	/* The record may have no callchain, or a cut one. */
	if (!(sample->event->attr.sample_type & PERF_SAMPLE_CALLCHAIN) ||
	    load_u64(work->out->data + start - sizeof(uint64_t)) != sample_depth(sample))
		return NULL;

	const uint32_t pid = sample->pid, end = start + sample->callchain.size;
	for (size_t i = 0; i < work->walked_count; i++) {
		const struct walked_stack walked = work->walked[i];

		work->written[walked.stack % WRITTEN_STACKS] =
			(struct written_stack){ walked.stack, pid,
						start + walked.depth * sizeof(uint64_t), end };
	}
	return NULL;
}

/*
 * A walk through a large dictionary misses the CPU's cache at every few stacks. Walking the next
 * samples side by side first makes those misses overlap.
 */
static void prefetch_ahead(const Rebuilder *rebuilder)
{
	const struct block_sample *rows = &block_samples(rebuilder->block)[rebuilder->sample];
	const struct stack *stacks = dictionary_stack(rebuilder->dictionary, 0);
	const struct frame *frames = dictionary_frame(rebuilder->dictionary, 0);
	uint32_t at[PREFETCHED_SAMPLES], any = true;

	if (rebuilder->sample % PREFETCHED_SAMPLES ||
	    rebuilder->sample + PREFETCHED_SAMPLES > rebuilder->block->samples->len)
		return;
	for (unsigned i = 0; i < PREFETCHED_SAMPLES; i++)
		at[i] = rows[i].stack;
	for (unsigned depth = 0; depth < PREFETCHED_DEPTH && any; depth++) {
		any = false;
		for (unsigned i = 0; i < PREFETCHED_SAMPLES; i++) {
			prefetch(frames, stacks[at[i]].frame * sizeof(*frames));
			at[i] = stacks[at[i]].parent;
			any |= at[i];
		}
	}
}

static struct error *write_samples(Rebuilder *rebuilder, struct rebuilding *work, uint32_t past)
{
	const struct block *block = rebuilder->block;

	for (struct sample sample = { 0 }; rebuilder->dictionary && rebuilder->sample < past;
	     rebuilder->sample++) {
		const struct block_sample *row = &block_samples(block)[rebuilder->sample];
		const struct block_counter *counter =
			interner_at(&block->counters, struct block_counter, row->counter);
		const struct task *task = interner_at(&block->tasks, struct task, row->task);

		if (counter->event >= event_table_count(work->events))
			return segment_malformed("a sample's event");
		sample.event = event_table_at(work->events, counter->event);
		if (sample_has_extras(&sample))
			block_take_extras(&work->extras, &sample);

		sample.misc = counter->misc;
		sample.id = counter->id;
		sample.cpu = counter->cpu;
		sample.pid = task->pid;
		sample.tid = task->tid;
		sample.cgroup = task->cgroup_id;
		sample.time = row->time;
		sample.period = row->period;
		prefetch_ahead(rebuilder);
		apply_module_loads(rebuilder, work);

		bool taken =
			!work->group_ids || work->group_ids[rebuilder->sample] != SAMPLE_REJECTED;
		if (taken || cursor_left(&work->unmapped))
			rebuild_callchain(rebuilder, work, row->stack, &sample);
		if (taken && rebuilder->amend)
			rebuilder->amend(rebuilder->amend_context, rebuilder->sample, &sample);
		if (taken)
			TRY(write_sample(work, &sample));
	}
	return NULL;
}

static struct error *write_body(Rebuilder *rebuilder, struct rebuilding *work,
				const struct block_chunk *stored)
{
	uint32_t past = rebuilder->sample + stored->samples;

	for (uint32_t i = 0; i < stored->sidebands && cursor_left(&work->sideband_records); i++) {
		const struct sideband *sideband = &g_array_index(
			rebuilder->block->sidebands, struct sideband, rebuilder->sideband + i);
		struct record record;

		TRY(write_samples(rebuilder, work,
				  rebuilder->sample +
					  MIN(sideband->samples_before, past - rebuilder->sample)));
		TRY(record_next(&work->sideband_records, &record));
		if (rebuilder->omitted_sidebands &&
		    rebuilder->omitted_sidebands[rebuilder->sideband + i])
			continue;
		put_span(work->out, record.bytes);
		block_toggle_record_time(work->out->data + work->out->len - record.bytes.size,
					 record.bytes.size, sideband->time);
	}
	return write_samples(rebuilder, work, past);
}

void rebuilder_skip(Rebuilder *rebuilder)
{
	const struct block_chunk *stored = block_chunk_at(rebuilder->block, rebuilder->chunk++);

	cursor_span(&rebuilder->records, (uint64_t)stored->envelope_size + stored->preamble_size +
						 stored->head_size + stored->sidebands_size +
						 stored->foreign_size);
	cursor_span(&rebuilder->extras, stored->extras_size);
	cursor_span(&rebuilder->unmapped, stored->unmapped_size);
	rebuilder->sample += stored->samples;
	rebuilder->sideband += stored->sidebands;
}

/* The chunk's storage holds its parts one after the other, the body last. */
static void point_into_storage(struct chunk *chunk)
{
	struct cursor storage = cursor_over(span_of_array(chunk->storage));
	struct chunk_parts *parts = &chunk->parts;

	parts->preamble = cursor_span(&storage, parts->preamble.size);
	parts->head = cursor_span(&storage, parts->head.size);
	parts->foreign = cursor_span(&storage, parts->foreign.size);
	parts->body = cursor_rest(&storage);
}

struct error *rebuilder_next(Rebuilder *rebuilder, const uint32_t *group_ids, struct chunk **chunk)
{
	const struct block_chunk *stored = block_chunk_at(rebuilder->block, rebuilder->chunk++);
	struct cursor *records = &rebuilder->records;
	struct cursor frame = cursor_over(cursor_span(records, stored->envelope_size));
	g_autofree struct rebuilding *work = g_new(struct rebuilding, 1);
	struct chunk_parts parts = { 0 };
	struct envelope *envelope = NULL;
	g_autoptr(Chunk) made = NULL;

	parts.preamble = cursor_span(records, stored->preamble_size);
	parts.head = cursor_span(records, stored->head_size);
	work->sideband_records = cursor_over(cursor_span(records, stored->sidebands_size));
	parts.foreign = cursor_span(records, stored->foreign_size);
	work->extras = cursor_over(cursor_span(&rebuilder->extras, stored->extras_size));
	work->unmapped = cursor_over(cursor_span(&rebuilder->unmapped, stored->unmapped_size));
	if (records->overrun || rebuilder->extras.overrun)
		return segment_malformed("a block's records");
	TRY(envelope_read(&frame, &envelope));

	work->out = g_byte_array_sized_new(
		rebuilder->dictionary ? MIN(stored->samples, 1U << 16) * USUAL_SAMPLE_SIZE : 0);
	TRY(chunk_from_parts(envelope, work->out, &parts, &made));
	put_span(work->out, parts.preamble);
	put_span(work->out, parts.head);
	put_span(work->out, parts.foreign);
	work->events = made->events;
	work->group_ids = group_ids;
	work->stale_size = 0;
	if (rebuilder->dictionary)
		memset(work->written, 0, sizeof(work->written));
	TRY(write_body(rebuilder, work, stored));
	rebuilder->sideband += stored->sidebands;
	point_into_storage(made);
	*chunk = g_steal_pointer(&made);
	return NULL;
}
