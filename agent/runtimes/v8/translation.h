/* Decodes a translation, which tells the deoptimizer the interpreter's frames at one exit. */
#pragma once

#include "agent/runtimes/v8/layout.h"

struct v8_translated_frame {
	int32_t bytecode_offset; /* -1 for the function's entry */
	uint32_t literal;        /* the index of its SharedFunctionInfo */
};

/* Lists the frames from the outermost on, and gives their number. 0 if it is malformed. */
size_t v8_translation_frames(const struct v8_layout *layout, struct span translations,
			     uint32_t start, struct v8_translated_frame frames[INLINED_FRAMES_MAX]);
