/*
 * Writes a dictionary to a segment, and reads it back. Frames are stored in order of address. A
 * stack names its leaf by its rank among the callees seen after its parent's leaf: a call site has
 * few, so the rank takes a few bits.
 */
#include "collector/segment/dictionary.h"
#include "collector/segment/radix_sort.h"

enum {
	CALLS_AT_ONCE = 64
};

struct call {
	uint32_t caller, callee; /* frames, as numbered in the file */
};

static const struct field frame_fields[] = {
	RELATIVE_FIELD(struct frame, module),
	RELATIVE_FIELD(struct frame, offset),
	FIELD(struct frame, role),
	{ 0 },
};

static void write_strings(Codec *codec, GByteArray *out, const struct dictionary *dictionary)
{
	g_autoptr(GByteArray) text = g_byte_array_new();

	for (uint32_t i = 1; i < dictionary->strings->len; i++)
		put_string(text, dictionary_string(dictionary, i));
	blob_put(codec, out, span_of_array(text));
}

static void write_modules(Codec *codec, GByteArray *out, const struct dictionary *dictionary)
{
	g_autoptr(GByteArray) list = g_byte_array_new();

	for (uint32_t i = 1; i < interner_count(&dictionary->modules); i++) {
		const struct module *module = dictionary_module(dictionary, i);

		put_varint(list, module->path);
		put_varint(list, module->instance);
		put_u8(list, module->in_kernel);
		put_u8(list, module->id.kind);
		put_u8(list, module->id.size);
		put_bytes(list, module->id.bytes, module->id.size);
	}
	blob_put(codec, out, span_of_array(list));
}

/* Returns each frame's number in the file. Frame 0 sorts first: it is the lowest of no module. */
static uint32_t *write_frames(Codec *codec, GByteArray *out, const struct dictionary *dictionary)
{
	uint32_t count = interner_count(&dictionary->frames);
	g_autofree struct sort_entry *order = g_new(struct sort_entry, count);
	g_autoptr(GArray) sorted = g_array_sized_new(false, false, sizeof(struct frame), count);
	uint32_t *numbers = g_new(uint32_t, count);

	for (uint32_t i = 0; i < count; i++)
		order[i] = (struct sort_entry){ dictionary_frame(dictionary, i)->offset, i };
	radix_sort(order, count);
	for (uint32_t i = 0; i < count; i++)
		order[i].key = dictionary_frame(dictionary, order[i].item)->module;
	radix_sort(order, count);

	g_array_set_size(sorted, count);
	for (uint32_t i = 0; i < count; i++) {
		numbers[order[i].item] = i;
		g_array_index(sorted, struct frame, i) =
			*dictionary_frame(dictionary, order[i].item);
	}
	table_put(codec, out, sorted, frame_fields);
	return numbers;
}

/* Writes each frame's callees, and returns each call's rank among its caller's. */
static uint32_t *write_calls(Codec *codec, GByteArray *out, const struct interner *calls,
			     uint32_t frame_count)
{
	uint32_t count = interner_count(calls);
	g_autofree struct sort_entry *order = g_new(struct sort_entry, count);
	uint32_t *ranks = g_new(uint32_t, count);

	for (uint32_t i = 0; i < count; i++) {
		const struct call *call = interner_at(calls, struct call, i);
		order[i] = (struct sort_entry){ (uint64_t)call->caller << 32 | call->callee, i };
	}
	radix_sort(order, count);

	uint64_t *values = codec_values(codec, frame_count);
	memset(values, 0, frame_count * sizeof(*values));
	for (uint32_t i = 0; i < count; i++)
		ranks[order[i].item] = values[order[i].key >> 32]++;
	column_put(codec, out, frame_count);

	values = codec_values(codec, count);
	for (uint32_t i = 0; i < count; i++)
		values[i] = zigzag((uint64_t)(uint32_t)order[i].key -
				   (i ? (uint32_t)order[i - 1].key : 0));
	column_put(codec, out, count);
	return ranks;
}

/* In passes, so that the misses of the CPU's cache overlap. */
static void number_calls(const struct dictionary *dictionary, const uint32_t *frames,
			 uint32_t first, uint32_t count, struct interner *calls,
			 uint32_t *call_of_stack)
{
	struct call batch[CALLS_AT_ONCE];

	for (uint32_t i = 0; i < count; i++) {
		const struct stack *stack = dictionary_stack(dictionary, first + i);

		batch[i] =
			(struct call){ frames[dictionary_stack(dictionary, stack->parent)->frame],
				       frames[stack->frame] };
		interner_prefetch(calls, &batch[i], sizeof(batch[i]));
	}
	for (uint32_t i = 0; i < count; i++)
		interner_prefetch_item(calls, &batch[i], sizeof(batch[i]));
	for (uint32_t i = 0; i < count; i++)
		call_of_stack[first + i] = interner_add(calls, &batch[i]);
}

void dictionary_write(Codec *codec, GByteArray *out, const struct dictionary *dictionary)
{
	uint32_t count = interner_count(&dictionary->stacks);
	g_auto(Interner) calls = interner_new(sizeof(struct call));
	g_autofree uint32_t *call_of_stack = g_new(uint32_t, count);

	write_strings(codec, out, dictionary);
	write_modules(codec, out, dictionary);

	g_autofree uint32_t *frames = write_frames(codec, out, dictionary);
	for (uint32_t first = 0; first < count; first += CALLS_AT_ONCE)
		number_calls(dictionary, frames, first, MIN(count - first, CALLS_AT_ONCE), &calls,
			     call_of_stack);

	g_autofree uint32_t *ranks =
		write_calls(codec, out, &calls, interner_count(&dictionary->frames));
	uint64_t *values = codec_values(codec, count);
	put_varint(out, count);
	for (uint32_t i = 0; i < count; i++)
		values[i] = i - dictionary_stack(dictionary, i)->parent;
	column_put(codec, out, count);
	for (uint32_t i = 0; i < count; i++)
		values[i] = ranks[call_of_stack[i]];
	column_put(codec, out, count);
}

