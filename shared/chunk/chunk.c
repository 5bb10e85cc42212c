#include "shared/chunk/chunk.h"

#include <xxhash.h>

#include "shared/chunk/lz4_frames.h"
#include "shared/perf/preamble.h"

struct error *chunk_write(GByteArray *out, const struct envelope *envelope,
			  const struct chunk_parts *parts)
{
	static const struct perf_event_header finished_init = { .type = RECORD_FINISHED_INIT,
								.size = RECORD_HEADER_SIZE };
	const struct span stream[] = { parts->preamble,
				       parts->head,
				       { (const uint8_t *)&finished_init, sizeof(finished_init) },
				       parts->body };
	struct envelope sized = *envelope;

	sized.foreign_size = parts->foreign.size;
	envelope_write(out, &sized);
	TRY(lz4_frame_compress(out, stream, G_N_ELEMENTS(stream)));
	if (parts->foreign.size) {
		size_t start = skippable_begin(out, FOREIGN_FRAME_MAGIC);
		TRY(lz4_frame_compress(out, &parts->foreign, 1));
		skippable_end(out, start);
	}
	return NULL;
}

static struct error *skip_magic(struct cursor *stream)
{
	const struct span magic = { (const uint8_t *)PERF_MAGIC, strlen(PERF_MAGIC) };

	if (!span_equal(cursor_span(stream, magic.size), magic) ||
	    cursor_u64(stream) != PERF_PIPE_HEADER_SIZE)
		return error_new(ERROR_INVALID, "the chunk holds no pipe-mode perf stream");
	return NULL;
}

static struct error *split_stream(struct span stream, struct chunk_parts *parts)
{
	struct cursor records = cursor_over(stream);
	size_t head_start = 0;

	TRY(skip_magic(&records));
	while (cursor_left(&records)) {
		size_t start = records.offset;
		struct record record;

		TRY(record_next(&records, &record));
		if (!head_start &&
		    (record.type < RECORD_FIRST_TOOL_TYPE || record.type == RECORD_FINISHED_INIT))
			head_start = start;
		if (record.type == RECORD_FINISHED_INIT) {
			parts->preamble = (struct span){ stream.data, head_start };
			parts->head = (struct span){ stream.data + head_start, start - head_start };
			parts->body = cursor_rest(&records);
			return NULL;
		}
	}
	return error_new(ERROR_INVALID, "the chunk's perf stream has no FINISHED_INIT record");
}

static struct error *read_preamble(struct chunk *chunk)
{
	struct cursor records = cursor_over(chunk->parts.preamble);
	const GArray *listed = chunk->envelope->events;

	TRY(skip_magic(&records));
	while (cursor_left(&records)) {
		struct record record;

		TRY(record_next(&records, &record));
		TRY(preamble_read(&record, chunk->events, &chunk->time_conv));
	}
	if (event_table_count(chunk->events) != listed->len)
		return error_new(ERROR_INVALID,
				 "the chunk has %u events, and its envelope lists %u",
				 event_table_count(chunk->events), listed->len);

	for (unsigned i = 0; i < listed->len; i++) {
		struct event *event = event_table_at(chunk->events, i);
		uint64_t fields = event->attr.sample_type;

		event_set_name(event, g_array_index(listed, struct envelope_event, i).name);
		event->internal = g_array_index(listed, struct envelope_event, i).internal;
		if (!event->attr.sample_id_all ||
		    fields != attr_normal_form(&event->attr).sample_type ||
		    event->attr.branch_sample_type & BRANCH_SAMPLE_COUNTERS ||
		    event->counters->len == 0)
			return error_new(ERROR_INVALID,
					 "the event %s is not in a chunk's normal form",
					 event->name);
	}
	return NULL;
}

