#include "agent/runtimes/v8/code_names.h"

#include "agent/runtimes/v8/function.h"
#include "agent/runtimes/v8/maglev.h"
#include "agent/runtimes/v8/positions.h"
#include "agent/runtimes/v8/translation.h"

enum {
	BYTECODE_LENGTH = 8,
	CODE_SIZE_MAX = 4 << 20,
	BARE_CODE_SIZE_MAX = 256 << 10, /* WebAssembly has no header to end the search */
	TABLES_SIZE_MAX = 16 << 20,     /* that are decoded for one block */
	FUNCTIONS_MAX = 256,            /* in one block */
	READINGS_MAX = 3,
	CONTAINERS_SIZE = 256,
};

/* From its start on, code stands for these places. */
struct range {
	uint32_t start, first_place, count;
};

struct v8_code_names {
	GArray *ranges, *places;
	GPtrArray *texts;
	size_t text_size;
};

struct known_function {
	uint64_t shared;
	V8Script *script;
	struct source_frame place;
};

struct reading {
	const struct v8_heap *heap;
	V8Scripts *scripts;
	V8CodeNames *names;
	size_t function_count, tables_size;
	struct known_function functions[FUNCTIONS_MAX];
};

static const char *keep_text(V8CodeNames *names, char *text)
{
	g_ptr_array_add(names->texts, text);
	names->text_size += strlen(text) + 1;
	return text;
}

static const struct known_function *find_function(struct reading *reading, uint64_t shared)
{
	shared = v8_forwarded(reading->heap, shared);
	for (size_t i = 0; i < reading->function_count; i++)
		if (reading->functions[i].shared == shared)
			return &reading->functions[i];
	struct v8_function function;
	if (reading->function_count == FUNCTIONS_MAX ||
	    !v8_function_read(reading->heap, reading->scripts, shared, &function))
		return NULL;
	struct source_frame place = { keep_text(reading->names, function.name),
				      .first_line = function.first_line };
	if (function.script) {
		place.function = *place.function ? place.function : "(anonymous)";
		const char *file = v8_script_file(function.script);
		place.file = file ? keep_text(reading->names, g_strdup(file)) : NULL;
	}
	reading->functions[reading->function_count] =
		(struct known_function){ shared, function.script, place };
	return &reading->functions[reading->function_count++];
}

static struct source_frame place_in(struct reading *reading, const struct known_function *function,
				    int32_t position)
{
	struct source_frame place = function->place;
	if (function->script)
		place.line = v8_script_line(function->script, reading->heap, position);
	return place;
}

static void add_range(V8CodeNames *names, int64_t start, const struct source_frame *places,
		      uint32_t count)
{
	struct range range = { (uint32_t)MAX(start, 0), names->places->len, count };
	g_array_append_val(names->ranges, range);
	g_array_append_vals(names->places, places, count);
}

static bool add_label(V8CodeNames *names, const char *label)
{
	add_range(names, 0, &(struct source_frame){ .function = label }, label != NULL);
	return true;
}

static void add_entry(V8CodeNames *names, const struct known_function *function)
{
	struct source_frame place = function->place;
	place.line = place.first_line;
	add_range(names, 0, &place, *place.function != '\0');
}

/* Empty if V8 has kept none. NULL if it has flushed the bytecode, which may come back. */
static GBytes *bytecode_positions(const struct v8_heap *heap, uint64_t bytecode)
{
	uint64_t table = v8_field(heap, bytecode, heap->layout->bytecode_positions);
	bool has_none = bytecode && (!table || v8_is_undefined(heap, table));
	return has_none ? g_bytes_new(NULL, 0) : v8_bytes(heap, table);
}

static bool read_interpreted(struct reading *reading, const struct known_function *function)
{
	g_autoptr(GBytes) table =
		bytecode_positions(reading->heap, v8_bytecode_of(reading->heap, function->shared));
	if (!table)
		return false;
	add_range(reading->names, 0, &function->place, 1);
	uint32_t line = 0;
	for (struct v8_position_reader reader = v8_position_reader_over(span_of_bytes(table));
	     v8_position_reader_next(&reader);) {
		struct source_frame place =
			place_in(reading, function, v8_position_unpack(reader.packed).in_source);
		if (place.line != line)
			add_range(reading->names, reader.offset, &place, 1);
		line = place.line;
	}
	return true;
}

