/* It uses varints, not columns: the same chains recur, and zstd finds repeats only in bytes. */
#include "collector/segment/unmapped_columns.h"

#include "collector/segment/interner.h"

enum {
	REGION_SHIFT = 16
};
enum {
	NEW_REGION,
	FIRST_OLD_REGION
};

void unmapped_columns_write(Codec *codec, GByteArray *out, const GByteArray *unmapped)
{
	size_t count = unmapped->len / sizeof(uint64_t);
	g_auto(Interner) regions = interner_new(sizeof(uint64_t));
	g_autofree uint64_t *latest = g_new(uint64_t, count);
	g_autoptr(GByteArray) firsts = g_byte_array_new();
	g_autofree uint8_t *codes = g_malloc(count * VARINT_SIZE_MAX);
	g_autofree uint8_t *steps = g_malloc(count * VARINT_SIZE_MAX);
	size_t codes_size = 0;
	size_t steps_size = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t address = load_u64(unmapped->data + i * sizeof(address));
		uint64_t region = address >> REGION_SHIFT;
		uint32_t seen = interner_count(&regions);
		uint32_t number = interner_add(&regions, &region);

		codes_size += store_varint(codes + codes_size,
					   number == seen ? NEW_REGION : FIRST_OLD_REGION + number);
		if (number == seen)
			put_u64(firsts, address);
		else
			steps_size +=
				store_varint(steps + steps_size, zigzag(address - latest[number]));
		latest[number] = address;
	}
	put_varint(out, count);
	blob_put(codec, out, span_of_array(firsts));
	blob_put(codec, out, (struct span){ codes, codes_size });
	blob_put(codec, out, (struct span){ steps, steps_size });
}

struct error *unmapped_columns_read(Codec *codec, struct cursor *input, GByteArray *unmapped)
{
	g_autoptr(GByteArray) latest = g_byte_array_new();
	g_autoptr(GByteArray) code_bytes = g_byte_array_new();
	g_autoptr(GByteArray) step_bytes = g_byte_array_new();
	size_t count = 0;

	TRY(cursor_count(input, &count));
	TRY(blob_take(codec, input, latest));
	TRY(blob_take(codec, input, code_bytes));
	TRY(blob_take(codec, input, step_bytes));
	if (count > code_bytes->len)
		return segment_malformed("the list of addresses");

	struct cursor codes = cursor_over(span_of_array(code_bytes));
	struct cursor steps = cursor_over(span_of_array(step_bytes));
	uint64_t seen = 0;
	g_byte_array_set_size(unmapped, count * sizeof(uint64_t));
	for (size_t i = 0; i < count; i++) {
		uint64_t code = cursor_varint(&codes);
		uint64_t number = code == NEW_REGION ? seen++ : code - FIRST_OLD_REGION;
		if (G_UNLIKELY(number >= latest->len / sizeof(uint64_t)))
			return segment_malformed("an address");

		uint8_t *address = latest->data + number * sizeof(uint64_t);
		if (code != NEW_REGION)
			store_u64(address, load_u64(address) + unzigzag(cursor_varint(&steps)));
		store_u64(unmapped->data + i * sizeof(uint64_t), load_u64(address));
	}
	return codes.overrun || steps.overrun ? segment_malformed("the list of addresses") : NULL;
}
