#include "shared/perf/trace_format.h"

#define FIELD_PREFIX "field:"
#define PRINT_LINE "\nprint fmt: "
#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

enum {
	RAW_SIZE_MAX = UINT16_MAX,
	LOCATOR_SIZE = 4,
};

static bool is_integer_size(uint64_t size)
{
	return size == 1 || size == 2 || size == 4 || size == 8;
}

static bool has_word(const char *type, const char *word)
{
	size_t size = strlen(word);

	for (const char *at = type; (at = strstr(at, word)); at++) {
		if ((at == type || !strchr(NAME_CHARACTERS, at[-1])) &&
		    (!at[size] || !strchr(NAME_CHARACTERS, at[size])))
			return true;
	}
	return false;
}

uint8_t trace_type_size(const char *type, uint8_t long_size)
{
	static const struct {
		const char *words[8];
		uint8_t size;
	} types[] = {
		{ { "char", "u8", "s8", "__u8", "uint8_t" }, 1 },
		{ { "short", "u16", "s16", "__u16", "uint16_t" }, 2 },
		{ { "int", "u32", "s32", "__u32", "uint32_t" }, 4 },
		{ { "u64", "s64", "__u64", "uint64_t" }, 8 },
	};

	if (strchr(type, '*'))
		return long_size;
	if (has_word(type, "long"))
		return strstr(type, "long long") ? 8 : long_size;
	for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
		for (const char *const *word = types[i].words; *word; word++) {
			if (has_word(type, *word))
				return types[i].size;
		}
	}
	return has_word(type, "unsigned") ? 4 : 0;
}

/* length is what stands between the brackets after the name, or NULL. */
static void classify(struct trace_field *field, const char *type, const char *length,
		     uint8_t long_size)
{
	uint64_t count = 0;

	if (field->size == LOCATOR_SIZE && has_word(type, "__data_loc"))
		field->storage = TRACE_FIELD_DATA_LOC;
	else if (field->size == LOCATOR_SIZE && has_word(type, "__rel_loc"))
		field->storage = TRACE_FIELD_REL_LOC;
	else if (field->size == 0)
		field->storage = TRACE_FIELD_TO_END;
	field->is_pointer = strchr(type, '*') != NULL;
	if (field->storage == TRACE_FIELD_FIXED && !length && is_integer_size(field->size)) {
		field->element_size = field->size;
		return;
	}

	/* Old kernels give a dynamic string no type but __data_loc. */
	bool is_text = (has_word(type, "char") && !has_word(type, "unsigned")) ||
		       g_str_equal(type, "__data_loc");
	field->kind = is_text && !field->is_pointer ? TRACE_FIELD_STRING : TRACE_FIELD_ARRAY;
	if (length && g_ascii_string_to_unsigned(length, 10, 1, RAW_SIZE_MAX, &count, NULL) &&
	    field->storage == TRACE_FIELD_FIXED && field->size % count == 0 &&
	    is_integer_size(field->size / count))
		field->element_size = field->size / count;
	else
		field->element_size = trace_type_size(type, long_size) ?: 1;
}

/* Reads "unsigned long args[6]" or "__data_loc char[] name". Changes the text. */
static bool read_declaration(char *text, uint8_t long_size, struct trace_field *field)
{
	char *end = text + strlen(g_strchomp(text));
	char *length = end > text && end[-1] == ']' ? strrchr(text, '[') : NULL;

	if (length) {
		end[-1] = '\0';
		end = length;
		*length++ = '\0';
	}

	char *name = end;
	while (name > text && strchr(NAME_CHARACTERS, name[-1]))
		name--;
	if (name == end || end - name > TRACE_FIELD_NAME_MAX)
		return false;
	memcpy(field->name, name, end - name);
	*name = '\0';
	classify(field, g_strstrip(text), length, long_size);
	return true;
}

static bool read_attribute(const char *attributes, const char *name, uint32_t *value)
{
	const char *at = strstr(attributes, name);
	uint64_t number = at ? g_ascii_strtoull(at + strlen(name), NULL, 10) : UINT64_MAX;

	*value = number <= RAW_SIZE_MAX ? number : 0;
	return number <= RAW_SIZE_MAX;
}

