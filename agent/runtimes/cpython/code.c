#include "agent/runtimes/cpython/code.h"

#include "agent/runtimes/cpython/line_table.h"

#define CPYTHON_READ(reader, out, size, address) memory_read(reader, address, out, size)
#include "agent/runtimes/cpython/fingerprint.h"

enum {
	TEXT_LENGTH_MAX = 1024, /* in characters; longer names are cut */
	/* A free-threaded object's header */
	LOCAL_REFERENCES = 12,
	SHARED_REFERENCES = 16,
};

struct cpython_code {
	char *function, *file;
	uint32_t first_line;
	GArray *lines; /* NULL if the table is gone or too large */
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CpythonCode, cpython_code_free)

/* A freed object keeps most of its words, but the allocator puts a link or 0 in its first. */
static bool is_alive(const struct cpython_layout *layout, struct memory *memory, uint64_t object)
{
	if (layout->free_threaded)
		return memory_u32(memory, object + LOCAL_REFERENCES) ||
		       memory_u64(memory, object + SHARED_REFERENCES) >> 2;
	uint64_t count = memory_u64(memory, object);
	return (uint32_t)count && !(uint16_t)(count >> 32);
}

static bool is_instance(const struct cpython_layout *layout, struct memory *memory, uint64_t object,
			const char *type_name)
{
	uint64_t tp_name = memory_u64(memory, object + layout->type) + layout->type + 16;
	g_autofree char *name =
		memory_dup(memory, memory_u64(memory, tp_name), strlen(type_name) + 1);
	return name && strcmp(name, type_name) == 0;
}

static char *encode_utf8(const uint8_t *data, size_t length, unsigned width)
{
	GString *text = g_string_sized_new(length);
	for (size_t i = 0; i < length; i++) {
		gunichar character = 0;
		memcpy(&character, data + i * width, width);
		/* This is how Python keeps those bytes of a file's name that are not UTF-8. */
		if (character >= 0xdc80 && character <= 0xdcff)
			g_string_append_c(text, (char)character);
		else
			g_string_append_unichar(text, character && g_unichar_validate(character)
							      ? character
							      : 0xfffd);
	}
	return g_string_free(text, false);
}

static char *read_text(const struct cpython_layout *layout, struct memory *memory, uint64_t text)
{
	struct text_place place = find_text(memory, &layout->frames.text, text);
	if (place.width != 1 && place.width != 2 && place.width != 4)
		return NULL;
	size_t length = MIN(place.length, TEXT_LENGTH_MAX);
	g_autofree uint8_t *characters = memory_dup(memory, place.data, length * place.width);
	return characters ? encode_utf8(characters, length, place.width) : NULL;
}

static bool is_sampled_code(const struct cpython_layout *layout, struct memory *memory,
			    const struct managed_frame *frame)
{
	struct fingerprint print = { 0 };
	return fingerprint_code(memory, &layout->frames, frame->code, &print) &&
	       print.check == frame->check && print.module_file == frame->detail &&
	       is_alive(layout, memory, frame->code) &&
	       is_instance(layout, memory, frame->code, "code");
}

static bool read_lines(const struct cpython_layout *layout, struct memory *memory, uint64_t table,
		       CpythonCode *code)
{
	uint64_t size;
	if (!memory_read(memory, table + layout->type + sizeof(uint64_t), &size, sizeof(size)))
		return false;
	if (size > MEMORY_READ_MAX)
		return true;
	g_autofree uint8_t *bytes = memory_dup(memory, table + layout->bytes_data, size);
	if (bytes)
		code->lines = cpython_decode_lines(layout->minor, (struct span){ bytes, size },
						   code->first_line);
	return bytes;
}

/* The code may be freed at any moment. Its parts were its own if it still lives afterwards. */
static CpythonCode *read_live_code(const struct cpython_layout *layout, struct memory *memory,
				   const struct managed_frame *frame)
{
	if (!is_sampled_code(layout, memory, frame))
		return NULL;
	uint64_t object = frame->code;
	g_autoptr(CpythonCode) code = g_new0(CpythonCode, 1);
	code->first_line = memory_u32(memory, object + layout->first_line);
	code->function = read_text(layout, memory, memory_u64(memory, object + layout->name));
	code->file = read_text(layout, memory, memory_u64(memory, object + layout->file));
	if (!code->function || !code->file ||
	    !read_lines(layout, memory, memory_u64(memory, object + layout->frames.line_table),
			code))
		return NULL;
	memory_refresh(memory);
	return is_sampled_code(layout, memory, frame) ? g_steal_pointer(&code) : NULL;
}

static CpythonCode *read_freed_module(const struct cpython_layout *layout, struct memory *memory,
				      const struct managed_frame *frame)
{
	uint64_t file = frame->detail;
	if (!file ||
	    (uint32_t)print_text(memory, &layout->frames.text, file) != (uint32_t)frame->check)
		return NULL;
	g_autoptr(CpythonCode) code = g_new(CpythonCode, 1);
	*code = (CpythonCode){ g_strdup(MODULE_BODY_NAME), read_text(layout, memory, file), 1 };
	return code->file ? g_steal_pointer(&code) : NULL;
}

CpythonCode *cpython_code_read(const struct cpython_layout *layout, struct memory *memory,
			       const struct managed_frame *frame, size_t *size)
{
	CpythonCode *code =
		read_live_code(layout, memory, frame) ?: read_freed_module(layout, memory, frame);
	/* An array has room for up to twice its length. */
	if (code)
		*size = sizeof(*code) + strlen(code->function) + strlen(code->file) +
			(code->lines ? 2 * sizeof(struct line_range) * code->lines->len : 0);
	return code;
}

void cpython_code_free(CpythonCode *code)
{
	g_free(code->function);
	g_free(code->file);
	g_clear_pointer(&code->lines, g_array_unref);
	g_free(code);
}

/* From 3.13 such a frame stands between a class's caller and its __init__. */
static bool is_init_shim(const CpythonCode *code)
{
	return code->first_line == 0 && strcmp(code->file, "__init__") == 0;
}

bool cpython_code_locate(const CpythonCode *code, uint32_t position, struct source_frame *place)
{
	*place = (struct source_frame){ code->function, code->file, code->first_line };
	if (position == CPYTHON_NOT_STARTED)
		place->line = code->first_line;
	else if (code->lines)
		place->line = cpython_find_line(code->lines, position);
	return !is_init_shim(code);
}
