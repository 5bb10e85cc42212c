/*
 * The input stands for the sections of a segment, behind their checksums; and for four changes
 * followed by a chunk, whose sections take those changes.
 */
#include "collector/segment/decoder.h"
#include "collector/segment/rebuilder.h"
#include "collector/segment/rollup.h"

enum {
	EVENTS = 2
};

static struct error *read_sections(Codec *codec, struct cursor *input)
{
	g_autoptr(Dictionary) dictionary = NULL;
	g_autoptr(Block) block = block_new();
	g_autoptr(GArray) groups = g_array_new(false, false, sizeof(struct rollup_group));
	g_autoptr(GArray) sidebands = g_array_new(false, false, sizeof(struct sideband_sum));
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct stack_sum));

	TRY(dictionary_read(codec, input, &dictionary));

	struct block_bounds bounds = block_bounds_of(dictionary, EVENTS);
	TRY(block_read_columns(codec, input, BLOCK_WHOLE, &bounds, block));
	TRY(block_read_records(codec, input, &bounds, block));

	g_autoptr(Rebuilder) rebuilder = rebuilder_new(dictionary, block);
	for (unsigned i = 0; i < block->chunks->len; i++) {
		g_autoptr(Chunk) chunk = NULL;
		TRY(rebuilder_next(rebuilder, NULL, &chunk));
	}
	TRY(rollup_read_totals(codec, input, &bounds, groups, sidebands));
	return rollup_read_rows(codec, input, &bounds, groups, rows);
}

static void write_sections(Codec *codec, const struct dictionary *dictionary,
			   const struct block *block, GByteArray *out)
{
	g_autoptr(Rollup) rollup = rollup_new();

	dictionary_write(codec, out, dictionary);
	block_write_columns(codec, out, block);
	block_write_records(codec, out, block);
	rollup_add(rollup, block);
	rollup_write(rollup, codec, out, out);
}

/* Real sections with a few bytes changed reach further than random bytes do. */
static void damage_chunk(Codec *codec, struct span input)
{
	struct cursor changes = cursor_over(input);
	struct cursor positions = cursor_over(cursor_array(&changes, 4, sizeof(uint32_t)));
	struct span file = cursor_rest(&changes);
	g_autoptr(Dictionary) dictionary = dictionary_new();
	g_autoptr(Decoder) decoder = decoder_new(dictionary);
	g_autoptr(Block) block = block_new();
	g_autoptr(GByteArray) sections = g_byte_array_new();
	g_autoptr(Error) err = decoder_add(decoder, file, 0, 1, block);

	if (err)
		return;
	write_sections(codec, dictionary, block, sections);
	while (cursor_left(&positions)) {
		uint32_t change = cursor_u32(&positions);
		sections->data[(change >> 8) % sections->len] ^= change;
	}

	struct cursor damaged = cursor_over(span_of_array(sections));
	error_free(read_sections(codec, &damaged));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(Codec) codec = codec_new();
	struct cursor input = cursor_over((struct span){ data, size });

	error_free(read_sections(codec, &input));
	damage_chunk(codec, input.input);
	return 0;
}
