#include "collector/segment/decoder.h"

#include "collector/segment/stack_encoder.h"
#include "shared/chunk/chunk.h"

enum {
	RECENT_THREADS = 256,
	RECENT_COUNTERS = 64,
	ROWS_AT_ONCE = 128,
};

struct decoder {
	struct dictionary *dictionary;
	StackEncoder *encoder;
	GByteArray *buffer; /* for the records of a chunk */
};

struct recent_thread {
	uint64_t changes; /* the machine's count of changes when this was cached */
	struct task task;
	uint32_t number; /* of the task in the block */
	struct process *process;
};

struct recent_counter {
	uint64_t id;
	uint32_t cpu;
	uint16_t misc;
	bool is_set;
	uint32_t number; /* in the block */
};

/* The work on one chunk. */
struct decoding {
	Decoder *decoder;
	const struct chunk *chunk;
	Machine *machine;
	struct block *block;
	uint64_t changes;
	uint32_t samples_before;
	struct recent_thread recent[RECENT_THREADS];
	struct recent_counter counters[RECENT_COUNTERS];
	struct block_sample rows[ROWS_AT_ONCE]; /* that the block does not have yet */
	uint32_t row_count;
};

Decoder *decoder_new(struct dictionary *dictionary)
{
	Decoder *decoder = g_new0(Decoder, 1);

	decoder->dictionary = dictionary;
	decoder->encoder = stack_encoder_new(dictionary);
	decoder->buffer = g_byte_array_new();
	return decoder;
}

void decoder_free(Decoder *decoder)
{
	if (!decoder)
		return;
	stack_encoder_free(decoder->encoder);
	g_byte_array_unref(decoder->buffer);
	g_free(decoder);
}

static const struct recent_thread *find_thread(struct decoding *work, const struct sample *sample)
{
	struct recent_thread *recent = &work->recent[sample->tid % RECENT_THREADS];
	struct dictionary *dictionary = work->decoder->dictionary;

	if (recent->changes == work->changes && recent->task.tid == sample->tid &&
	    recent->task.pid == sample->pid && recent->task.cgroup_id == sample->cgroup)
		return recent;

	/* This may end an earlier thread with the same tid, which only this entry caches. */
	const struct thread *thread = machine_thread(work->machine, sample->pid, sample->tid);
	recent->changes = work->changes;
	recent->process = thread->process;
	recent->task = (struct task){
		.cgroup_id = sample->cgroup,
		.pid = sample->pid,
		.tid = sample->tid,
		.comm = dictionary_add_string(dictionary, thread->comm),
		.cgroup = dictionary_add_string(
			dictionary, machine_cgroup_path(work->machine, sample->cgroup) ?: ""),
	};
	recent->number = interner_add(&work->block->tasks, &recent->task);
	return recent;
}

static uint32_t find_counter(struct decoding *work, const struct sample *sample)
{
	struct recent_counter *recent =
		&work->counters[(sample->cpu * 4 + sample->id * 2 + sample->misc) %
				RECENT_COUNTERS];

	if (recent->is_set && recent->id == sample->id && recent->cpu == sample->cpu &&
	    recent->misc == sample->misc)
		return recent->number;

	struct block_counter counter = { sample->id, sample->event->index, sample->cpu,
					 sample->misc };
	*recent = (struct recent_counter){ sample->id, sample->cpu, sample->misc, true,
					   interner_add(&work->block->counters, &counter) };
	return recent->number;
}

static void append_rows(struct decoding *work)
{
	g_array_append_vals(work->block->samples, work->rows, work->row_count);
	work->row_count = 0;
}

static struct error *add_sample(struct decoding *work, const struct record *record)
{
	struct block *block = work->block;
	struct sample sample;

	TRY(sample_parse(work->chunk->events, record, &sample));

	const struct recent_thread *thread = find_thread(work, &sample);
	uint32_t number = block->samples->len + work->row_count;
	work->rows[work->row_count++] = (struct block_sample){
		.time = sample.time,
		.period = sample.period,
		.counter = find_counter(work, &sample),
		.task = thread->number,
		.stack =
			stack_encoder_add(work->decoder->encoder, thread->process, &sample, number),
	};
	if (work->row_count == ROWS_AT_ONCE)
		append_rows(work);
	if (sample_has_extras(&sample))
		block_put_extras(block->extras, &sample);
	work->samples_before++;
	return NULL;
}

