#include "agent/runtimes/v8/heap.h"

/* All known versions agree on these. */
enum {
	ARRAY_LENGTH = 8,
	ARRAY_DATA = 16,

	STRING_TYPES = 128,
	STRING_SHAPE_MASK = 7,
	STRING_ONE_BYTE = 8,
	STRING_UNCACHED = 16, /* an external string that does not hold its data's address */
	STRING_LENGTH = 12,
	STRING_FIRST = 16,
	STRING_SECOND = 24,

	STRING_LINKS_MAX = 8,
	STRING_PIECES_MAX = 256,
	STRING_LENGTH_MAX = 1024,
};

enum string_shape {
	STRING_SEQUENTIAL = 0,
	STRING_CONS = 1,
	STRING_EXTERNAL = 2,
	STRING_SLICED = 3,
	STRING_THIN = 5,
};

static bool is_object(uint64_t word)
{
	return word % 8 == V8_HEAP_TAG && word >> 56 == 0;
}

uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
	return is_object(object) ? memory_u64(heap->memory, object - V8_HEAP_TAG + offset) : 0;
}

uint32_t v8_field_u32(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
	return is_object(object) ? memory_u32(heap->memory, object - V8_HEAP_TAG + offset) : 0;
}

int32_t v8_field_smi(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
	return (int32_t)(v8_field(heap, object, offset) >> V8_SMI_SHIFT);
}

uint64_t v8_element(const struct v8_heap *heap, uint64_t array, uint32_t index)
{
	if (index >= (uint32_t)v8_field_smi(heap, array, ARRAY_LENGTH))
		return 0;
	return v8_field(heap, array, ARRAY_DATA + 8 * (uint64_t)index) & ~(uint64_t)V8_WEAK_TAG;
}

/* The new address takes the place of the map, without a tag. */
uint64_t v8_forwarded(const struct v8_heap *heap, uint64_t object)
{
	uint64_t map = v8_field(heap, object, 0);
	return map && map % 8 == 0 ? map + V8_HEAP_TAG : object;
}

uint32_t v8_type(const struct v8_heap *heap, uint64_t object)
{
	uint64_t map = v8_field(heap, object, 0);
	if (map % 8 == 0)
		map = v8_field(heap, v8_forwarded(heap, object), 0);
	uint16_t type;
	if (!is_object(map) ||
	    !memory_read(heap->memory, map - V8_HEAP_TAG + heap->layout->config.map_type, &type,
			 sizeof(type)))
		return V8_NO_TYPE;
	return type;
}

GBytes *v8_bytes(const struct v8_heap *heap, uint64_t array)
{
	uint32_t type = v8_type(heap, array);
	if (type < STRING_TYPES || (type != heap->layout->byte_array_type &&
				    type != heap->layout->trusted_byte_array_type))
		return NULL;
	size_t size = (uint32_t)v8_field_smi(heap, array, ARRAY_LENGTH);
	void *data = memory_dup(heap->memory, array - V8_HEAP_TAG + ARRAY_DATA, size);
	return data ? g_bytes_new_take(data, size) : NULL;
}

bool v8_is_undefined(const struct v8_heap *heap, uint64_t object)
{
	return v8_type(heap, object) == heap->layout->oddball_type;
}

/*
 * While young objects are collected, a large one has its own address in place of its map. Only a
 * sequential string is that large, and a source starts with ASCII, whose upper byte is 0.
 */
static uint32_t type_of_string(const struct v8_heap *heap, uint64_t string)
{
	if (!is_object(string) || v8_field(heap, string, 0) != string - V8_HEAP_TAG)
		return v8_type(heap, string);
	return STRING_SEQUENTIAL |
	       (v8_field_u32(heap, string, STRING_FIRST) & 0xff00 ? STRING_ONE_BYTE : 0);
}

bool v8_is_string(const struct v8_heap *heap, uint64_t object)
{
	return type_of_string(heap, object) < STRING_TYPES;
}

bool v8_flat_string(const struct v8_heap *heap, uint64_t string, struct v8_characters *out)
{
	uint64_t skipped = 0;
	out->count = v8_field_u32(heap, string, STRING_LENGTH);
	for (int i = 0; i < STRING_LINKS_MAX; i++) {
		uint32_t type = type_of_string(heap, string);
		if (type >= STRING_TYPES ||
		    skipped + out->count > v8_field_u32(heap, string, STRING_LENGTH))
			return false;
		out->width = type & STRING_ONE_BYTE ? 1 : 2;
		switch (type & STRING_SHAPE_MASK) {
		case STRING_SEQUENTIAL:
			out->address = string - V8_HEAP_TAG + STRING_FIRST + skipped * out->width;
			return true;
		case STRING_EXTERNAL:
			out->address = v8_field(heap, string, STRING_SECOND) + skipped * out->width;
			return !(type & STRING_UNCACHED);
		case STRING_SLICED:
			skipped += (uint32_t)v8_field_smi(heap, string, STRING_SECOND);
			break;
		case STRING_CONS: /* is flat if its first part has the whole length */
		case STRING_THIN:
			break;
		default:
			return false;
		}
		string = v8_field(heap, string, STRING_FIRST);
	}
	return false;
}

static bool append_characters(const struct v8_heap *heap, struct v8_characters piece,
			      gunichar2 *units, size_t *count)
{
	uint8_t bytes[2 * STRING_LENGTH_MAX] = { 0 };
	size_t wanted = MIN(piece.count, STRING_LENGTH_MAX - *count);
	if (!memory_read(heap->memory, piece.address, bytes, wanted * piece.width))
		return false;
	for (size_t i = 0; i < wanted; i++)
		units[(*count)++] = piece.width == 1
					    ? bytes[i]
					    : (gunichar2)(bytes[2 * i] | bytes[2 * i + 1] << 8);
	return true;
}

/* JavaScript allows half a surrogate pair, and so may a cut. GLib refuses it. */
static char *utf8_of_units(gunichar2 *units, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (i + 1 < count && (units[i] & 0xfc00) == 0xd800 &&
		    (units[i + 1] & 0xfc00) == 0xdc00)
			i++;
		else if ((units[i] & 0xf800) == 0xd800 || units[i] == 0)
			units[i] = 0xfffd;
	}
	return g_utf16_to_utf8(units, (glong)count, NULL, NULL, NULL);
}

char *v8_name(const struct v8_heap *heap, uint64_t string)
{
	if (v8_is_undefined(heap, string))
		return g_strdup("");
	gunichar2 units[STRING_LENGTH_MAX];
	uint64_t waiting[STRING_PIECES_MAX + 1] = { string };
	size_t count = 0, depth = 1;
	for (int i = 0; i < STRING_PIECES_MAX && depth > 0 && count < STRING_LENGTH_MAX; i++) {
		string = waiting[--depth];
		uint32_t type = v8_type(heap, string);
		struct v8_characters piece;
		if (type < STRING_TYPES && (type & STRING_SHAPE_MASK) == STRING_CONS) {
			waiting[depth++] = v8_field(heap, string, STRING_SECOND);
			waiting[depth++] = v8_field(heap, string, STRING_FIRST);
		} else if (!v8_flat_string(heap, string, &piece) ||
			   !append_characters(heap, piece, units, &count)) {
			return NULL;
		}
	}
	return depth == 0 || count == STRING_LENGTH_MAX ? utf8_of_units(units, count) : NULL;
}