/* offset is that of the block in the code. */
static bool read_baseline(struct reading *reading, const struct known_function *function,
			  uint64_t code, int64_t offset)
{
	const struct v8_heap *heap = reading->heap;
	uint64_t array = v8_bytecode_of(heap, code);
	if (!array || array != v8_bytecode_of(heap, function->shared))
		return false;
	size_t size = (uint32_t)v8_field_smi(heap, array, BYTECODE_LENGTH);
	g_autofree uint8_t *bytecode = memory_dup(
		heap->memory, array - V8_HEAP_TAG + heap->layout->config.bytecode_data, size);
	g_autoptr(GBytes) offsets =
		v8_bytes(heap, v8_field(heap, code, heap->layout->code_positions));
	g_autoptr(GBytes) table = bytecode_positions(heap, array);
	if (!bytecode || !offsets || !table)
		return false;
	add_range(reading->names, 0, &function->place, 1);

	struct v8_baseline_reader reader = v8_baseline_reader_over(
		heap->layout, span_of_bytes(offsets), (struct span){ bytecode, size });
	struct v8_position_reader ahead = v8_position_reader_over(span_of_bytes(table));
	uint64_t packed = 0;
	bool more = v8_position_reader_next(&ahead);
	while (v8_baseline_reader_next(&reader) && reader.start < offset + V8_BLOCK_SIZE) {
		for (; more && ahead.offset <= reader.bytecode_offset;
		     more = v8_position_reader_next(&ahead))
			packed = ahead.packed;
		if (reader.end <= MAX(offset, reader.start))
			continue;
		struct source_frame place =
			place_in(reading, function, v8_position_unpack(packed).in_source);
		add_range(reading->names, reader.start - offset, &place, 1);
	}
	return true;
}

static bool add_inlined(struct reading *reading, const struct known_function *outermost,
			const struct v8_machine_code *code, int64_t start, uint64_t packed)
{
	struct source_frame places[INLINED_FRAMES_MAX];
	for (uint32_t count = 0; count < INLINED_FRAMES_MAX; count++) {
		struct v8_position position = v8_position_unpack(packed);
		if (position.inlining < 0) {
			places[count] = place_in(reading, outermost, position.in_source);
			add_range(reading->names, start, places, count + 1);
			return true;
		}
		uint64_t shared;
		if (!v8_machine_code_inlining(reading->heap, code, position.inlining, &shared,
					      &packed))
			return false;
		const struct known_function *function = find_function(reading, shared);
		if (!function)
			return false;
		places[count] = place_in(reading, function, position.in_source);
	}
	return false;
}

static bool read_turbofan(struct reading *reading, const struct known_function *function,
			  const struct v8_machine_code *code, int64_t offset)
{
	const struct v8_heap *heap = reading->heap;
	g_autoptr(GBytes) table =
		v8_bytes(heap, v8_field(heap, code->object, heap->layout->code_positions));
	if (!table)
		return false;
	struct v8_position_reader ahead = v8_position_reader_over(span_of_bytes(table));
	bool more = v8_position_reader_next(&ahead);
	while (more && ahead.offset < offset + V8_BLOCK_SIZE) {
		struct v8_position_reader entry = ahead;
		more = v8_position_reader_next(&ahead);
		if ((!more || ahead.offset > MAX(offset, entry.offset)) &&
		    !add_inlined(reading, function, code, entry.offset - offset, entry.packed))
			return false;
	}
	return true;
}

static bool place_at_bytecode(struct reading *reading, const struct known_function *function,
			      int32_t offset, struct source_frame *out)
{
	g_autoptr(GBytes) table =
		bytecode_positions(reading->heap, v8_bytecode_of(reading->heap, function->shared));
	if (!table || (reading->tables_size += g_bytes_get_size(table)) > TABLES_SIZE_MAX)
		return false;
	struct v8_position_reader reader = v8_position_reader_over(span_of_bytes(table));
	uint64_t packed = 0;
	while (v8_position_reader_next(&reader) && reader.offset <= offset)
		packed = reader.packed;
	*out = place_in(reading, function, v8_position_unpack(packed).in_source);
	return true;
}

static bool add_translated(struct reading *reading, const struct v8_machine_code *code,
			   int64_t start, struct span translations, uint32_t translation)
{
	struct v8_translated_frame frames[INLINED_FRAMES_MAX];
	struct source_frame places[INLINED_FRAMES_MAX];
	size_t count =
		v8_translation_frames(reading->heap->layout, translations, translation, frames);
	for (size_t i = 0; i < count; i++) {
		const struct known_function *function = find_function(
			reading, v8_machine_code_literal(reading->heap, code, frames[i].literal));
		if (!function || !place_at_bytecode(reading, function, frames[i].bytecode_offset,
						    &places[count - 1 - i]))
			return false;
	}
	if (count > 0)
		add_range(reading->names, start, places, (uint32_t)count);
	return count > 0;
}

