#include "collector/segment/extras.h"

enum {
	TRAILER_TIME_FROM_END = 24,
	TASK_TIME_OFFSET = 24
};

void extras_put(GByteArray *out, const struct sample *sample)
{
	const struct span spans[] = { sample->raw, sample->branches, sample->details,
				      sample->page_sizes };

	if (sample->event->attr.sample_type & PERF_SAMPLE_ADDR)
		put_u64(out, sample->addr);
	for (size_t i = 0; i < G_N_ELEMENTS(spans); i++) {
		put_varint(out, spans[i].size);
		put_span(out, spans[i]);
	}
}

void extras_take(struct cursor *input, struct sample *sample)
{
	struct span *spans[] = { &sample->raw, &sample->branches, &sample->details,
				 &sample->page_sizes };

	if (sample->event->attr.sample_type & PERF_SAMPLE_ADDR)
		sample->addr = cursor_u64(input);
	for (size_t i = 0; i < G_N_ELEMENTS(spans); i++)
		*spans[i] = cursor_span(input, cursor_varint(input));
}

static void toggle(uint8_t *at, uint64_t time)
{
	store_u64(at, load_u64(at) ^ time);
}

void record_toggle_time(uint8_t *record, size_t size, uint64_t time)
{
	uint32_t type = load_u32(record);

	if (size < RECORD_HEADER_SIZE + NORMAL_TRAILER_SIZE)
		return;
	toggle(record + size - TRAILER_TIME_FROM_END, time);
	if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT)
		toggle(record + TASK_TIME_OFFSET, time);
}
