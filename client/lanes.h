/* Draws the threads of an answer of GET threads as lines of letters, with a legend. */
#pragma once

#include "client/text_lines.h"

void lanes_draw(struct output *out, json_t *answer, uint64_t length_ns);

/* The state with the most time in a span, and that time. Idle shares come last, as for its stack.
 */
const char *span_main_state(json_t *span, uint64_t *time_ns);