static void read_line(TraceFormat *format, char *line, bool big_endian)
{
	struct trace_field field = { .big_endian = big_endian };
	char *attributes = strchr(g_strchug(line), ';');
	uint32_t is_signed;

	if (!attributes || !g_str_has_prefix(line, FIELD_PREFIX))
		return;
	*attributes++ = '\0';
	read_attribute(attributes, "signed:", &is_signed);
	field.is_signed = is_signed;
	if (read_attribute(attributes, "offset:", &field.offset) &&
	    read_attribute(attributes, "size:", &field.size) &&
	    read_declaration(line + strlen(FIELD_PREFIX), format->long_size, &field) &&
	    !trace_format_find(format, field.name))
		g_array_append_val(format->fields, field);
}

TraceFormat *trace_format_parse(const struct tracepoint *tracepoint)
{
	TraceFormat *format = g_new(TraceFormat, 1);
	g_autofree char *text = g_strdup(tracepoint->format ?: "");
	char *print_line = strstr(text, PRINT_LINE);

	*format = (TraceFormat){
		.fields = g_array_new(false, false, sizeof(struct trace_field)),
		.print_fmt = g_strdup(print_line ? print_line + strlen(PRINT_LINE) : ""),
		.long_size = tracepoint->long_size == 4 ? 4 : 8,
	};
	if (print_line)
		*print_line = '\0';
	for (char *rest = text; rest && format->fields->len < TRACE_FIELDS_MAX;)
		read_line(format, strsep(&rest, "\n"), tracepoint->big_endian);
	return format;
}

void trace_format_free(TraceFormat *format)
{
	if (!format)
		return;
	g_array_unref(format->fields);
	g_free(format->print_fmt);
	g_free(format);
}

const struct trace_field *trace_format_find(const TraceFormat *format, const char *name)
{
	for (unsigned i = 0; i < format->fields->len; i++) {
		if (g_str_equal(trace_format_at(format, i)->name, name))
			return trace_format_at(format, i);
	}
	return NULL;
}

char *trace_format_list_fields(const TraceFormat *format, const char *prefix)
{
	GString *list = g_string_new(NULL);

	for (unsigned i = 0; i < format->fields->len; i++) {
		const struct trace_field *field = trace_format_at(format, i);

		if (!trace_field_is_common(field))
			g_string_append_printf(list, "%s%s%s", list->len ? ", " : "", prefix,
					       field->name);
	}
	return g_string_free(list, false);
}

static uint64_t read_unsigned(const uint8_t *bytes, unsigned size, bool big_endian)
{
	uint64_t value = 0;

	for (unsigned i = 0; i < size; i++)
		value = value << 8 | bytes[big_endian ? i : size - 1 - i];
	return value;
}

bool trace_field_bytes(const struct trace_field *field, struct span raw, struct span *bytes)
{
	size_t offset = field->offset;
	size_t size = field->size;

	if (!raw.data || offset + size > raw.size)
		return false;
	if (field->storage == TRACE_FIELD_TO_END) {
		size = raw.size - offset;
	} else if (field->storage != TRACE_FIELD_FIXED) {
		uint32_t locator =
			read_unsigned(raw.data + offset, LOCATOR_SIZE, field->big_endian);

		offset = (field->storage == TRACE_FIELD_REL_LOC ? offset + LOCATOR_SIZE : 0) +
			 (locator & UINT16_MAX);
		size = locator >> 16;
		if (offset + size > raw.size)
			return false;
	}
	if (field->kind == TRACE_FIELD_STRING)
		size = strnlen((const char *)raw.data + offset, size);
	*bytes = (struct span){ raw.data + offset, size };
	return true;
}

uint64_t trace_field_integer(const struct trace_field *field, struct span bytes, size_t index)
{
	unsigned size = field->element_size;

	if (index >= bytes.size / size)
		return 0;

	uint64_t value = read_unsigned(bytes.data + index * size, size, field->big_endian);
	uint64_t sign = UINT64_C(1) << (8 * size - 1);
	return field->is_signed ? (value ^ sign) - sign : value;
}
