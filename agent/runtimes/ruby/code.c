#include "agent/runtimes/ruby/code.h"

#include "agent/runtimes/ruby/lines.h"

/* The method that a frame is part of. All zero if there is none. */
struct method {
	struct ruby_method_entry entry;
	struct ruby_definition definition;
};

bool ruby_method_read(const struct ruby_heap *heap, uint64_t address,
		      struct ruby_method_entry *entry, struct ruby_definition *definition)
{
	return (ruby_flags(heap, address) & RUBY_IMEMO_MASK) == RUBY_IMEMO_METHOD_ENTRY &&
	       memory_read(heap->memory, address, entry, sizeof(*entry)) &&
	       memory_read(heap->memory, entry->definition, definition, sizeof(*definition));
}

static bool name_c_method(const struct ruby_heap *heap, const struct managed_frame *frame,
			  const struct method *method, struct ruby_code *code)
{
	g_autofree char *name = ruby_id_name(heap, method->definition.id);
	if (!name || frame->code != method->entry.definition ||
	    frame->check != method->definition.serial)
		return false;
	g_autofree char *prefix = ruby_method_prefix(heap, method->entry.owner);
	code->function = g_strconcat(prefix, name, NULL);
	return true;
}

static bool is_sampled_body(const struct ruby_heap *heap, const struct managed_frame *frame,
			    const struct method *method, const struct ruby_body *body)
{
	uint64_t check = ruby_body_check(body, method->definition.serial);
	if (!ruby_checks_texts(frame->flags, body))
		return frame->check == check;
	uint64_t path = ruby_array_item(heap, body->path, 0) ?: body->path;
	for (unsigned readable = 0; readable < 4; readable++) {
		uint64_t with_path = ruby_mix(check, ruby_string_check(heap, path, readable & 1));
		if (frame->check ==
		    ruby_mix(with_path, ruby_string_check(heap, body->label, readable & 2)))
			return true;
	}
	return false;
}

/* A label is the method's name, with "block in " or the like before it. The class goes between. */
static char *read_function(const struct ruby_heap *heap, const struct managed_frame *frame,
			   const struct method *method, const struct ruby_body *body)
{
	g_autofree char *label = ruby_text(heap, body->label);
	if (!label || !frame->detail)
		return g_steal_pointer(&label);
	g_autofree char *name = ruby_id_name(heap, method->definition.id);
	/* Prism labels evaluated code so. */
	const char *end = g_str_has_suffix(label, "<compiled>") ? "<compiled>" : name;
	if (!name || !g_str_has_suffix(label, end))
		return frame->flags & RUBY_OUTSIDE_METHOD ? g_steal_pointer(&label) : NULL;
	g_autofree char *prefix = ruby_method_prefix(heap, method->entry.owner);
	label[strlen(label) - strlen(end)] = '\0';
	return g_strconcat(label, prefix, name, NULL);
}

/* It is a string, or an array of the path as it was given and the real one, which may be nil. */
static char *read_path(const struct ruby_heap *heap, uint64_t path)
{
	return ruby_text(heap, ruby_array_item(heap, path, 1))
		       ?: ruby_text(heap, ruby_array_item(heap, path, 0) ?: path);
}

static bool name_ruby_code(const struct ruby_heap *heap, const struct managed_frame *frame,
			   const struct method *method, struct ruby_code *code)
{
	struct ruby_body body;
	if (!memory_read(heap->memory, frame->code, &body, sizeof(body)) ||
	    !is_sampled_body(heap, frame, method, &body))
		return false;
	code->function = read_function(heap, frame, method, &body);
	code->file = read_path(heap, body.path);
	/* 3.1 keeps it as a Ruby integer. eval accepts negative lines. */
	int32_t first_line = (int32_t)(body.extent[0] >> (heap->version->minor == 1));
	code->first_line = MAX(first_line, 0);
	code->lines = ruby_lines_read(heap, frame->code, body.size);
	return code->function && code->file;
}

struct ruby_code *ruby_code_read(const struct ruby_heap *heap, const struct managed_frame *frame)
{
	struct method method = { 0 };
	if (!frame->code || (frame->detail && !ruby_method_read(heap, frame->detail, &method.entry,
								&method.definition)))
		return NULL;
	struct ruby_code *code = g_new0(struct ruby_code, 1);
	if (frame->flags & RUBY_C_METHOD ? name_c_method(heap, frame, &method, code)
					 : name_ruby_code(heap, frame, &method, code))
		return code;
	ruby_code_free(code);
	return NULL;
}

void ruby_code_free(struct ruby_code *code)
{
	if (!code)
		return;
	g_free(code->function);
	g_free(code->file);
	g_clear_pointer(&code->lines, g_array_unref);
	g_free(code);
}

size_t ruby_code_size(const struct ruby_code *code)
{
	size_t lines = code->lines ? 2 * code->lines->len * sizeof(struct ruby_line) : 0;
	return sizeof(*code) + sizeof(GArray) + strlen(code->function) + strlen(code->file ?: "") +
	       lines;
}

/* A frame's pc has already moved past the start of the instruction that runs. */
struct source_frame ruby_code_locate(const struct ruby_code *code, uint32_t position)
{
	struct source_frame place = { code->function, code->file, code->first_line };
	if (!position)
		place.line = code->first_line;
	else if (code->lines)
		place.line = ruby_lines_find(code->lines, position - 1);
	return place;
}