struct error *chunk_from_parts(struct envelope *envelope, GByteArray *storage,
			       const struct chunk_parts *parts, struct chunk **chunk)
{
	g_autoptr(Chunk) made = g_new0(struct chunk, 1);

	made->envelope = envelope;
	made->storage = storage;
	made->parts = *parts;
	made->events = event_table_new();
	if (!envelope->dropped)
		TRY(read_preamble(made));
	*chunk = g_steal_pointer(&made);
	return NULL;
}

static struct error *read_foreign(struct cursor *file, uint64_t size, bool is_known,
				  GByteArray *storage)
{
	size_t stream_size = storage->len;
	uint32_t magic = cursor_u32(file);
	struct cursor frame = cursor_over(cursor_span(file, cursor_u32(file)));

	TRY(cursor_check(file, "the chunk"));
	if (magic == FOREIGN_FRAME_MAGIC)
		TRY(lz4_frame_decompress(&frame, CHUNK_STREAM_MAX_SIZE, is_known, storage));
	if (storage->len - stream_size != size || cursor_left(&frame))
		return error_new(
			ERROR_INVALID,
			"the chunk's foreign records are not those that its envelope announces");
	return NULL;
}

static struct error *read_frames(struct cursor *file, const struct envelope *envelope,
				 bool is_known, GByteArray *storage, struct chunk_parts *parts)
{
	TRY(lz4_frame_decompress(file, CHUNK_STREAM_MAX_SIZE, is_known, storage));

	size_t stream_size = storage->len;
	if (envelope->foreign_size)
		TRY(read_foreign(file, envelope->foreign_size, is_known, storage));
	TRY(split_stream((struct span){ storage->data, stream_size }, parts));
	parts->foreign = (struct span){ storage->data + stream_size, storage->len - stream_size };
	return NULL;
}

struct error *chunk_open_in(struct span file, GByteArray *buffer, bool is_known,
			    struct chunk **chunk)
{
	struct cursor input = cursor_over(file);
	g_autoptr(Envelope) envelope = NULL;
	g_autoptr(GByteArray) storage = g_byte_array_set_size(g_byte_array_ref(buffer), 0);
	struct chunk_parts parts = { 0 };

	if (file.size > CHUNK_MAX_SIZE)
		return error_new(ERROR_LIMIT, "the chunk is larger than %d bytes", CHUNK_MAX_SIZE);
	TRY(envelope_read(&input, &envelope));
	if (!envelope->dropped)
		TRY(read_frames(&input, envelope, is_known, storage, &parts));
	if (cursor_left(&input))
		return error_new(ERROR_INVALID, "%zu stray bytes follow the chunk",
				 cursor_left(&input));
	return chunk_from_parts(g_steal_pointer(&envelope), g_steal_pointer(&storage), &parts,
				chunk);
}

struct error *chunk_open(struct span file, struct chunk **chunk)
{
	g_autoptr(GByteArray) buffer = g_byte_array_new();

	return chunk_open_in(file, buffer, false, chunk);
}

void chunk_free(struct chunk *chunk)
{
	if (!chunk)
		return;
	envelope_free(chunk->envelope);
	event_table_free(chunk->events);
	g_clear_pointer(&chunk->storage, g_byte_array_unref);
	g_free(chunk);
}

bool chunk_body_allows(uint32_t type)
{
	return type > PERF_RECORD_MMAP && type <= RECORD_AUX_OUTPUT_HW_ID;
}

struct error *chunk_next_foreign(struct cursor *foreign, uint64_t *time, struct record *record)
{
	*time = cursor_u64(foreign);
	return record_next(foreign, record);
}

bool chunk_has_magic(struct span file)
{
	struct cursor input = cursor_over(file);

	return cursor_u32(&input) == ENVELOPE_FRAME_MAGIC;
}

struct span chunk_envelope_frame(struct span file)
{
	struct cursor input = cursor_over(file);

	cursor_u32(&input);
	cursor_span(&input, cursor_u32(&input));
	return (struct span){ file.data, input.offset };
}

uint64_t chunk_digest(struct span file)
{
	return XXH3_64bits(file.data, file.size);
}