static bool read_maglev(struct reading *reading, const struct known_function *function,
			const struct v8_machine_code *code, int64_t offset)
{
	g_autoptr(GArray) pieces = v8_maglev_pieces(reading->heap, code);
	g_autoptr(GBytes) translations =
		v8_bytes(reading->heap, v8_machine_code_element(reading->heap, code, 0));
	if (!pieces || !translations)
		return false;
	int64_t start = 0;
	for (guint i = 0; i < pieces->len && start < offset + V8_BLOCK_SIZE; i++) {
		struct v8_maglev_piece piece = g_array_index(pieces, struct v8_maglev_piece, i);
		if (piece.end <= MAX(offset, start))
			continue;
		if (piece.translation == V8_NO_TRANSLATION)
			add_range(reading->names, start - offset, &function->place, 1);
		else if (!add_translated(reading, code, start - offset, span_of_bytes(translations),
					 (uint32_t)piece.translation))
			return false;
		start = piece.end;
	}
	if (start < offset + V8_BLOCK_SIZE && start > 0)
		add_range(reading->names, start - offset, &function->place, 1);
	return true;
}

static bool read_optimized(struct reading *reading, uint64_t shared,
			   const struct v8_machine_code *code, uint64_t block)
{
	const struct known_function *function = find_function(reading, shared);
	if (!function)
		return false;
	add_entry(reading->names, function); /* for what comes before the first position */
	int64_t offset = (int64_t)(block - code->start);
	return code->kind == V8_CODE_MAGLEV ? read_maglev(reading, function, code, offset)
					    : read_turbofan(reading, function, code, offset);
}

static bool has_identity(const struct reading *reading, uint64_t shared,
			 const struct managed_frame *frame)
{
	const struct v8_heap *heap = reading->heap;
	return frame->detail &&
	       v8_function_identity(heap, v8_forwarded(heap, shared)) == frame->detail;
}

static const struct known_function *sampled_function(struct reading *reading,
						     const struct managed_frame *frame)
{
	return has_identity(reading, frame->code, frame) ? find_function(reading, frame->code)
							 : NULL;
}

static bool read_block_hash(const struct v8_heap *heap, uint64_t block, uint64_t *hash)
{
	__u64 words[V8_BLOCK_WORDS];
	if (!memory_read(heap->memory, block, words, sizeof(words)))
		return false;
	*hash = v8_block_hash(words);
	return true;
}

/* The bytes must be the same, since new code for the same function may have the same address. */
static bool read_compiled(struct reading *reading, const struct managed_frame *frame)
{
	uint64_t block = v8_block_of_check(frame->check), hash;
	struct v8_machine_code code;
	if (!read_block_hash(reading->heap, block, &hash) ||
	    (v8_block_check(block, hash) | V8_FRAME_COMPILED) != frame->check ||
	    !v8_machine_code_find(reading->heap, block, CODE_SIZE_MAX, &code) ||
	    code.kind == V8_CODE_REGEXP)
		return false;
	if (code.kind == V8_CODE_MAGLEV || code.kind == V8_CODE_TURBOFAN) {
		/* Code that is never deoptimized does not know its function. */
		uint64_t owner = v8_machine_code_function(reading->heap, &code) ?: frame->code;
		return has_identity(reading, owner, frame) &&
		       read_optimized(reading, owner, &code, block);
	}
	const struct known_function *function = sampled_function(reading, frame);
	if (!function)
		return false;
	if (code.kind == V8_CODE_BASELINE)
		return read_baseline(reading, function, code.object, (int64_t)(block - code.start));
	/* It is a copy of the interpreter's entry, as profilers ask for. */
	add_range(reading->names, 0, &function->place, 1);
	return true;
}

static bool read_bare_code(struct reading *reading, const struct managed_frame *frame)
{
	const struct v8_heap *heap = reading->heap;
	uint64_t block = v8_block_of_check(frame->check);
	uint64_t hash;
	struct v8_machine_code code;
	if (!read_block_hash(heap, block, &hash) || hash != frame->detail)
		return false;
	if (!v8_machine_code_find(heap, block, BARE_CODE_SIZE_MAX, &code))
		return !v8_scripts_is_in_heap(reading->scripts, heap, block) &&
		       add_label(reading->names, "(wasm)");
	if (code.kind != V8_CODE_MAGLEV && code.kind != V8_CODE_TURBOFAN)
		return add_label(reading->names, code.kind == V8_CODE_REGEXP ? "(regexp)" : NULL);
	return read_optimized(reading, v8_machine_code_function(heap, &code), &code, block);
}

