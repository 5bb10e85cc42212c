#include "shared/json_writer.h"
#include "tests/unit/unit.h"

static char *read_all(JsonWriter *writer, size_t *largest_piece)
{
	GString *text = g_string_new(NULL);

	*largest_piece = 0;
	for (;;) {
		g_autoptr(GByteArray) piece = g_byte_array_new();
		json_writer_read(writer, piece);
		if (piece->len == 0)
			return g_string_free(text, false);
		*largest_piece = MAX(*largest_piece, piece->len);
		g_string_append_len(text, (const char *)piece->data, piece->len);
	}
}

static void writes_every_kind_of_value(void **state)
{
	static const char expected[] =
		"{\"a\":1,\"text\":\"\\\"\\n\xef\xbf\xbd\",\"numbers\":[0,10,18446744073709551615,"
		"1.500000,null],\"empty\":{},\"none\":[],\"after\":{\"b\":[true]}}\n";
	JsonWriter *writer = json_writer_new(NULL, NULL);

	json_writer_begin_object(writer, NULL, json_pack("{si}", "a", 1));
	json_writer_value(writer, "text", json_text("\"\n\xff"));
	json_writer_begin_array(writer, "numbers");
	json_writer_unsigned(writer, NULL, 0);
	json_writer_unsigned(writer, NULL, 10);
	json_writer_unsigned(writer, NULL, UINT64_MAX);
	json_writer_literal(writer, NULL, "1.500000");
	json_writer_value(writer, NULL, NULL);
	json_writer_end_array(writer);
	json_writer_begin_object(writer, "empty", json_object());
	json_writer_end_object(writer);
	json_writer_lazy_array(writer, "none", 0, NULL, NULL);
	json_writer_begin_object(writer, "after", NULL);
	json_writer_value(writer, "b", json_pack("[b]", true));
	json_writer_end_object(writer);
	json_writer_end_object(writer);

	g_autoptr(GBytes) document = json_writer_free_to_bytes(writer);
	assert_int_equal(g_bytes_get_size(document), strlen(expected));
	assert_memory_equal(g_bytes_get_data(document, NULL), expected, strlen(expected));
}

static void write_pair(JsonWriter *writer, const void *context, size_t index)
{
	json_writer_begin_array(writer, NULL);
	json_writer_unsigned(writer, NULL, index);
	json_writer_value(writer, NULL, json_string(context));
	json_writer_end_array(writer);
}

/* Pieces end inside lazy arrays, inside the text between them, and at their brackets. */
static void agrees_with_jansson_wherever_a_piece_ends(void **state)
{
	static const size_t counts[] = { 1, 0, 2, 12000, 1 };

	for (size_t padding = (128 << 10) - 32; padding < (128 << 10) + 8; padding++) {
		g_autofree char *filler = g_strnfill(padding, 'x');
		g_autoptr(json_t) whole = json_pack("[s]", filler);
		g_autoptr(JsonWriter) writer = json_writer_new(NULL, NULL);

		json_writer_begin_array(writer, NULL);
		json_writer_value(writer, NULL, json_string(filler));
		for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
			json_t *pairs = json_array();
			for (size_t item = 0; item < counts[i]; item++)
				json_array_append_new(pairs, json_pack("[is]", (int)item, "name"));
			json_array_append_new(whole, pairs);
			json_writer_lazy_array(writer, NULL, counts[i], write_pair, "name");
		}
		json_writer_end_array(writer);

		size_t largest_piece;
		g_autofree char *written = read_all(writer, &largest_piece);
		g_autofree char *dumped = json_dumps(whole, JSON_COMPACT);
		g_autofree char *expected = g_strconcat(dumped, "\n", NULL);
		assert_true(g_str_equal(written, expected));
		assert_in_range(largest_piece, 128 << 10, (128 << 10) + 16);
	}
}

struct source {
	size_t written;
	bool freed;
};

static void count_item(JsonWriter *writer, const void *context, size_t index)
{
	((struct source *)context)->written++;
	json_writer_literal(writer, NULL, "0");
}

static void mark_freed(void *source)
{
	((struct source *)source)->freed = true;
}

static void writes_lazy_items_only_as_they_are_read(void **state)
{
	struct source source = { 0 };
	JsonWriter *writer = json_writer_new(&source, mark_freed);
	g_autoptr(GByteArray) piece = g_byte_array_new();

	json_writer_lazy_array(writer, NULL, SIZE_MAX, count_item, &source);
	assert_int_equal(source.written, 0);
	json_writer_read(writer, piece);
	assert_int_equal(source.written, piece->len / 2);
	assert_in_range(json_writer_memory(writer), 1, 1024);
	assert_false(source.freed);
	json_writer_free(writer);
	assert_true(source.freed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(writes_every_kind_of_value),
		cmocka_unit_test(agrees_with_jansson_wherever_a_piece_ends),
		cmocka_unit_test(writes_lazy_items_only_as_they_are_read),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
