#include "agent/runtimes/ruby/probe.h"

#include "agent/runtimes/ruby/code.h"
#include "agent/runtimes/ruby/lines.h"

enum {
	SYMBOLS_SIZE = 32,
	SYMBOLS_MIN = 256, /* Ruby itself makes more */
	SYMBOLS_MAX = 1 << 28,
	VM_SEARCHED = 2048,
	CLASS_FIELDS = 32,
	CLASS_SIZE_MAX = 320,
	METHODS_MAX = 4096,
	CORE_METHOD_LINES = 200, /* the most that one of them has, with comments */
	DEFINITION_TYPE_MASK = 0xf,
	DEFINITION_OF_ISEQ = 0,
};

/* struct rb_id_table */
struct method_table {
	uint32_t capacity, count, used;
	uint64_t items;
};

struct method_item {
	uint32_t serial, collided;
	uint64_t entry;
};

static bool take_if_equal(char *text, const char *expected)
{
	g_autofree char *owned = text;
	return g_strcmp0(owned, expected) == 0;
}

/* ruby_global_symbols has the last serial number, and then three pointers. */
static bool find_symbols(const struct ruby_build *build, uint64_t bias, struct ruby_heap *heap)
{
	uint64_t start = build->symbols.address + bias;
	g_autofree uint64_t *words = memory_dup(heap->memory, start, build->symbols.size);
	for (size_t at = 0; words && at + SYMBOLS_SIZE <= build->symbols.size; at += 8) {
		const uint64_t *fields = &words[at / 8];
		if (fields[0] < SYMBOLS_MIN || fields[0] > SYMBOLS_MAX ||
		    !ruby_is_pointer(fields[1]) || !ruby_is_pointer(fields[2]))
			continue;
		heap->places.symbols = start + at;
		if (take_if_equal(ruby_id_name(heap, '+'), "+"))
			return true;
	}
	return false;
}

/* The VM's pointer to its shapes is followed by one to the root shape, which is the first. */
static void find_shapes(uint64_t vm, uint64_t object, struct ruby_heap *heap)
{
	for (uint64_t at = vm; at - vm < VM_SEARCHED; at += 8) {
		uint64_t shapes = memory_u64(heap->memory, at);
		heap->places.shapes = at;
		if (ruby_is_pointer(shapes) && shapes == memory_u64(heap->memory, at + 8) &&
		    take_if_equal(ruby_class_name(heap, object), "Object"))
			return;
	}
}

static void find_class_fields(uint64_t object, uint64_t singleton, struct ruby_heap *heap)
{
	struct ruby_places *places = &heap->places;
	for (uint32_t at = CLASS_FIELDS; at < CLASS_SIZE_MAX; at += 8) {
		if (!places->class_path &&
		    take_if_equal(ruby_text(heap, memory_u64(heap->memory, object + at)), "Object"))
			places->class_path = at;
		if (!places->attached_object && memory_u64(heap->memory, singleton + at) == object)
			places->attached_object = at;
	}
}

static bool find_class_names(const struct ruby_build *build, uint64_t bias, struct ruby_heap *heap)
{
	uint64_t object = memory_u64(heap->memory, build->classes[0] + bias);
	uint64_t singleton = memory_u64(heap->memory, object + RUBY_OBJECT_CLASS);
	if (heap->version->minor == 2)
		find_shapes(memory_u64(heap->memory, build->vm + bias), object, heap);
	else if (heap->version->minor > 2)
		find_class_fields(object, singleton, heap);
	return take_if_equal(ruby_method_prefix(heap, object), "Object#") &&
	       take_if_equal(ruby_method_prefix(heap, singleton), "Object.");
}

static bool lines_are_near(const struct ruby_code *code)
{
	for (unsigned i = 0; code->lines && i < code->lines->len; i++) {
		uint32_t line = g_array_index(code->lines, struct ruby_line, i).line;
		if (line - code->first_line > CORE_METHOD_LINES)
			return false;
	}
	return code->lines && code->first_line;
}

/* Names the method as if a sample had hit it. */
static enum ruby_fit try_method(const struct ruby_heap *heap, uint64_t address, uint64_t klass)
{
	struct ruby_method_entry entry;
	struct ruby_definition definition;
	if (!ruby_method_read(heap, address, &entry, &definition))
		return RUBY_DIFFERS;
	if ((definition.bits & DEFINITION_TYPE_MASK) != DEFINITION_OF_ISEQ)
		return RUBY_TOO_EARLY;
	struct managed_frame frame = {
		.code = memory_u64(heap->memory, definition.iseq + RUBY_ISEQ_BODY),
		.detail = address,
	};
	struct ruby_body body;
	if (entry.owner != klass || !definition.serial ||
	    !memory_read(heap->memory, frame.code, &body, sizeof(body)))
		return RUBY_DIFFERS;
	frame.check = ruby_body_check(&body, definition.serial);
	struct ruby_code *code = ruby_code_read(heap, &frame);
	bool fits = code && g_str_has_prefix(code->file, "<internal:") && lines_are_near(code);
	ruby_code_free(code);
	return fits ? RUBY_FITS : RUBY_DIFFERS;
}

/* Programs redefine core methods and prepend modules, so one method that fits is enough. */
static enum ruby_fit try_core_methods(const struct ruby_build *build, uint64_t bias,
				      const struct ruby_heap *heap)
{
	enum ruby_fit fit = RUBY_TOO_EARLY;
	for (size_t i = 1; i < RUBY_CORE_CLASS_COUNT && fit != RUBY_FITS; i++) {
		uint64_t klass = memory_u64(heap->memory, build->classes[i] + bias);
		struct method_table table;
		if (!memory_read(heap->memory, ruby_class_methods(heap, klass), &table,
				 sizeof(table)) ||
		    table.capacity > METHODS_MAX)
			return RUBY_DIFFERS;
		g_autofree struct method_item *items =
			memory_dup(heap->memory, table.items, table.capacity * sizeof(*items));
		for (uint32_t j = 0; items && j < table.capacity && fit != RUBY_FITS; j++)
			if (items[j].serial)
				fit = try_method(heap, items[j].entry, klass) ?: fit;
	}
	return fit;
}

enum ruby_fit ruby_probe(const struct ruby_build *build, uint64_t bias, struct ruby_heap *heap)
{
	heap->places = (struct ruby_places){ 0 };
	bool has_started = memory_u64(heap->memory, build->argv0 + bias);
	if (!memory_u64(heap->memory, build->classes[0] + bias))
		return RUBY_TOO_EARLY;
	enum ruby_fit fit = find_symbols(build, bias, heap) && find_class_names(build, bias, heap)
				    ? try_core_methods(build, bias, heap)
				    : RUBY_DIFFERS;
	return fit == RUBY_DIFFERS && !has_started ? RUBY_TOO_EARLY : fit;
}