static bool read_function(struct reading *reading, const struct managed_frame *frame)
{
	const struct known_function *function = sampled_function(reading, frame);
	if (!function)
		return false;
	switch (frame->check & V8_KIND_MASK) {
	case V8_FRAME_INTERPRETED:
		return read_interpreted(reading, function);
	case V8_FRAME_ENTERING:
		add_entry(reading->names, function);
		return true;
	default:
		add_range(reading->names, 0, &function->place, *function->place.function != '\0');
		return true;
	}
}

static bool read_frame(struct reading *reading, const struct managed_frame *frame)
{
	switch (frame->check & V8_KIND_MASK) {
	case V8_FRAME_COMPILED:
		return read_compiled(reading, frame);
	case V8_FRAME_BARE_CODE:
		return read_bare_code(reading, frame);
	case V8_FRAME_WASM:
		return add_label(reading->names, "(wasm)");
	case V8_FRAME_REGEXP: /* its pattern may be a user's data */
		return add_label(reading->names, "(regexp)");
	case V8_FRAME_STUB:
		return add_label(reading->names, NULL);
	default:
		return read_function(reading, frame);
	}
}

static V8CodeNames *read_once(const struct v8_heap *heap, V8Scripts *scripts,
			      const struct managed_frame *frame)
{
	g_autoptr(V8CodeNames) names = g_new0(V8CodeNames, 1);
	names->ranges = g_array_new(false, false, sizeof(struct range));
	names->places = g_array_new(false, false, sizeof(struct source_frame));
	names->texts = g_ptr_array_new_with_free_func(g_free);
	memory_refresh(heap->memory);
	struct reading reading = { .heap = heap, .scripts = scripts, .names = names };
	return read_frame(&reading, frame) ? g_steal_pointer(&names) : NULL;
}

static bool places_equal(const struct source_frame *a, const struct source_frame *b)
{
	return a->line == b->line && a->first_line == b->first_line &&
	       g_strcmp0(a->function, b->function) == 0 && g_strcmp0(a->file, b->file) == 0;
}

static bool names_equal(const V8CodeNames *a, const V8CodeNames *b)
{
	bool equal = a->ranges->len == b->ranges->len && a->places->len == b->places->len;
	for (guint i = 0; equal && i < a->ranges->len; i++)
		equal = memcmp(&g_array_index(a->ranges, struct range, i),
			       &g_array_index(b->ranges, struct range, i),
			       sizeof(struct range)) == 0;
	for (guint i = 0; equal && i < a->places->len; i++)
		equal = places_equal(&g_array_index(a->places, struct source_frame, i),
				     &g_array_index(b->places, struct source_frame, i));
	return equal;
}

static size_t size_of_names(const V8CodeNames *names)
{
	return CONTAINERS_SIZE + names->text_size + names->ranges->len * sizeof(struct range) +
	       names->places->len * sizeof(struct source_frame);
}

/* The heap may move, or the process end, during a reading. So two in a row must agree. */
V8CodeNames *v8_code_names_read(const struct v8_heap *heap, V8Scripts *scripts,
				const struct managed_frame *frame, size_t *size)
{
	v8_scripts_trim(scripts);
	V8CodeNames *names = read_once(heap, scripts, frame);
	for (int i = 1; names && i < READINGS_MAX; i++) {
		g_autoptr(V8CodeNames) earlier = names;
		names = read_once(heap, scripts, frame);
		if (names && names_equal(names, earlier)) {
			*size = size_of_names(names);
			return names;
		}
	}
	g_clear_pointer(&names, v8_code_names_free);
	return NULL;
}

void v8_code_names_free(V8CodeNames *names)
{
	g_array_unref(names->ranges);
	g_array_unref(names->places);
	g_ptr_array_unref(names->texts);
	g_free(names);
}

int v8_code_names_locate(const V8CodeNames *names, uint32_t position,
			 struct source_frame places[INLINED_FRAMES_MAX])
{
	for (guint i = names->ranges->len; i-- > 0;) {
		struct range range = g_array_index(names->ranges, struct range, i);
		if (range.start > position)
			continue;
		for (uint32_t j = 0; j < range.count; j++)
			places[j] = g_array_index(names->places, struct source_frame,
						  range.first_place + j);
		return (int)range.count;
	}
	return -1;
}
