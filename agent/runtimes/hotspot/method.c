#include "agent/runtimes/hotspot/method.h"

#include "shared/lower_bound.h"

enum {
	NAME_SIZE_MAX = 4096,
	METHOD_OVERHEAD = 160, /* its struct, its GArray, and the headers of five allocations */
	HAS_LINE_TABLE = 1,
	LINE_TABLE_SIZE_MAX = 256 << 10,
	LINES_END = 0,
	LINES_LONG_STEP = 0xff,
	UNSIGNED5_LAST_BYTE_LIMIT = 192,
	UNSIGNED5_SIZE_MAX = 5,
};

struct line_start {
	uint16_t index, line;
};

/* What a Method leads to. */
struct method_parts {
	uint64_t const_method, pool, holder, class_name;
	uint64_t shape; /* as in an interpreted frame's detail */
};

struct java_method {
	char *function, *file;
	GArray *lines; /* of struct line_start, by index */
	uint32_t first_line;
};

uint32_t cursor_unsigned5(struct cursor *cursor, bool avoids_zero)
{
	uint32_t sum = 0;
	for (unsigned i = 0; i < UNSIGNED5_SIZE_MAX; i++) {
		uint32_t byte = cursor_u8(cursor);
		sum += (byte - avoids_zero) << (6 * i);
		if (byte < UNSIGNED5_LAST_BYTE_LIMIT)
			break;
	}
	return sum;
}

/* Wraps around where it is negative. */
static uint32_t cursor_signed5(struct cursor *cursor, bool avoids_zero)
{
	uint32_t folded = cursor_unsigned5(cursor, avoids_zero);
	return folded >> 1 ^ -(folded & 1);
}

/* Class files write a character beyond U+FFFF as two surrogates of three bytes each. */
static void join_surrogates(char *text)
{
	char *out = text;
	for (const uint8_t *in = (const uint8_t *)text; *in;) {
		if (in[0] == 0xed && (in[1] & 0xf0) == 0xa0 && in[2] && in[3] == 0xed &&
		    (in[4] & 0xf0) == 0xb0 && in[5]) {
			gunichar high = (in[1] & 0xf) << 6 | (in[2] & 0x3f);
			gunichar low = (in[4] & 0xf) << 6 | (in[5] & 0x3f);
			out += g_unichar_to_utf8(0x10000 + (high << 10 | low), out);
			in += 6;
		} else {
			*out++ = (char)*in++;
		}
	}
	*out = '\0';
}

static char *read_symbol(const struct name_layout *names, struct memory *memory, uint64_t symbol)
{
	uint16_t length = memory_u16(memory, symbol + names->symbol_length);
	if (length == 0 || length > NAME_SIZE_MAX)
		return NULL;
	g_autofree char *text = memory_dup(memory, symbol + names->symbol_body, length);
	if (!text || strlen(text) != length)
		return NULL;
	join_surrogates(text);
	return g_steal_pointer(&text);
}

static char *read_constant(const struct name_layout *names, struct memory *memory, uint64_t pool,
			   uint16_t index)
{
	if (index == 0 || index >= memory_u32(memory, pool + names->pool_length))
		return NULL;
	return read_symbol(names, memory,
			   memory_u64(memory, pool + names->pool_size + index * sizeof(uint64_t)));
}

/* The VM makes generated classes unique with an address and a counter, which differ by the run. */
static void drop_unique_suffix(char *class)
{
	static const char lambda[] = "$$Lambda";
	char *address = g_strrstr(class, "+0x");
	if (address && !address[3 + strspn(address + 3, "0123456789abcdef")])
		*address = '\0';
	char *counter = g_strrstr(class, lambda);
	if (!counter)
		return;
	counter += strlen(lambda);
	if (*counter == '$' && !counter[1 + strspn(counter + 1, "0123456789")])
		*counter = '\0';
}

/* The path below a source root: the package's folders, and the name that the class file gives. */
static char *read_file(const struct name_layout *names, struct memory *memory, uint64_t pool,
		       uint64_t holder, const char *class)
{
	uint64_t owner = names->source_file_in_class ? holder : pool;
	g_autofree char *file =
		read_constant(names, memory, pool, memory_u16(memory, owner + names->source_file));
	const char *slash = strrchr(class, '/');
	return file ? g_strdup_printf("%.*s%s", slash ? (int)(slash + 1 - class) : 0, class, file)
		    : NULL;
}

static int compare_indexes(const void *a, const void *b)
{
	return ((const struct line_start *)a)->index - ((const struct line_start *)b)->index;
}

static void parse_lines(JavaMethod *method, struct span table, bool avoids_zero)
{
	struct cursor cursor = cursor_over(table);
	struct line_start at = { 0 };
	for (uint8_t step; (step = cursor_u8(&cursor)) != LINES_END;) {
		bool is_long = step == LINES_LONG_STEP;
		at.index += is_long ? cursor_signed5(&cursor, avoids_zero) : step >> 3U;
		at.line += is_long ? cursor_signed5(&cursor, avoids_zero) : step & 7U;
		if (!cursor.overrun)
			g_array_append_val(method->lines, at);
	}
	g_array_sort(method->lines, compare_indexes); /* it is stable */
}

