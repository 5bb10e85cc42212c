#include "agent/runtimes/ruby/objects.h"

enum {
	TEXT_MAX = 4096,      /* a longer text is cut */
	VARIABLES_MAX = 1024, /* of a class, among which its name is sought */

	ARRAY_LENGTH_SHIFT = 15,
	ARRAY_LENGTH_MASK = 0x7f,
	ARRAY_LENGTH = 16,
	ARRAY_POINTER = 32,

	/* The names of all symbols are in an array of arrays, by serial number. */
	SYMBOLS_IDS = 16,
	IDS_PER_ARRAY = 512,
	WORDS_PER_ID = 2,
	/* An operator's ID is its serial number. Other IDs have four more bits, and are larger. */
	OPERATOR_ID_MAX = 1023,
	ID_SCOPE_BITS = 4,

	CLASS_METHODS = 24, /* from 3.2 */
};

/* In 3.1, a class has an extension with an st_table of its variables. */
enum {
	CLASS_EXTENSION = 24,
	EXTENSION_VARIABLES = 8,
	EXTENSION_METHODS = 16,
	TABLE_ENTRIES_START = 32,
};

struct table_entry {
	uint64_t hash, key, value;
};

/* In 3.2 it has an array of them, whose names are in a chain of shapes. */
enum {
	CLASS_VARIABLES = 32,
	SHAPE_ID_SHIFT = 32,
	SHAPE_VARIABLE = 1,
};

struct shape {
	uint64_t edges, id;
	uint32_t next_index, capacity;
	uint8_t type, size_pool;
	uint32_t parent;
};

uint64_t ruby_flags(const struct ruby_heap *heap, uint64_t value)
{
	if (!ruby_is_pointer(value))
		return 0;
	/* A page that compaction has emptied is unreadable, and so looks like free slots. */
	uint64_t flags = memory_u64(heap->memory, value), type = flags & RUBY_TYPE_MASK;
	if (heap->met_stale && (!type || type == RUBY_TYPE_ZOMBIE || type == RUBY_TYPE_MOVED))
		*heap->met_stale = true;
	return flags;
}

uint64_t ruby_array_item(const struct ruby_heap *heap, uint64_t array, uint64_t index)
{
	uint64_t flags = ruby_flags(heap, array);
	if ((flags & RUBY_TYPE_MASK) != RUBY_TYPE_ARRAY)
		return 0;
	uint64_t length = flags >> ARRAY_LENGTH_SHIFT & ARRAY_LENGTH_MASK;
	uint64_t items = array + RUBY_ARRAY_ITEMS;
	if (!(flags & RUBY_ARRAY_EMBEDDED)) {
		length = memory_u64(heap->memory, array + ARRAY_LENGTH);
		items = memory_u64(heap->memory, array + ARRAY_POINTER);
	}
	return index < length ? memory_u64(heap->memory, items + index * sizeof(uint64_t)) : 0;
}

/* Ruby freezes all its names. A string that is not frozen has taken the place of a freed one. */
static bool read_string(const struct ruby_heap *heap, uint64_t address, struct ruby_string *string)
{
	return ruby_flags(heap, address) &&
	       memory_read(heap->memory, address, string, sizeof(*string)) &&
	       ruby_string_resolve(string, address, heap->version->minor) &&
	       string->flags & RUBY_FROZEN;
}

char *ruby_text(const struct ruby_heap *heap, uint64_t address)
{
	struct ruby_string string;
	if (!read_string(heap, address, &string))
		return NULL;
	return memory_dup(heap->memory, string.bytes, MIN(string.length, TEXT_MAX));
}

uint64_t ruby_string_check(const struct ruby_heap *heap, uint64_t address, bool readable)
{
	struct ruby_string string;
	__u64 tail[RUBY_TAIL_WORDS] = { 0 };
	if (!read_string(heap, address, &string))
		return 0;
	if (!readable)
		return ruby_mix(string.length, string.bytes);
	size_t size = MIN(string.length, sizeof(tail));
	if (!memory_read(heap->memory, string.bytes + string.length - size, tail, size))
		return 0;
	return ruby_text_check(string.length, tail);
}

