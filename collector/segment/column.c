/*
 * An integer is a one-byte token and raw bits. Below 128 the token is the number; above, it holds
 * the number's length and its second-highest bit. The low bits of times and ids are noise that no
 * compressor shrinks, so only the tokens go through zstd.
 */
#include "collector/segment/column.h"

#include <xxhash.h>
#include <zstd.h>

enum {
	DIRECT_TOKENS = 128,
	FIRST_RAW_BITS = 6, /* of the numbers from 128 to 255 */
	TOKEN_COUNT = DIRECT_TOKENS + 2 * (63 - FIRST_RAW_BITS),
	TOKEN_LEVEL = 1,
	BLOB_LEVEL = 3,
	COMPRESS_MIN = 24,
	COUNT_MAX = 1 << 26,
	BLOB_MAX = 1 << 28,
	BITS_PADDING = 16,
};

struct codec {
	ZSTD_CCtx *compressor;
	ZSTD_DCtx *decompressor;
	GArray *values;
	GByteArray *tokens, *bits, *packed;
};

Codec *codec_new(void)
{
	Codec *codec = g_new0(Codec, 1);

	codec->values = g_array_sized_new(false, false, sizeof(uint64_t), 1);
	codec->tokens = g_byte_array_new();
	codec->bits = g_byte_array_new();
	codec->packed = g_byte_array_new();
	return codec;
}

void codec_free(Codec *codec)
{
	if (!codec)
		return;
	ZSTD_freeCCtx(codec->compressor);
	ZSTD_freeDCtx(codec->decompressor);
	g_array_unref(codec->values);
	g_byte_array_unref(codec->tokens);
	g_byte_array_unref(codec->bits);
	g_byte_array_unref(codec->packed);
	g_free(codec);
}

uint64_t *codec_values(Codec *codec, size_t count)
{
	return &g_array_index(g_array_set_size(codec->values, count), uint64_t, 0);
}

struct error *segment_malformed(const char *what)
{
	return error_new(ERROR_DAMAGED, "%s is malformed", what);
}

void put_varint(GByteArray *out, uint64_t value)
{
	uint8_t bytes[VARINT_SIZE_MAX];

	put_bytes(out, bytes, store_varint(bytes, value));
}

struct error *cursor_count(struct cursor *input, size_t *count)
{
	*count = cursor_varint(input);
	return input->overrun || *count > COUNT_MAX ? segment_malformed("a count") : NULL;
}

/* Its size, then its stored size and bytes: a zstd frame, or the bytes as they are if no larger. */
static void put_compressed(Codec *codec, GByteArray *out, struct span bytes, int level)
{
	struct span stored = bytes;

	if (bytes.size >= COMPRESS_MIN) {
		if (!codec->compressor)
			codec->compressor = ZSTD_createCCtx();
		g_byte_array_set_size(codec->packed, ZSTD_compressBound(bytes.size));

		size_t size = ZSTD_compressCCtx(codec->compressor, codec->packed->data,
						codec->packed->len, bytes.data, bytes.size, level);
		if (!ZSTD_isError(size) && size < bytes.size)
			stored = (struct span){ codec->packed->data, size };
	}
	put_varint(out, bytes.size);
	put_varint(out, stored.size);
	put_span(out, stored);
}

void blob_put(Codec *codec, GByteArray *out, struct span bytes)
{
	put_compressed(codec, out, bytes, BLOB_LEVEL);
}

struct error *blob_take(Codec *codec, struct cursor *input, GByteArray *out)
{
	uint64_t size = cursor_varint(input);
	struct span stored = cursor_span(input, cursor_varint(input));

	g_byte_array_set_size(out, 0);
	if (input->overrun || size > BLOB_MAX)
		return segment_malformed("a column");
	if (stored.size == size) {
		put_span(out, stored);
		return NULL;
	}
	if (ZSTD_getFrameContentSize(stored.data, stored.size) != size)
		return segment_malformed("a column");
	if (!codec->decompressor)
		codec->decompressor = ZSTD_createDCtx();
	if (ZSTD_decompressDCtx(codec->decompressor, put_space(out, size), size, stored.data,
				stored.size) != size)
		return segment_malformed("a column");
	return NULL;
}

static uint64_t low_bits(uint64_t value, unsigned count)
{
	return value & ((UINT64_C(1) << count) - 1);
}

