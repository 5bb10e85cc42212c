#include "shared/chunk/lz4_frames.h"

#include <lz4frame.h>
#include <xxhash.h>

/* An LZ4 block expands by 255 at most, which bounds what a frame's header may claim. */
enum {
	EXPANSION_MAX = 255,
	GROWTH_STEP = 256 << 10
};

enum {
	FRAME_FLAGS_AT = 4,
	FLAG_CONTENT_CHECKSUM = 1 << 2,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(LZ4F_cctx, LZ4F_freeCompressionContext)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LZ4F_dctx, LZ4F_freeDecompressionContext)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(XXH32_state_t, XXH32_freeState)

size_t skippable_begin(GByteArray *out, uint32_t magic)
{
	put_u32(out, magic);
	put_u32(out, 0);
	return out->len;
}

void skippable_end(GByteArray *out, size_t start)
{
	store_u32(out->data + start - sizeof(uint32_t), out->len - start);
}

static struct error *lz4_check(size_t result, enum error_code code, const char *what)
{
	return LZ4F_isError(result) ? error_new(code, "%s: %s", what, LZ4F_getErrorName(result))
				    : NULL;
}

/* Of the capacity bytes that were added at the end of out, keeps the written ones. */
static struct error *keep_written(GByteArray *out, size_t capacity, size_t written)
{
	TRY(lz4_check(written, ERROR_FAILED, "compressing"));
	g_byte_array_set_size(out, out->len - capacity + written);
	return NULL;
}

/*
 * Writes a header that announces a checksum, but leaves the context without one. liblz4's own copy
 * of XXH32 takes nearly as long as compressing does, and libxxhash's is much faster.
 */
static struct error *begin_frame(LZ4F_cctx *context, LZ4F_preferences_t preferences,
				 GByteArray *out)
{
	uint8_t unused[LZ4F_HEADER_SIZE_MAX];
	size_t capacity = sizeof(unused);

	TRY(keep_written(
		out, capacity,
		LZ4F_compressBegin(context, put_space(out, capacity), capacity, &preferences)));
	preferences.frameInfo.contentChecksumFlag = LZ4F_noContentChecksum;
	return lz4_check(LZ4F_compressBegin(context, unused, capacity, &preferences), ERROR_FAILED,
			 "compressing");
}

struct error *lz4_frame_compress(GByteArray *out, const struct span *parts, size_t count)
{
	LZ4F_preferences_t preferences = { .frameInfo.contentChecksumFlag =
						   LZ4F_contentChecksumEnabled,
					   .autoFlush = 1 };
	const LZ4F_compressOptions_t stable = { .stableSrc = 1 };
	g_autoptr(LZ4F_cctx) context = NULL;
	g_autoptr(XXH32_state_t) checksum = XXH32_createState();
	size_t capacity;

	if (!checksum)
		return error_new(ERROR_FAILED, "compressing: out of memory");
	XXH32_reset(checksum, 0);
	for (size_t i = 0; i < count; i++)
		preferences.frameInfo.contentSize += parts[i].size;
	TRY(lz4_check(LZ4F_createCompressionContext(&context, LZ4F_VERSION), ERROR_FAILED,
		      "compressing"));
	TRY(begin_frame(context, preferences, out));
	for (size_t i = 0; i < count; i++) {
		for (struct cursor part = cursor_over(parts[i]); cursor_left(&part);) {
			struct span piece =
				cursor_span(&part, MIN(cursor_left(&part), GROWTH_STEP));
			XXH32_update(checksum, piece.data, piece.size);
			capacity = LZ4F_compressBound(piece.size, &preferences);
			TRY(keep_written(out, capacity,
					 LZ4F_compressUpdate(context, put_space(out, capacity),
							     capacity, piece.data, piece.size,
							     &stable)));
		}
	}
	capacity = LZ4F_compressBound(0, &preferences);
	TRY(keep_written(out, capacity,
			 LZ4F_compressEnd(context, put_space(out, capacity), capacity, NULL)));
	put_u32(out, XXH32_digest(checksum));
	return NULL;
}

/*
 * As in begin_frame(), libxxhash does the work: the context starts again from a header that
 * announces no checksum. liblz4 has an option for this only from 1.9.4.
 */
static struct error *hide_checksum(LZ4F_dctx *context, struct span header)
{
	uint8_t copy[LZ4F_HEADER_SIZE_MAX];
	LZ4F_frameInfo_t unused;
	size_t size = CLAMP(header.size, LZ4F_HEADER_SIZE_MIN, sizeof(copy));

	memcpy(copy, header.data, size);
	copy[FRAME_FLAGS_AT] &= ~FLAG_CONTENT_CHECKSUM;
	copy[size - 1] = XXH32(copy + FRAME_FLAGS_AT, size - 1 - FRAME_FLAGS_AT, 0) >> 8;
	LZ4F_resetDecompressionContext(context);
	return lz4_check(LZ4F_getFrameInfo(context, &unused, copy, &size), ERROR_FAILED,
			 "decompressing");
}

static struct error *take_checksum(struct cursor *input, struct span content, bool is_known)
{
	if (cursor_left(input) < sizeof(uint32_t))
		return error_new(ERROR_INVALID, "the LZ4 frame is cut short");
	uint32_t checksum = cursor_u32(input);
	if (!is_known && XXH32(content.data, content.size, 0) != checksum)
		return error_new(ERROR_INVALID, "the LZ4 frame is damaged or fails its checksum");
	return NULL;
}

struct error *lz4_frame_decompress(struct cursor *input, size_t max_size, bool is_known,
				   GByteArray *out)
{
	size_t start = out->len;
	g_autoptr(LZ4F_dctx) context = NULL;
	LZ4F_frameInfo_t info;
	size_t taken = cursor_left(input);

	if (taken == 0)
		return error_new(ERROR_INVALID, "the LZ4 frame is missing");
	TRY(lz4_check(LZ4F_createDecompressionContext(&context, LZ4F_VERSION), ERROR_FAILED,
		      "decompressing"));
	TRY(lz4_check(LZ4F_getFrameInfo(context, &info, input->input.data + input->offset, &taken),
		      ERROR_INVALID, "the LZ4 frame's header is damaged"));
	struct span header = cursor_span(input, taken);
	if (info.frameType != LZ4F_frame || !info.contentChecksumFlag)
		return error_new(ERROR_INVALID, "the LZ4 frame has no content checksum");
	TRY(hide_checksum(context, header));

	size_t capacity =
		MIN(info.contentSize, cursor_left(input) * EXPANSION_MAX) + GROWTH_STEP / 4;
	for (size_t hint = 1; hint != 0; capacity = GROWTH_STEP) {
		size_t used = out->len;
		size_t produced = MIN(capacity, max_size + 1 - used);
		uint8_t *target = put_space(out, produced);

		taken = cursor_left(input);
		hint = LZ4F_decompress(context, target, &produced,
				       input->input.data + input->offset, &taken, NULL);
		TRY(lz4_check(hint, ERROR_INVALID,
			      "the LZ4 frame is damaged or fails its checksum"));
		cursor_span(input, taken);
		g_byte_array_set_size(out, used + produced);
		if (out->len > max_size)
			return error_new(ERROR_LIMIT,
					 "the chunk is larger than %zu bytes when decompressed",
					 max_size);
		if (hint != 0 && taken == 0 && produced == 0)
			return error_new(ERROR_INVALID, "the LZ4 frame is cut short");
	}
	return take_checksum(input, (struct span){ out->data + start, out->len - start }, is_known);
}