char *ruby_id_name(const struct ruby_heap *heap, uint64_t id)
{
	uint64_t serial = id <= OPERATOR_ID_MAX ? id : id >> ID_SCOPE_BITS;
	uint64_t arrays = memory_u64(heap->memory, heap->places.symbols + SYMBOLS_IDS);
	uint64_t array = ruby_array_item(heap, arrays, serial / IDS_PER_ARRAY);
	return ruby_text(heap, ruby_array_item(heap, array, serial % IDS_PER_ARRAY * WORDS_PER_ID));
}

static bool id_is(const struct ruby_heap *heap, uint64_t id, const char *name)
{
	g_autofree char *own = ruby_id_name(heap, id);
	return g_strcmp0(own, name) == 0;
}

static uint64_t variable_in_table(const struct ruby_heap *heap, uint64_t klass, const char *name)
{
	uint64_t extension = memory_u64(heap->memory, klass + CLASS_EXTENSION);
	uint64_t table = memory_u64(heap->memory, extension + EXTENSION_VARIABLES);
	struct {
		uint64_t start, end, address;
	} entries;
	if (!table ||
	    !memory_read(heap->memory, table + TABLE_ENTRIES_START, &entries, sizeof(entries)))
		return 0;
	struct table_entry entry;
	for (uint64_t i = entries.start; i < entries.end && i - entries.start < VARIABLES_MAX;
	     i++) {
		if (!memory_read(heap->memory, entries.address + i * sizeof(entry), &entry,
				 sizeof(entry)))
			break;
		if (entry.hash != UINT64_MAX && id_is(heap, entry.key, name))
			return entry.value;
	}
	return 0;
}

static uint64_t variable_in_shape(const struct ruby_heap *heap, uint64_t klass, const char *name)
{
	uint64_t shapes = memory_u64(heap->memory, heap->places.shapes);
	uint64_t values = memory_u64(heap->memory, klass + CLASS_VARIABLES);
	struct shape shape = { .parent = ruby_flags(heap, klass) >> SHAPE_ID_SHIFT };
	for (int i = 0; i < VARIABLES_MAX && shape.parent; i++) {
		if (!memory_read(heap->memory, shapes + shape.parent * sizeof(shape), &shape,
				 sizeof(shape)))
			break;
		if (shape.type == SHAPE_VARIABLE && id_is(heap, shape.id, name))
			return memory_u64(heap->memory,
					  values + (shape.next_index - 1) * sizeof(uint64_t));
	}
	return 0;
}

/* What is a field of a class from 3.3 on was a hidden instance variable before. */
static uint64_t class_field(const struct ruby_heap *heap, uint64_t klass, uint32_t offset,
			    const char *variable)
{
	uint64_t type = ruby_flags(heap, klass) & RUBY_TYPE_MASK;
	if (type != RUBY_TYPE_CLASS && type != RUBY_TYPE_MODULE)
		return 0;
	if (heap->version->minor == 1)
		return variable_in_table(heap, klass, variable);
	if (heap->version->minor == 2)
		return variable_in_shape(heap, klass, variable);
	return memory_u64(heap->memory, klass + offset);
}

/* A name within an anonymous module, such as "#<Module:0x7f00>::A", differs between processes. */
char *ruby_class_name(const struct ruby_heap *heap, uint64_t klass)
{
	g_autofree char *name =
		ruby_text(heap, class_field(heap, klass, heap->places.class_path, "__classpath__"));
	return name && *name != '#' ? g_steal_pointer(&name) : NULL;
}

char *ruby_method_prefix(const struct ruby_heap *heap, uint64_t owner)
{
	uint64_t singleton = RUBY_TYPE_CLASS | heap->version->singleton_flag;
	bool is_singleton = (ruby_flags(heap, owner) & (singleton | RUBY_TYPE_MASK)) == singleton;
	if (is_singleton)
		owner = class_field(heap, owner, heap->places.attached_object, "__attached__");
	g_autofree char *name = ruby_class_name(heap, owner);
	return name ? g_strconcat(name, is_singleton ? "." : "#", NULL) : g_strdup("");
}

uint64_t ruby_class_methods(const struct ruby_heap *heap, uint64_t klass)
{
	if (heap->version->minor > 1)
		return memory_u64(heap->memory, klass + CLASS_METHODS);
	return memory_u64(heap->memory,
			  memory_u64(heap->memory, klass + CLASS_EXTENSION) + EXTENSION_METHODS);
}