void column_put(Codec *codec, GByteArray *out, size_t count)
{
	const uint64_t *values = codec_values(codec, count);
	uint8_t *tokens = g_byte_array_set_size(codec->tokens, count)->data;
	uint8_t *bits = g_byte_array_set_size(codec->bits, (count + 1) * sizeof(uint64_t))->data;
	size_t used = 0;
	uint64_t word = 0;
	unsigned filled = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t value = values[i];
		if (value < DIRECT_TOKENS) {
			tokens[i] = value;
			continue;
		}

		unsigned raw = 62 - __builtin_clzll(value);
		tokens[i] = DIRECT_TOKENS + 2 * (raw - FIRST_RAW_BITS) + (value >> raw & 1);
		value = low_bits(value, raw);
		word |= value << filled;
		filled += raw;
		if (filled >= 64) {
			store_u64(bits + used, word);
			used += sizeof(word);
			filled -= 64;
			word = value >> (raw - filled);
		}
	}
	store_u64(bits + used, word);
	used += (filled + 7) / 8;

	put_compressed(codec, out, span_of_array(codec->tokens), TOKEN_LEVEL);
	put_varint(out, used);
	put_bytes(out, bits, used);
}

/* Reads up to 15 bytes past the last bit. */
static uint64_t bits_at(const uint8_t *bits, size_t position, unsigned count)
{
	const uint8_t *at = bits + position / 8;
	unsigned skipped = position % 8;
	uint64_t word = load_u64(at) >> skipped;

	if (G_UNLIKELY(skipped + count > 64))
		word |= load_u64(at + sizeof(word)) << (64 - skipped);
	return low_bits(word, count);
}

struct error *column_take(Codec *codec, struct cursor *input, size_t count, uint64_t **values)
{
	TRY(blob_take(codec, input, codec->tokens));

	struct span stored = cursor_span(input, cursor_varint(input));
	if (input->overrun || codec->tokens->len != count)
		return segment_malformed("a column");
	put_span(g_byte_array_set_size(codec->bits, 0), stored);
	put_zeros(codec->bits, BITS_PADDING);

	const uint8_t *tokens = codec->tokens->data;
	const uint8_t *bits = codec->bits->data;
	uint64_t *out = *values = codec_values(codec, count);
	size_t position = 0;
	for (size_t i = 0; i < count; i++) {
		unsigned token = tokens[i];
		if (token < DIRECT_TOKENS) {
			out[i] = token;
			continue;
		}

		unsigned raw = FIRST_RAW_BITS + (token - DIRECT_TOKENS) / 2;
		if (G_UNLIKELY(token >= TOKEN_COUNT || position + raw > stored.size * 8))
			return segment_malformed("a column");
		out[i] = (uint64_t)(2 | (token & 1)) << raw | bits_at(bits, position, raw);
		position += raw;
	}
	return NULL;
}

void column_skip(struct cursor *input)
{
	cursor_varint(input);
	cursor_span(input, cursor_varint(input));
	cursor_span(input, cursor_varint(input));
}

static uint64_t field_load(const char *at, unsigned size)
{
	return size == sizeof(uint64_t) ? load_u64((const uint8_t *)at)
					: load_u32((const uint8_t *)at);
}

static void field_store(char *at, unsigned size, uint64_t value)
{
	if (size == sizeof(uint64_t))
		store_u64((uint8_t *)at, value);
	else
		store_u32((uint8_t *)at, value);
}

void table_put(Codec *codec, GByteArray *out, const GArray *rows, const struct field *fields)
{
	size_t stride = g_array_get_element_size((GArray *)rows);

	put_varint(out, rows->len);
	for (const struct field *field = fields; rows->len && field->size; field++) {
		uint64_t *values = codec_values(codec, rows->len);
		uint64_t before = 0;

		for (size_t i = 0; i < rows->len; i++) {
			uint64_t value =
				field_load(rows->data + i * stride + field->offset, field->size);
			values[i] = field->relative ? zigzag(value - before) : value;
			before = value;
		}
		column_put(codec, out, rows->len);
	}
}

struct error *table_take(Codec *codec, struct cursor *input, GArray *rows,
			 const struct field *fields)
{
	size_t stride = g_array_get_element_size(rows);
	size_t count = 0;

	g_array_set_size(rows, 0);
	TRY(cursor_count(input, &count));
	for (const struct field *field = fields; count && field->size; field++) {
		uint64_t *values = NULL;
		uint64_t value = 0;

		TRY(column_take(codec, input, count, &values));
		g_array_set_size(rows, count);
		for (size_t i = 0; i < count; i++) {
			value = field->relative ? value + unzigzag(values[i]) : values[i];
			field_store(rows->data + i * stride + field->offset, field->size, value);
		}
	}
	return NULL;
}

void section_seal(GByteArray *out, size_t start)
{
	put_u64(out, XXH3_64bits(out->data + start, out->len - start));
}

struct error *section_open(struct span section, struct cursor *content)
{
	struct cursor whole = cursor_over(section);
	struct span covered = cursor_span(&whole, section.size - sizeof(uint64_t));

	if (cursor_u64(&whole) != XXH3_64bits(covered.data, covered.size) || whole.overrun)
		return error_new(ERROR_DAMAGED, "a section fails its checksum");
	*content = cursor_over(covered);
	return NULL;
}
