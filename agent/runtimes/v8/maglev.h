/*
 * Makes up for the table of positions that Maglev's code lacks. The code has a translation for each
 * check and call at which it may be deoptimized. So the places of callers are exact, and an
 * interrupted instruction gets that of the next check or call.
 */
#pragma once

#include "agent/runtimes/v8/machine_code.h"

enum {
	V8_NO_TRANSLATION = -1, /* the code belongs to no inlined function */
};

/* It starts where the one before it ends. */
struct v8_maglev_piece {
	uint32_t end;
	int32_t translation;
};

/* The pieces of the code in order, or NULL. */
GArray *v8_maglev_pieces(const struct v8_heap *heap, const struct v8_machine_code *code);