static struct error *read_strings(Codec *codec, struct cursor *input, struct dictionary *dictionary)
{
	g_autoptr(GByteArray) text = g_byte_array_new();

	TRY(blob_take(codec, input, text));
	for (struct cursor strings = cursor_over(span_of_array(text)); cursor_left(&strings);) {
		uint32_t expected = dictionary->strings->len;
		if (dictionary_add_string(dictionary, cursor_string(&strings)) != expected)
			return segment_malformed("the list of strings");
	}
	return NULL;
}

struct error *dictionary_peek(Codec *codec, struct cursor input, const char *text, bool *found)
{
	g_autoptr(GByteArray) all = g_byte_array_new();

	*found = false;
	TRY(blob_take(codec, &input, all));
	for (struct cursor strings = cursor_over(span_of_array(all));
	     !*found && cursor_left(&strings);)
		*found = g_str_equal(cursor_string(&strings), text);
	return NULL;
}

static struct error *read_modules(Codec *codec, struct cursor *input, struct dictionary *dictionary)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();

	TRY(blob_take(codec, input, bytes));
	for (struct cursor list = cursor_over(span_of_array(bytes)); cursor_left(&list);) {
		uint32_t expected = interner_count(&dictionary->modules);
		struct module module = { 0 };

		module.path = cursor_varint(&list);
		module.instance = cursor_varint(&list);
		module.in_kernel = cursor_u8(&list);

		uint8_t kind = cursor_u8(&list);
		struct span id = cursor_span(&list, cursor_u8(&list));
		module.id = module_id_make(kind, id.data, id.size);
		if (list.overrun || module.path >= dictionary->strings->len ||
		    interner_add(&dictionary->modules, &module) != expected)
			return segment_malformed("the list of modules");
	}
	return NULL;
}

static struct error *read_frames(Codec *codec, struct cursor *input, struct dictionary *dictionary)
{
	interner_reset(&dictionary->frames);
	dictionary->has_hidden_frames = false;
	TRY(table_take(codec, input, dictionary->frames.items, frame_fields));
	for (uint32_t i = 0; i < interner_count(&dictionary->frames); i++) {
		const struct frame *frame = dictionary_frame(dictionary, i);
		if (frame->module >= interner_count(&dictionary->modules) ||
		    frame->role >= ROLE_COUNT)
			return segment_malformed("a frame");
		if (i > 0 && (frame->role == ROLE_MARKER || frame->role == ROLE_PRECISE_IP))
			dictionary->has_hidden_frames = true;
	}
	return interner_count(&dictionary->frames) ? NULL : segment_malformed("the list of frames");
}

/* The callees of frame f are those from starts[f] up to starts[f + 1]. */
static struct error *read_calls(Codec *codec, struct cursor *input, uint32_t frame_count,
				uint32_t *starts, GArray *callees)
{
	uint64_t *values = NULL;

	TRY(column_take(codec, input, frame_count, &values));

	for (uint32_t i = 0; i < frame_count; i++) {
		if (__builtin_add_overflow(starts[i], values[i], &starts[i + 1]))
			return segment_malformed("the list of calls");
	}

	uint32_t callee = 0;
	TRY(column_take(codec, input, starts[frame_count], &values));
	g_array_set_size(callees, starts[frame_count]);
	for (uint32_t i = 0; i < callees->len; i++) {
		callee += unzigzag(values[i]);
		if (callee >= frame_count)
			return segment_malformed("a call");
		g_array_index(callees, uint32_t, i) = callee;
	}
	return NULL;
}

static struct error *read_stacks(Codec *codec, struct cursor *input, struct dictionary *dictionary)
{
	uint32_t frame_count = interner_count(&dictionary->frames);
	g_autofree uint32_t *starts = g_new0(uint32_t, frame_count + 1);
	g_autoptr(GArray) callees = g_array_new(false, false, sizeof(uint32_t));
	uint64_t *values = NULL;
	size_t count = 0;

	TRY(read_calls(codec, input, frame_count, starts, callees));
	TRY(cursor_count(input, &count));
	TRY(column_take(codec, input, count, &values));

	struct stack *stacks = interner_replace_items(&dictionary->stacks, MAX(count, 1));
	stacks[EMPTY_STACK] = (struct stack){ 0 };
	for (uint32_t i = 1; i < count; i++) {
		if (values[i] == 0 || values[i] > i)
			return segment_malformed("a stack");
		stacks[i].parent = i - values[i];
	}
	TRY(column_take(codec, input, count, &values));
	for (uint32_t i = 1; i < count; i++) {
		uint32_t caller = stacks[stacks[i].parent].frame;
		if (values[i] >= starts[caller + 1] - starts[caller])
			return segment_malformed("a stack");
		stacks[i].frame = g_array_index(callees, uint32_t, starts[caller] + values[i]);
	}
	return NULL;
}

struct error *dictionary_read(Codec *codec, struct cursor *input, struct dictionary **dictionary)
{
	g_autoptr(Dictionary) read = dictionary_new();

	TRY(read_strings(codec, input, read));
	TRY(read_modules(codec, input, read));
	TRY(read_frames(codec, input, read));
	TRY(read_stacks(codec, input, read));
	*dictionary = g_steal_pointer(&read);
	return NULL;
}
