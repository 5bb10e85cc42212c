#include "agent/import/record_stream.h"

#include <zstd.h>

#include "agent/import/byte_order.h"
#include "shared/files.h"

enum {
	READ_SIZE = 256 << 10,
	FRAMING_SIZE = 16, /* tells the size of any record */
};

/* Bytes that were read or unpacked; those from taken on are still to be handed out. */
struct window {
	GByteArray *bytes;
	size_t taken;
};

struct record_stream {
	struct stream_extent extent;
	const EventTable *events;
	struct skipped_bytes *skipped;

	struct window plain;
	uint64_t read_to; /* the file offset of the end of plain */
	uint64_t record_offset;

	/* One zstd stream runs through all compressed records, and records straddle them. */
	ZSTD_DStream *zstd;
	ZSTD_inBuffer packed; /* points into plain */
	bool unpacking;
	struct window unpacked;
};

static struct span window_rest(const struct window *window)
{
	return (struct span){ window->bytes->data + window->taken,
			      window->bytes->len - window->taken };
}

/* Forgets what was taken, and returns size new bytes at the end. */
static uint8_t *window_grow(struct window *window, size_t size)
{
	g_byte_array_remove_range(window->bytes, 0, window->taken);
	window->taken = 0;
	return put_space(window->bytes, size);
}

RecordStream *record_stream_new(const struct stream_extent *extent, const EventTable *events,
				struct skipped_bytes *skipped)
{
	RecordStream *stream = g_new(RecordStream, 1);
	*stream = (RecordStream){
		.extent = *extent,
		.events = events,
		.skipped = skipped,
		.plain.bytes = g_byte_array_sized_new(FRAMING_SIZE),
		.unpacked.bytes = g_byte_array_sized_new(FRAMING_SIZE),
		.read_to = extent->start,
	};
	return stream;
}

void record_stream_free(RecordStream *stream)
{
	if (!stream)
		return;
	ZSTD_freeDStream(stream->zstd);
	g_byte_array_unref(stream->plain.bytes);
	g_byte_array_unref(stream->unpacked.bytes);
	g_free(stream);
}

uint64_t record_stream_offset(const RecordStream *stream)
{
	return stream->record_offset;
}

static uint64_t stream_position(const RecordStream *stream)
{
	return stream->read_to - window_rest(&stream->plain).size;
}

/* Makes plain hold size bytes, or all that are left. */
static struct error *stream_fill(RecordStream *stream, size_t size)
{
	size_t held = window_rest(&stream->plain).size;
	if (held >= size)
		return NULL;
	size_t count = MIN(MAX(size - held, READ_SIZE), stream->extent.end - stream->read_to);
	const struct input_file *file = stream->extent.file;
	TRY(fd_read_at(file->fd, stream->read_to, window_grow(&stream->plain, count), count,
		       file->name));
	stream->read_to += count;
	return NULL;
}

static void stream_seek(RecordStream *stream, uint64_t offset)
{
	stream->plain.taken = stream->plain.bytes->len;
	stream->read_to = offset;
}

struct framing {
	uint32_t type;
	uint64_t size; /* 0 if the bytes start no record, or too little of one */
};

static struct framing stream_peek(const RecordStream *stream, struct span rest)
{
	uint8_t bytes[FRAMING_SIZE];
	struct span prefix = { bytes, MIN(rest.size, sizeof(bytes)) };
	if (prefix.size < RECORD_HEADER_SIZE ||
	    bytes_are_text((struct span){ rest.data, RECORD_HEADER_SIZE }))
		return (struct framing){ 0 };
	memcpy(bytes, rest.data, prefix.size);
	if (stream->extent.big_endian)
		byte_order_swap_framing(bytes, prefix.size);

	struct framing framing = { .type = load_u32(bytes) };
	g_autoptr(Error) err = record_full_size(prefix, &framing.size);
	return err ? (struct framing){ 0 } : framing;
}

static struct error *stream_take(RecordStream *stream, struct window *window, size_t size,
				 struct record *record)
{
	uint8_t *bytes = window->bytes->data + window->taken;
	window->taken += size;
	if (stream->extent.big_endian) {
		byte_order_swap_framing(bytes, size);
		TRY(byte_order_swap_fields(stream->events, bytes, size));
	}
	struct cursor whole = cursor_over((struct span){ bytes, size });
	return record_next(&whole, record);
}

static bool is_compressed(uint32_t type)
{
	return type == RECORD_COMPRESSED || type == RECORD_COMPRESSED2;
}

static struct error *stream_start_unpacking(RecordStream *stream, const struct record *record)
{
	struct cursor fields = record_fields(record);
	struct span packed = record->type == RECORD_COMPRESSED2
				     ? cursor_span(&fields, cursor_u64(&fields))
				     : cursor_rest(&fields);
	TRY(cursor_check(&fields, "a compressed record"));
	if (!stream->zstd)
		stream->zstd = ZSTD_createDStream();
	if (!stream->zstd)
		return error_new(ERROR_FAILED, "no memory to unpack a compressed record");
	stream->packed = (ZSTD_inBuffer){ packed.data, packed.size, 0 };
	stream->unpacking = packed.size > 0;
	return NULL;
}