/* The table follows the bytecodes, and its size is not stated. */
static bool read_lines(JavaMethod *method, const struct vm_layout *layout, struct memory *memory,
		       const struct method_parts *parts)
{
	uint64_t const_method = parts->const_method;
	if (!(memory_u8(memory, const_method + layout->names.flags) & HAS_LINE_TABLE))
		return true;
	uint64_t start = layout->config.method.bytecodes + (uint16_t)parts->shape;
	uint64_t end = memory_u32(memory, const_method + layout->names.words) * sizeof(uint64_t);
	size_t size = MIN(end - start, LINE_TABLE_SIZE_MAX);
	g_autofree uint8_t *table =
		end > start ? memory_dup(memory, const_method + start, size) : NULL;
	if (table)
		parse_lines(method, (struct span){ table, size }, layout->numbers_avoid_zero);
	return table != NULL;
}

static bool starts_before(const void *item, const void *key)
{
	return ((const struct line_start *)item)->index < *(const uint32_t *)key;
}

/* Of several lines that start at one index, HotSpot takes the first there and the last after it. */
static uint32_t line_of(const JavaMethod *method, uint32_t index)
{
	const struct line_start *starts = (const struct line_start *)method->lines->data;
	unsigned low = lower_bound(method->lines, sizeof(*starts), &index, starts_before);
	if (low < method->lines->len && starts[low].index == index)
		return starts[low].line;
	return low ? starts[low - 1].line : 0;
}

static struct method_parts find_parts(const struct method_layout *at, struct memory *memory,
				      uint64_t method)
{
	struct method_parts parts = { memory_u64(memory, method + at->const_method) };
	parts.pool = memory_u64(memory, parts.const_method + at->pool);
	parts.holder = memory_u64(memory, parts.pool + at->holder);
	parts.class_name = memory_u64(memory, parts.holder + at->class_name);
	parts.shape = memory_u64(memory, parts.const_method + at->code_size);
	return parts;
}

JavaMethod *java_method_read(const struct vm_layout *layout, struct memory *memory,
			     uint64_t address)
{
	const struct name_layout *names = &layout->names;
	struct method_parts parts = find_parts(&layout->config.method, memory, address);
	g_autoptr(JavaMethod) method = g_new0(JavaMethod, 1);
	method->lines = g_array_new(false, false, sizeof(struct line_start));
	g_autofree char *class = read_symbol(names, memory, parts.class_name);
	g_autofree char *name =
		read_constant(names, memory, parts.pool,
			      memory_u16(memory, parts.const_method + names->name_index));
	if (!class || !name || !read_lines(method, layout, memory, &parts))
		return NULL;
	method->file = read_file(names, memory, parts.pool, parts.holder, class);
	drop_unique_suffix(class);
	method->function = g_strconcat(g_strdelimit(class, "/", '.'), ".", name, NULL);
	method->first_line = line_of(method, 0);
	return g_steal_pointer(&method);
}

static bool is_sampled_method(const struct method_layout *at, struct memory *memory,
			      const struct managed_frame *frame)
{
	struct method_parts parts = find_parts(at, memory, frame->code);
	uint16_t hash;
	if (frame->detail != parts.shape ||
	    !memory_read(memory, parts.class_name + at->symbol_hash, &hash, sizeof(hash)))
		return false;
	/* The BPF program cannot read a name in the class archive that was never paged in. */
	return frame->check == (parts.class_name | (uint64_t)hash << CLASS_HASH_SHIFT) ||
	       frame->check == parts.class_name;
}

/* The second check fails if the class was unloaded meanwhile, or if reads have begun to fail. */
JavaMethod *java_method_read_interpreted(const struct vm_layout *layout, struct memory *memory,
					 const struct managed_frame *frame, size_t *size)
{
	if (!is_sampled_method(&layout->config.method, memory, frame))
		return NULL;
	g_autoptr(JavaMethod) method = java_method_read(layout, memory, frame->code);
	memory_refresh(memory);
	if (!method || !is_sampled_method(&layout->config.method, memory, frame))
		return NULL;
	*size = java_method_size(method);
	return g_steal_pointer(&method);
}

void java_method_free(JavaMethod *method)
{
	if (!method)
		return;
	g_free(method->function);
	g_free(method->file);
	g_array_unref(method->lines);
	g_free(method);
}

size_t java_method_size(const JavaMethod *method)
{
	return METHOD_OVERHEAD + strlen(method->function) + strlen(method->file ?: "") +
	       method->lines->len * sizeof(struct line_start);
}

struct source_frame java_method_locate(const JavaMethod *method, int32_t index)
{
	return (struct source_frame){
		.function = method->function,
		.file = method->file,
		.first_line = method->first_line,
		.line = line_of(method, MAX(index, 0)),
	};
}
