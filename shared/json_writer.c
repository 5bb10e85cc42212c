#include "shared/json_writer.h"

enum {
	PIECE_SIZE = 128 << 10
};

struct lazy_array {
	size_t offset; /* in the text, between the array's brackets */
	size_t count;
	json_item_writer *write_item;
	const void *context;
};

struct json_writer {
	GString *text;
	unsigned depth;
	bool needs_comma;
	GArray *lazy_arrays; /* struct lazy_array, by offset */
	void *source;
	GDestroyNotify free_source;

	/* How far the document has been read. */
	size_t read_offset, next_array, next_item;
};

JsonWriter *json_writer_new(void *source, GDestroyNotify free_source)
{
	JsonWriter *writer = g_new(JsonWriter, 1);

	*writer = (JsonWriter){
		.text = g_string_new(NULL),
		.lazy_arrays = g_array_new(false, false, sizeof(struct lazy_array)),
		.source = source,
		.free_source = free_source,
	};
	return writer;
}

void json_writer_free(JsonWriter *writer)
{
	if (!writer)
		return;
	if (writer->free_source)
		writer->free_source(writer->source);
	if (writer->text)
		g_string_free(writer->text, true);
	g_array_unref(writer->lazy_arrays);
	g_free(writer);
}

static void begin_value(JsonWriter *writer, const char *key)
{
	if (writer->needs_comma)
		g_string_append_c(writer->text, ',');
	writer->needs_comma = true;
	if (key) {
		g_string_append_c(writer->text, '"');
		g_string_append(writer->text, key);
		g_string_append(writer->text, "\":");
	}
}

static void begin_container(JsonWriter *writer, const char *key, char bracket)
{
	begin_value(writer, key);
	g_string_append_c(writer->text, bracket);
	writer->needs_comma = false;
	writer->depth++;
}

static void end_container(JsonWriter *writer, char bracket)
{
	g_string_append_c(writer->text, bracket);
	writer->needs_comma = true;
	if (--writer->depth == 0)
		g_string_append_c(writer->text, '\n');
}

static int append_text(const char *text, size_t size, void *out)
{
	g_string_append_len(out, text, (gssize)size);
	return 0;
}

void json_writer_begin_object(JsonWriter *writer, const char *key, json_t *members)
{
	begin_container(writer, key, '{');
	if (json_object_size(members)) {
		json_dump_callback(members, append_text, writer->text, JSON_COMPACT | JSON_EMBED);
		writer->needs_comma = true;
	}
	json_decref(members);
}

void json_writer_end_object(JsonWriter *writer)
{
	end_container(writer, '}');
}

void json_writer_begin_array(JsonWriter *writer, const char *key)
{
	begin_container(writer, key, '[');
}

void json_writer_end_array(JsonWriter *writer)
{
	end_container(writer, ']');
}

void json_writer_lazy_array(JsonWriter *writer, const char *key, size_t count,
			    json_item_writer *write_item, const void *context)
{
	json_writer_begin_array(writer, key);
	if (count) {
		struct lazy_array array = { writer->text->len, count, write_item, context };
		g_array_append_val(writer->lazy_arrays, array);
	}
	json_writer_end_array(writer);
}

void json_writer_value(JsonWriter *writer, const char *key, json_t *value)
{
	begin_value(writer, key);
	json_dump_callback(value ?: json_null(), append_text, writer->text,
			   JSON_COMPACT | JSON_ENCODE_ANY);
	json_decref(value);
}

/* Large documents are mostly numbers, and printf() would take most of their time. */
void json_writer_unsigned(JsonWriter *writer, const char *key, uint64_t number)
{
	char digits[sizeof("18446744073709551615")];
	char *first = digits + sizeof(digits) - 1;

	*first = '\0';
	do {
		*--first = (char)('0' + number % 10);
		number /= 10;
	} while (number);
	json_writer_literal(writer, key, first);
}

void json_writer_literal(JsonWriter *writer, const char *key, const char *literal)
{
	begin_value(writer, key);
	g_string_append(writer->text, literal);
}

size_t json_writer_memory(const JsonWriter *writer)
{
	return writer->text->allocated_len;
}

static void read_text(JsonWriter *writer, size_t end, GString *piece)
{
	size_t size = MIN(end - writer->read_offset, PIECE_SIZE - piece->len);

	g_string_append_len(piece, writer->text->str + writer->read_offset, (gssize)size);
	writer->read_offset += size;
}

static void read_items(JsonWriter *writer, const struct lazy_array *array, GString *piece)
{
	JsonWriter items = { .text = piece, .depth = 1, .needs_comma = writer->next_item > 0 };

	while (writer->next_item < array->count && piece->len < PIECE_SIZE)
		array->write_item(&items, array->context, writer->next_item++);
	if (writer->next_item == array->count) {
		writer->next_item = 0;
		writer->next_array++;
	}
}

void json_writer_read(JsonWriter *writer, GByteArray *out)
{
	g_autoptr(GString) piece = g_string_new(NULL);

	while (piece->len < PIECE_SIZE && writer->read_offset < writer->text->len) {
		const struct lazy_array *array =
			writer->next_array < writer->lazy_arrays->len
				? &g_array_index(writer->lazy_arrays, struct lazy_array,
						 writer->next_array)
				: NULL;

		if (array && array->offset == writer->read_offset)
			read_items(writer, array, piece);
		else
			read_text(writer, array ? array->offset : writer->text->len, piece);
	}
	put_bytes(out, piece->str, piece->len);
}

GBytes *json_writer_free_to_bytes(JsonWriter *writer)
{
	g_assert(writer->lazy_arrays->len == 0);

	GBytes *document = g_string_free_to_bytes(g_steal_pointer(&writer->text));
	json_writer_free(writer);
	return document;
}

static struct error *read_json(void *writer, GByteArray *out)
{
	json_writer_read(writer, out);
	return NULL;
}

static void release_json(void *writer)
{
	json_writer_free(writer);
}

struct byte_stream json_writer_to_stream(JsonWriter *writer, const char *file_name)
{
	return (struct byte_stream){ "application/json", file_name, read_json, release_json,
				     writer };
}
