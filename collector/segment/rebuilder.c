#include "collector/segment/rebuilder.h"

enum {
	PREFETCH_DISTANCE = 4,
	RECENT_BIASES = 256,
	CHAIN_MAX = UINT16_MAX / sizeof(uint64_t),
	USUAL_SAMPLE_SIZE = 256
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

	struct interner bias_keys; /* struct process_module */
	GArray *biases;            /* for each of bias_keys */
	struct recent_bias recent[RECENT_BIASES];
};

/* The work on one chunk. */
struct rebuilding {
	const EventTable *events;
	const uint32_t *group_ids;
	struct cursor sideband_records, extras, unmapped;
	GByteArray *out;
	uint64_t chain[CHAIN_MAX + 2];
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

static uint64_t *stored_bias(Rebuilder *rebuilder, struct process_module key)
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

static void apply_module_loads(Rebuilder *rebuilder)
{
	const GArray *module_loads = rebuilder->block->module_loads;

	for (; rebuilder->module_load < module_loads->len; rebuilder->module_load++) {
		const struct module_load *module_load =
			&g_array_index(module_loads, struct module_load, rebuilder->module_load);
		struct process_module key = { module_load->pid, module_load->module };
		if (module_load->sample > rebuilder->sample)
			break;
		*stored_bias(rebuilder, key) = module_load->bias;
		*recent_bias(rebuilder, key) = (struct recent_bias){ key, module_load->bias };
	}
}

static uint64_t address_of(Rebuilder *rebuilder, uint32_t pid, const struct frame *frame)
{
	struct process_module key = { pid, frame->module };
	struct recent_bias *recent = recent_bias(rebuilder, key);

	if (G_UNLIKELY(recent->key.pid != pid || recent->key.module != key.module))
		*recent = (struct recent_bias){ key, *stored_bias(rebuilder, key) };
	return frame->offset + recent->bias;
}

static void rebuild_callchain(Rebuilder *rebuilder, struct rebuilding *work, uint32_t leaf,
			      struct sample *sample)
{
	const struct stack *stacks = dictionary_stack(rebuilder->dictionary, 0);
	const struct frame *frames = dictionary_frame(rebuilder->dictionary, 0);
	uint64_t *chain = work->chain;
	size_t depth = 0;

	for (uint32_t at = leaf; at != EMPTY_STACK && depth < CHAIN_MAX; at = stacks[at].parent) {
		const struct frame *frame = &frames[stacks[at].frame];
		uint64_t address = frame_is_unmapped(frame)
					   ? cursor_u64(&work->unmapped)
					   : address_of(rebuilder, sample->pid, frame);

		if (frame->role != ROLE_CALLER) {
			if (at == leaf)
				sample->ip = address;
			if (frame->role == ROLE_IP || frame->role == ROLE_PRECISE_IP)
				continue;
			if (frame->role == ROLE_USER_ENTRY)
				chain[depth++] = (uint64_t)PERF_CONTEXT_USER;
			else if (frame->role == ROLE_KERNEL_ENTRY)
				chain[depth++] = (uint64_t)PERF_CONTEXT_KERNEL;
		}
		chain[depth++] = address;
	}
	sample->callchain = (struct span){ (const uint8_t *)chain, depth * sizeof(*chain) };
}

/* Samples are written one by one, and their stacks and frames lie anywhere in the dictionary. */
static void prefetch_ahead(const Rebuilder *rebuilder)
{
	const struct block_sample *row = &block_samples(rebuilder->block)[rebuilder->sample];

	if (rebuilder->sample + 2 * PREFETCH_DISTANCE >= rebuilder->block->samples->len)
		return;

	const struct stack *near =
		dictionary_stack(rebuilder->dictionary, row[PREFETCH_DISTANCE].stack);
	__builtin_prefetch(dictionary_stack(rebuilder->dictionary,
					    row[PREFETCH_DISTANCE + PREFETCH_DISTANCE].stack));
	__builtin_prefetch(dictionary_stack(rebuilder->dictionary, near->parent));
	__builtin_prefetch(dictionary_frame(rebuilder->dictionary, near->frame));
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
		apply_module_loads(rebuilder);
		rebuild_callchain(rebuilder, work, row->stack, &sample);
		if (!work->group_ids || work->group_ids[rebuilder->sample] != SAMPLE_REJECTED)
			TRY(sample_write(work->out, &sample));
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
	TRY(write_body(rebuilder, work, stored));
	rebuilder->sideband += stored->sidebands;
	point_into_storage(made);
	*chunk = g_steal_pointer(&made);
	return NULL;
}
