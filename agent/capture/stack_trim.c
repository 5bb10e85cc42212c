#include "agent/capture/stack_trim.h"

#include "agent/capture/live_record.h"
#include "shared/perf/sample.h"
#include "shared/prefetch.h"

enum {
	WORD = sizeof(uint64_t),
	WRITE_AHEAD = 4096,
};

struct error *stack_trim_events(const EventTable *events, EventTable **copying)
{
	g_autoptr(EventTable) table = event_table_new();
	for (unsigned i = 0; i < event_table_count(events); i++) {
		const struct event *event = event_table_at(events, i);
		struct event *copy;
		if (event->attr.sample_type & PERF_SAMPLE_STACK_USER)
			TRY(event_table_add_copy(table, event, &event->attr, &copy));
	}
	*copying = event_table_count(table) ? g_steal_pointer(&table) : NULL;
	return NULL;
}

/* The filled part of its stack, or nothing. */
static struct span find_stack(const EventTable *copying, const struct record *record)
{
	if (record->type != PERF_RECORD_SAMPLE || !copying ||
	    !event_table_find(copying, live_record_sample_id(record).id))
		return (struct span){ 0 };
	struct sample sample;
	g_autoptr(Error) err = sample_parse(copying, record, &sample);
	return err ? (struct span){ 0 } : sample.user_stack;
}

/*
 * Neither source nor destination is in the cache, and the CPU cannot predict the jump to the next
 * record. That is most likely a sample like this one, stride bytes on.
 */
static void copy_reading_ahead(uint8_t *out, struct span in, size_t stride)
{
	size_t at = 0;
	for (; at + CACHE_LINE <= in.size; at += CACHE_LINE) {
		prefetch(in.data, at + stride);
		prefetch(out, at + WRITE_AHEAD);
		memcpy(out + at, in.data + at, CACHE_LINE);
	}
	memcpy(out + at, in.data + at, in.size - at);
	prefetch(in.data, 2 * stride);
	prefetch(in.data, 3 * stride - 2 * (size_t)WORD);
}

size_t stack_trim_copy(const EventTable *copying, const struct record *record, uint8_t *out)
{
	struct span whole = record->bytes, stack = find_stack(copying, record);
	if (stack.size == 0) {
		memcpy(out, whole.data, whole.size);
		return whole.size;
	}
	/* The word before the stack is its reserved size, and the word after it the used size. */
	size_t start = stack.data - whole.data, reserved = load_u64(stack.data - WORD);
	size_t kept = MIN((stack.size + WORD - 1) / WORD * WORD, reserved);
	uint16_t size = whole.size - (reserved - kept);
	copy_reading_ahead(out, (struct span){ whole.data, start + kept }, whole.size);
	memcpy(out + start + kept, stack.data + reserved, whole.size - start - reserved);
	memcpy(out + offsetof(struct perf_event_header, size), &size, sizeof(size));
	store_u64(out + start - WORD, kept);
	return size;
}
