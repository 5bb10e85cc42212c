#include "agent/runtimes/cpython/layout.h"

#include <string.h>

static struct cpython_layout layout_up_to_3_10(uint32_t minor)
{
	return (struct cpython_layout){
		.minor = minor,
		.frames = { .kind = CPYTHON_FRAME_OBJECTS,
			    .thread_id = 176,
			    .current = 24,
			    .previous = 24,
			    .code = 32,
			    .instruction = minor == 10 ? 96 : 104,
			    .lasti_unit = minor == 10 ? 2 : 1,
			    .line_table = 120,
			    .text = { 32, 2, 48, 72 } },
		.interpreters = 32,
		.threads = 8,
		.next_thread = 8,
		.type = 8,
		.code_size = 176,
		.file = 104,
		.name = 112,
		.first_line = 40,
		.bytes_data = 32,
	};
}

static const struct cpython_layout layout_3_11 = {
	.minor = 11,
	.frames = { .kind = CPYTHON_CFRAMES,
		    .thread_id = 152,
		    .current = 56,
		    .has_cframe = true,
		    .cframe_frame = 8,
		    .previous = 48,
		    .code = 32,
		    .instruction = 56,
		    .entry = 68,
		    .bytecode = 184,
		    .line_table = 136,
		    .text = { 32, 2, 48, 72 } },
	.interpreters = 40,
	.threads = 16,
	.next_thread = 8,
	.type = 8,
	.code_size = 184,
	.file = 112,
	.name = 128,
	.first_line = 72,
	.bytes_data = 32,
};

static const struct cpython_layout layout_3_12 = {
	.minor = 12,
	.frames = { .kind = CPYTHON_ENTRY_FRAMES,
		    .thread_id = 136,
		    .current = 56,
		    .has_cframe = true,
		    .cframe_frame = 0,
		    .previous = 8,
		    .code = 0,
		    .instruction = 56,
		    .entry = 70,
		    .bytecode = 192,
		    .line_table = 136,
		    .text = { 32, 2, 40, 56 } },
	.interpreters = 40,
	.threads = 72,
	.next_thread = 8,
	.type = 8,
	.code_size = 192,
	.file = 112,
	.name = 128,
	.first_line = 68,
	.bytes_data = 32,
};

bool cpython_layout_of_version(uint32_t minor, struct cpython_layout *layout)
{
	if (minor < 8 || minor > 12)
		return false;
	*layout = minor == 12 ? layout_3_12 : minor == 11 ? layout_3_11 : layout_up_to_3_10(minor);
	return true;
}

/* The word of _Py_DebugOffsets at which each of its groups begins, with a size. */
struct groups {
	unsigned runtime, interpreter, thread, frame, code, object, bytes, text;
};

static const struct groups groups_3_13 = { 3, 6, 19, 28, 34, 44, 64, 67 };
static const struct groups groups_3_14 = { 3, 6, 22, 31, 39, 50, 74, 77 };

static struct cpython_layout read_groups(const uint64_t *words, uint32_t minor)
{
	const struct groups *at = minor == 13 ? &groups_3_13 : &groups_3_14;
	const uint64_t *thread = words + at->thread, *frame = words + at->frame,
		       *code = words + at->code, *text = words + at->text;
	bool free_threaded = words[2], copies_bytecode = free_threaded && minor > 13;
	return (struct cpython_layout){
		.minor = minor,
		.free_threaded = free_threaded,
		.frames = { .kind = CPYTHON_ENTRY_FRAMES,
			    .thread_id = thread[5],
			    .current = thread[4],
			    .previous = frame[1],
			    .code = frame[2],
			    .instruction = frame[3],
			    .entry = frame[5],
			    .bytecode = code[9],
			    .line_table = code[4],
			    .copy_index = copies_bytecode ? frame[7] : 0,
			    .copies = copies_bytecode ? code[10] : 0,
			    .text = { text[1], copies_bytecode ? 8 : 2, text[3], text[3] + 16 } },
		.interpreters = words[at->runtime + 2],
		.threads = words[at->interpreter + 3],
		.next_thread = thread[2],
		.type = words[at->object + 1],
		.code_size = code[9],
		.file = code[1],
		.name = code[3],
		.first_line = code[5],
		.bytes_data = words[at->bytes + 2],
	};
}

/* Whether it has the shape that the fingerprint relies on. */
static bool is_usable(const struct cpython_layout *layout)
{
	const struct cpython_frame_layout *frames = &layout->frames;
	return layout->name + 8 == frames->line_table && layout->file + 24 == frames->line_table &&
	       layout->first_line + 68 == frames->line_table &&
	       layout->type == (layout->free_threaded ? 24 : 8);
}

bool cpython_layout_of_debug_offsets(const uint64_t words[DEBUG_OFFSETS_WORDS],
				     struct cpython_layout *layout)
{
	uint64_t version = words[1] >> 16;
	if (memcmp(words, "xdebugpy", sizeof(*words)) != 0 || version < 0x30d || version > 0x30e)
		return false;
	*layout = read_groups(words, version & 0xff);
	return is_usable(layout);
}