static struct error *stream_unpack_more(RecordStream *stream)
{
	ZSTD_outBuffer out = { window_grow(&stream->unpacked, READ_SIZE), READ_SIZE, 0 };
	size_t result = ZSTD_decompressStream(stream->zstd, &out, &stream->packed);
	GByteArray *bytes = stream->unpacked.bytes;
	g_byte_array_set_size(bytes, bytes->len - (out.size - out.pos));
	if (ZSTD_isError(result))
		return error_new(ERROR_INVALID, "the compressed data is damaged (%s)",
				 ZSTD_getErrorName(result));
	stream->unpacking = stream->packed.pos < stream->packed.size || out.pos == out.size;
	return NULL;
}

/* Leaves record empty once the latest compressed record has no whole one left. */
static struct error *stream_next_unpacked(RecordStream *stream, struct record *record)
{
	for (;;) {
		struct span rest = window_rest(&stream->unpacked);
		struct framing framing = stream_peek(stream, rest);
		if ((framing.size == 0 && rest.size >= FRAMING_SIZE) ||
		    framing.size > STREAM_RECORD_MAX_SIZE || is_compressed(framing.type))
			return error_new(ERROR_INVALID,
					 "the compressed data holds no valid record");
		if (framing.size && framing.size <= rest.size)
			return stream_take(stream, &stream->unpacked, framing.size, record);
		if (!stream->unpacking)
			return NULL;
		TRY(stream_unpack_more(stream));
	}
}

static bool bytes_are_zero(struct span bytes)
{
	return bytes.data[0] == 0 && memcmp(bytes.data, bytes.data + 1, bytes.size - 1) == 0;
}

/* A stream may end in part of a record, in perf's messages, or in the zeros that a crash leaves. */
static struct error *stream_check_tail(RecordStream *stream)
{
	if (stream->extent.end - stream_position(stream) <= RECORD_MAX_SIZE)
		return NULL;
	while (stream_position(stream) < stream->extent.end) {
		TRY(stream_fill(stream, 1));
		struct span rest = window_rest(&stream->plain);
		if (!bytes_are_text(rest) && !bytes_are_zero(rest))
			return error_new(ERROR_INVALID,
					 "no record starts here: the recording is damaged, or "
					 "a program's output is mixed into it");
		stream->plain.taken += rest.size;
	}
	return NULL;
}

/* framing is what stands where the next record should. */
static struct error *stream_end(RecordStream *stream, struct framing framing)
{
	uint64_t left = stream->extent.end - stream_position(stream);
	struct span rest = window_rest(&stream->plain);
	if (rest.size >= strlen(PERF_MAGIC) &&
	    memcmp(rest.data, PERF_MAGIC, strlen(PERF_MAGIC)) == 0)
		return error_new(ERROR_INVALID,
				 "a second recording starts here: give one at a time");
	if (left && !stream->extent.open_ended)
		return error_new(ERROR_INVALID, "no whole record starts here: the file is damaged");
	if (framing.size == 0)
		TRY(stream_check_tail(stream));

	stream->skipped->trailing_bytes += left + window_rest(&stream->unpacked).size;
	stream->unpacked.taken = stream->unpacked.bytes->len;
	stream_seek(stream, stream->extent.end);
	return NULL;
}

static struct error *stream_take_without_payload(RecordStream *stream, struct framing framing,
						 struct record *record)
{
	TRY(stream_fill(stream, UINT16_MAX));
	uint8_t *bytes = stream->plain.bytes->data + stream->plain.taken;
	store_u64(bytes + RECORD_HEADER_SIZE, 0);
	uint64_t size = stream_peek(stream, window_rest(&stream->plain)).size;
	TRY(stream_take(stream, &stream->plain, size, record));
	stream->skipped->aux_bytes += framing.size - size;
	stream_seek(stream, stream->record_offset + framing.size);
	return NULL;
}

struct error *record_stream_next(RecordStream *stream, struct record *record)
{
	*record = (struct record){ 0 };
	if (stream->zstd) {
		TRY(stream_next_unpacked(stream, record));
		if (record->bytes.size)
			return NULL;
	}

	stream->record_offset = stream_position(stream);
	TRY(stream_fill(stream, FRAMING_SIZE));
	struct framing framing = stream_peek(stream, window_rest(&stream->plain));
	if (framing.size == 0 || framing.size > stream->extent.end - stream->record_offset)
		return stream_end(stream, framing);
	if (framing.size > STREAM_RECORD_MAX_SIZE && framing.type == RECORD_AUXTRACE)
		return stream_take_without_payload(stream, framing, record);
	if (framing.size > STREAM_RECORD_MAX_SIZE)
		return error_new(ERROR_LIMIT, "a record is larger than the limit of %d MiB",
				 STREAM_RECORD_MAX_SIZE >> 20);

	TRY(stream_fill(stream, framing.size));
	TRY(stream_take(stream, &stream->plain, framing.size, record));
	return is_compressed(record->type) ? stream_start_unpacking(stream, record) : NULL;
}
