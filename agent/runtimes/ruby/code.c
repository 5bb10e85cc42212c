#include "agent/runtimes/ruby/code.h"

#include "agent/runtimes/ruby/lines.h"

/* What a frame points to. The parts that it does not have are zero. */
struct sampled_code {
	struct ruby_method_entry entry;
	struct ruby_definition definition;
	struct ruby_body body;
};

bool ruby_method_read(const struct ruby_heap *heap, uint64_t address,
		      struct ruby_method_entry *entry, struct ruby_definition *definition)
{
	return (ruby_flags(heap, address) & RUBY_IMEMO_MASK) == RUBY_IMEMO_METHOD_ENTRY &&
	       memory_read(heap->memory, address, entry, sizeof(*entry)) &&
	       memory_read(heap->memory, entry->definition, definition, sizeof(*definition));
}

static bool name_c_method(const struct ruby_heap *heap, const struct sampled_code *sampled,
			  struct ruby_code *code)
{
	g_autofree char *name = ruby_id_name(heap, sampled->definition.id);
	if (!name)
		return false;
	g_autofree char *prefix = ruby_method_prefix(heap, sampled->entry.owner);
	code->function = g_strconcat(prefix, name, NULL);
	return true;
}

static bool is_sampled_body(const struct ruby_heap *heap, const struct managed_frame *frame,
			    const struct sampled_code *sampled)
{
	const struct ruby_body *body = &sampled->body;
	uint64_t check = ruby_body_check(body, sampled->definition.serial);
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

/* False if the memory no longer holds the code that the BPF program saw. */
static bool read_sampled(const struct ruby_heap *heap, const struct managed_frame *frame,
			 struct sampled_code *sampled)
{
	if (!frame->code ||
	    (frame->detail &&
	     !ruby_method_read(heap, frame->detail, &sampled->entry, &sampled->definition)))
		return false;
	if (frame->flags & RUBY_C_METHOD)
		return frame->code == sampled->entry.definition &&
		       frame->check == sampled->definition.serial;
	return memory_read(heap->memory, frame->code, &sampled->body, sizeof(sampled->body)) &&
	       is_sampled_body(heap, frame, sampled);
}

/* A label is the method's name, with "block in " or the like before it. The class goes between. */
static char *read_function(const struct ruby_heap *heap, const struct managed_frame *frame,
			   const struct sampled_code *sampled)
{
	g_autofree char *label = ruby_text(heap, sampled->body.label);
	if (!label || !frame->detail)
		return g_steal_pointer(&label);
	g_autofree char *name = ruby_id_name(heap, sampled->definition.id);
	/* Prism labels evaluated code so. */
	const char *end = g_str_has_suffix(label, "<compiled>") ? "<compiled>" : name;
	if (!name || !g_str_has_suffix(label, end))
		return frame->flags & RUBY_OUTSIDE_METHOD ? g_steal_pointer(&label) : NULL;
	g_autofree char *prefix = ruby_method_prefix(heap, sampled->entry.owner);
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
			   const struct sampled_code *sampled, struct ruby_code *code)
{
	const struct ruby_body *body = &sampled->body;
	code->function = read_function(heap, frame, sampled);
	code->file = read_path(heap, body->path);
	/* 3.1 keeps it as a Ruby integer. eval accepts negative lines. */
	int32_t first_line = (int32_t)(body->extent[0] >> (heap->version->minor == 1));
	code->first_line = MAX(first_line, 0);
	code->lines = ruby_lines_read(heap, frame->code, body->size);
	return code->function && code->file;
}

/* The class, the real path and the lines are optional, so a failed read would pass for a result. */
struct ruby_code *ruby_code_read(const struct ruby_heap *heap, const struct managed_frame *frame)
{
	struct sampled_code sampled = { 0 };
	if (!read_sampled(heap, frame, &sampled))
		return NULL;
	bool met_stale = false;
	struct ruby_heap watched = *heap;
	watched.met_stale = &met_stale;
	struct ruby_code *code = g_new0(struct ruby_code, 1);
	bool named = frame->flags & RUBY_C_METHOD ? name_c_method(&watched, &sampled, code)
						  : name_ruby_code(&watched, frame, &sampled, code);
	/* The code may have been collected meanwhile, or reads may have begun to fail. */
	memory_refresh(heap->memory);
	if (named && !met_stale && read_sampled(heap, frame, &sampled))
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
