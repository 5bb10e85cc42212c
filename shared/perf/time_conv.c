#include "shared/perf/time_conv.h"

enum {
	EXTENDED_SIZE = 56
};

struct error *time_conv_parse(const struct record *record, bool swapped, struct time_conv *conv)
{
	struct cursor fields = record_fields(record);

	fields.swapped = swapped;
	*conv = (struct time_conv){ .short_form = record->bytes.size < EXTENDED_SIZE };
	conv->time_shift = cursor_u64(&fields);
	conv->time_mult = cursor_u64(&fields);
	conv->time_zero = cursor_u64(&fields);
	if (conv->short_form) {
		conv->cap_user_time_zero = true;
	} else {
		conv->time_cycles = cursor_u64(&fields);
		conv->time_mask = cursor_u64(&fields);
		conv->cap_user_time_zero = cursor_u8(&fields);
		conv->cap_user_time_short = cursor_u8(&fields);
	}
	return cursor_check(&fields, "a TIME_CONV record");
}

void time_conv_write(GByteArray *out, const struct time_conv *conv)
{
	size_t start = record_begin(out, RECORD_TIME_CONV, 0);

	put_u64(out, conv->time_shift);
	put_u64(out, conv->time_mult);
	put_u64(out, conv->time_zero);
	if (!conv->short_form) {
		put_u64(out, conv->time_cycles);
		put_u64(out, conv->time_mask);
		put_u8(out, conv->cap_user_time_zero);
		put_u8(out, conv->cap_user_time_short);
	}
	record_end(out, start, NULL);
}

bool time_conv_to_ns(const struct time_conv *conv, uint64_t counter, uint64_t *ns)
{
	if (!conv->cap_user_time_zero || conv->time_shift >= 128)
		return false;
	if (conv->cap_user_time_short)
		counter = conv->time_cycles + ((counter - conv->time_cycles) & conv->time_mask);
	*ns = conv->time_zero +
	      (uint64_t)((unsigned __int128)counter * conv->time_mult >> conv->time_shift);
	return true;
}
