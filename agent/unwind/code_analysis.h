/*
 * Derives unwind rules from the instructions of code that has no CFI, such as musl, Chromium and
 * much assembly. It needs no symbols. It guesses the frame at the start of each piece of code,
 * follows the branches from there, and keeps a guess only if the code bears it out.
 */
#pragma once

#include "agent/unwind/code_file.h"
#include "agent/unwind/table_builder.h"

enum {
	/* What is analysed around a page, to see the whole of the functions at its edges. */
	ANALYSED_BEFORE = 12 << 10,
	ANALYSED_AFTER = 4 << 10,
};

struct analysed_code {
	struct code code;
	bool follows_function; /* it starts where a function with rules ends, or a segment starts */
	int64_t process_entry; /* by offset in the file */
};

/*
 * Code that stays in doubt gets no rule. Returns whether the code keeps frame pointers. Adds the
 * code's size to *cost, or more if it took many guesses.
 */
bool code_analysis_add_rows(const struct analysed_code *analysed, TableBuilder *builder,
			    size_t *cost);
