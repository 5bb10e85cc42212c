/*
 * Parses and writes TIME_CONV records, and converts the hardware counter to the perf clock with
 * them.
 */
#pragma once

#include "shared/perf/record.h"

/* All zero where no conversion exists. */
struct time_conv {
	uint64_t time_shift, time_mult, time_zero;
	uint64_t time_cycles, time_mask;
	bool cap_user_time_zero; /* true for the short form, which is valid as it is */
	bool cap_user_time_short;
	bool short_form;
};

/* Tells the forms apart by size. With swapped, the fields after the header are big-endian. */
struct error *time_conv_parse(const struct record *record, bool swapped, struct time_conv *conv);

/* In the form that it was read in. */
void time_conv_write(GByteArray *out, const struct time_conv *conv);

/* False where no conversion exists. */
bool time_conv_to_ns(const struct time_conv *conv, uint64_t counter, uint64_t *ns);