static struct error *add_sideband(struct decoding *work, const struct record *record)
{
	const EventTable *events = work->chunk->events;
	const struct event *event = NULL;
	struct sample_id sample_id;
	struct lost_record lost = { 0 };

	TRY(record_event(events, record, &event));
	TRY(record_sample_id(event, record, &sample_id));
	if (record->type == PERF_RECORD_LOST) {
		TRY(lost_record_parse(record, &lost));
		event = event_table_find(events, lost.id) ?: event;
	} else if (record->type == PERF_RECORD_LOST_SAMPLES &&
		   !(record->misc & MISC_LOST_SAMPLES_BPF)) {
		TRY(lost_record_parse(record, &lost));
	}

	struct sideband sideband = { sample_id.time, lost.count, record->type, event->index,
				     work->samples_before };
	g_array_append_val(work->block->sidebands, sideband);
	work->samples_before = 0;

	uint8_t *copy = put_space(work->block->records, record->bytes.size);
	memcpy(copy, record->bytes.data, record->bytes.size);
	block_toggle_record_time(copy, record->bytes.size, sample_id.time);
	if (record->type != PERF_RECORD_SWITCH && record->type != PERF_RECORD_SWITCH_CPU_WIDE)
		work->changes++;
	return machine_apply(work->machine, record);
}

static struct error *add_records(struct decoding *work)
{
	struct record record;

	for (struct cursor head = cursor_over(work->chunk->parts.head); cursor_left(&head);) {
		TRY(record_next(&head, &record));
		TRY(machine_apply(work->machine, &record));
	}
	for (struct cursor body = cursor_over(work->chunk->parts.body); cursor_left(&body);) {
		TRY(record_next(&body, &record));
		TRY(record.type == PERF_RECORD_SAMPLE ? add_sample(work, &record)
						      : add_sideband(work, &record));
	}
	append_rows(work);
	for (struct cursor foreign = cursor_over(work->chunk->parts.foreign);
	     cursor_left(&foreign);) {
		struct sideband sideband = { 0 };

		TRY(chunk_next_foreign(&foreign, &sideband.time, &record));
		sideband.type = record.type;
		g_array_append_val(work->block->sidebands, sideband);
	}
	return NULL;
}

static void add_unsampled(const struct envelope *envelope, struct block *block)
{
	for (uint32_t i = 0; i < envelope->events->len; i++) {
		uint64_t unsampled_ns = g_array_index(envelope->events, struct envelope_event, i)
						.chunk.unsampled_ns;
		struct sideband sideband = { envelope->end_ns, unsampled_ns, SIDEBAND_UNSAMPLED,
					     i };

		if (unsampled_ns)
			g_array_append_val(block->sidebands, sideband);
	}
}

struct error *decoder_add(Decoder *decoder, struct span file, int64_t start_ns, int64_t end_ns,
			  struct block *block)
{
	g_autoptr(Chunk) chunk = NULL;
	g_autoptr(Machine) machine = machine_new();

	TRY(chunk_open_in(file, decoder->buffer, true, &chunk));

	const struct chunk_parts *parts = &chunk->parts;
	struct decoding work = {
		.decoder = decoder, .chunk = chunk, .machine = machine, .block = block, .changes = 1
	};
	struct span envelope = chunk_envelope_frame(file);
	put_span(block->records, envelope);
	put_span(block->records, parts->preamble);
	put_span(block->records, parts->head);

	uint32_t samples = block->samples->len;
	uint32_t sidebands = block->sidebands->len;
	uint32_t unmapped = block->unmapped->len;
	uint32_t records = block->records->len;
	uint32_t extras = block->extras->len;
	stack_encoder_start(decoder->encoder, machine, block);
	TRY(add_records(&work));
	add_unsampled(chunk->envelope, block);

	struct block_chunk added = {
		.map = { chunk->envelope->start_ns, chunk->envelope->end_ns, start_ns, end_ns },
		.samples = block->samples->len - samples,
		.sidebands = block->sidebands->len - sidebands,
		.unmapped_size = block->unmapped->len - unmapped,
		.envelope_size = envelope.size,
		.preamble_size = parts->preamble.size,
		.head_size = parts->head.size,
		.sidebands_size = block->records->len - records,
		.foreign_size = parts->foreign.size,
		.extras_size = block->extras->len - extras,
	};
	g_array_append_val(block->chunks, added);
	put_span(block->records, parts->foreign);
	return NULL;
}
