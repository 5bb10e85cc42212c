#include "shared/perf/sample.h"

enum {
	WORD = sizeof(uint64_t),
	USUAL_START_SIZE = 5 * WORD, /* NORMAL_SAMPLE_FIELDS */
};

#define WEIGHT_FIELDS (PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT)
#define DETAIL_FIELDS                                                                              \
	(WEIGHT_FIELDS | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_REGS_INTR |  \
	 PERF_SAMPLE_PHYS_ADDR)
#define USUAL_OPTIONAL_FIELDS                                                                      \
	(PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_CGROUP)
#define PAGE_SIZE_FIELDS (PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE)

static size_t words(uint64_t bits)
{
	return WORD * (size_t)__builtin_popcountll(bits);
}

static struct span since(const struct cursor *fields, size_t start)
{
	return (struct span){ fields->input.data + start, fields->offset - start };
}

static struct span take_read(struct cursor *fields, uint64_t format)
{
	size_t start = fields->offset;
	uint64_t count = format & PERF_FORMAT_GROUP ? cursor_u64(fields) : 1;

	cursor_span(fields, words(format & (PERF_FORMAT_TOTAL_TIME_ENABLED |
					    PERF_FORMAT_TOTAL_TIME_RUNNING)));
	cursor_array(fields, count, WORD + words(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST)));
	return since(fields, start);
}

static struct span take_branches(struct cursor *fields, uint64_t branch_type)
{
	size_t start = fields->offset;
	uint64_t count = cursor_u64(fields);

	cursor_span(fields, words(branch_type & PERF_SAMPLE_BRANCH_HW_INDEX));
	cursor_array(fields, count, BRANCH_ENTRY_SIZE);

	struct span branches = since(fields, start);
	if (branch_type & BRANCH_SAMPLE_COUNTERS)
		cursor_array(fields, count, WORD);
	return branches;
}

static struct span take_registers(struct cursor *fields, uint64_t mask)
{
	size_t start = fields->offset;

	if (cursor_u64(fields) != PERF_SAMPLE_REGS_ABI_NONE)
		cursor_span(fields, words(mask));
	return since(fields, start);
}

static struct span take_stack(struct cursor *fields)
{
	struct span stack = cursor_span(fields, cursor_u64(fields));

	if (stack.size) {
		uint64_t filled = cursor_u64(fields);
		stack.size = MIN(stack.size, filled);
	}
	return stack;
}

static struct span take_details(struct cursor *fields, const struct perf_event_attr *attr)
{
	size_t start = fields->offset;

	if (attr->sample_type & WEIGHT_FIELDS)
		cursor_u64(fields);
	cursor_span(fields,
		    words(attr->sample_type & (PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION)));
	if (attr->sample_type & PERF_SAMPLE_REGS_INTR)
		take_registers(fields, attr->sample_regs_intr);
	cursor_span(fields, words(attr->sample_type & PERF_SAMPLE_PHYS_ADDR));
	return since(fields, start);
}

static uint64_t take_word(struct cursor *fields, uint64_t present, uint64_t otherwise)
{
	return present ? cursor_u64(fields) : otherwise;
}

__attribute__((noinline)) static struct error *
parse_any(const EventTable *events, const struct record *record, struct sample *sample)
{
	static const struct span none;

	TRY(record_event(events, record, &sample->event));

	const struct perf_event_attr *attr = &sample->event->attr;
	uint64_t has = attr->sample_type;
	struct cursor fields = record_fields(record);

	sample->misc = record->misc;
	sample->id = take_word(&fields, has & PERF_SAMPLE_IDENTIFIER, 0);
	sample->ip = take_word(&fields, has & PERF_SAMPLE_IP, 0);
	uint64_t task = take_word(&fields, has & PERF_SAMPLE_TID, UINT64_MAX);
	sample->pid = (uint32_t)task;
	sample->tid = task >> 32;
	sample->time = take_word(&fields, has & PERF_SAMPLE_TIME, 0);
	sample->addr = take_word(&fields, has & PERF_SAMPLE_ADDR, 0);
	sample->id = take_word(&fields, has & PERF_SAMPLE_ID, sample->id);
	sample->stream_id = take_word(&fields, has & PERF_SAMPLE_STREAM_ID, 0);
	sample->cpu = (uint32_t)take_word(&fields, has & PERF_SAMPLE_CPU, PERF_NO_ID);
	sample->period = take_word(&fields, has & PERF_SAMPLE_PERIOD, attr->sample_period);
	sample->read = has & PERF_SAMPLE_READ ? take_read(&fields, attr->read_format) : none;
	sample->callchain = has & PERF_SAMPLE_CALLCHAIN
				    ? cursor_array(&fields, cursor_u64(&fields), WORD)
				    : none;
	sample->raw = has & PERF_SAMPLE_RAW ? cursor_span(&fields, cursor_u32(&fields)) : none;
	sample->branches = has & PERF_SAMPLE_BRANCH_STACK
				   ? take_branches(&fields, attr->branch_sample_type)
				   : none;
	sample->user_regs = has & PERF_SAMPLE_REGS_USER
				    ? take_registers(&fields, attr->sample_regs_user)
				    : none;
	sample->user_stack = has & PERF_SAMPLE_STACK_USER ? take_stack(&fields) : none;
	sample->details = has & DETAIL_FIELDS ? take_details(&fields, attr) : none;
	sample->cgroup = take_word(&fields, has & PERF_SAMPLE_CGROUP, 0);
	sample->page_sizes =
		has & PAGE_SIZE_FIELDS ? cursor_span(&fields, words(has & PAGE_SIZE_FIELDS)) : none;
	return cursor_check(&fields, "a sample");
}

/* Takes the layouts that nearly all live samples and chunks have. False for any other. */
static bool parse_usual(const EventTable *events, const struct record *record,
			struct sample *sample)
{
	static const struct span none;
	struct cursor fields = record_fields(record);
	const uint8_t *start = record->bytes.data;

	if (!cursor_span(&fields, USUAL_START_SIZE).data)
		return false;

	const struct event *event = event_table_find(events, load_u64(start + NORMAL_SAMPLE_ID));
	uint64_t has = event ? event->attr.sample_type : 0;
	if ((has & ~(uint64_t)USUAL_OPTIONAL_FIELDS) != NORMAL_SAMPLE_FIELDS)
		return false;

	sample->event = event;
	sample->misc = record->misc;
	sample->id = load_u64(start + NORMAL_SAMPLE_ID);
	sample->ip = load_u64(start + NORMAL_SAMPLE_IP);
	sample->pid = load_u32(start + NORMAL_SAMPLE_PID);
	sample->tid = load_u32(start + NORMAL_SAMPLE_TID);
	sample->time = load_u64(start + NORMAL_SAMPLE_TIME);
	sample->cpu = load_u32(start + NORMAL_SAMPLE_TIME + WORD);
	sample->addr = sample->stream_id = 0;
	sample->period = has & PERF_SAMPLE_PERIOD ? cursor_u64(&fields) : event->attr.sample_period;
	sample->callchain = has & PERF_SAMPLE_CALLCHAIN
				    ? cursor_array(&fields, cursor_u64(&fields), WORD)
				    : none;
	sample->user_regs = has & PERF_SAMPLE_REGS_USER
				    ? take_registers(&fields, event->attr.sample_regs_user)
				    : none;
	sample->cgroup = has & PERF_SAMPLE_CGROUP ? cursor_u64(&fields) : 0;
	sample->read = sample->raw = sample->branches = none;
	sample->user_stack = sample->details = sample->page_sizes = none;
	return !fields.overrun;
}

/* Flattened, so that the cursor of the usual case stays in registers. */
__attribute__((flatten)) struct error *
sample_parse(const EventTable *events, const struct record *record, struct sample *sample)
{
	return G_LIKELY(parse_usual(events, record, sample)) ? NULL
							     : parse_any(events, record, sample);
}

/* The sizes of the fields that vary. */
struct sample_layout {
	size_t callchain, raw, branches, details, page_sizes;
};

static struct sample_layout layout_of(const struct sample *sample)
{
	const struct perf_event_attr *attr = &sample->event->attr;
	uint64_t has = attr->sample_type;
	struct sample_layout layout = { 0 };

	if (has & PERF_SAMPLE_CALLCHAIN)
		layout.callchain = sample->callchain.size;
	if (has & PERF_SAMPLE_RAW)
		layout.raw = (sizeof(uint32_t) + sample->raw.size + WORD - 1) / WORD * WORD;
	if (has & PERF_SAMPLE_BRANCH_STACK)
		layout.branches = sample->branches.size
					  ?: WORD + words(attr->branch_sample_type &
							  PERF_SAMPLE_BRANCH_HW_INDEX);
	if (has & DETAIL_FIELDS)
		layout.details = sample->details.size
					 ?: (has & WEIGHT_FIELDS ? WORD : 0) +
						    words(has & DETAIL_FIELDS & ~WEIGHT_FIELDS);
	if (has & PAGE_SIZE_FIELDS)
		layout.page_sizes = words(has & PAGE_SIZE_FIELDS);
	return layout;
}

static uint8_t *write_word(uint8_t *at, uint64_t value)
{
	store_u64(at, value);
	return at + WORD;
}

/* Fills size bytes with as much of content as fits, and zeros. */
static uint8_t *write_field(uint8_t *at, struct span content, size_t size)
{
	size_t used = MIN(content.size, size);

	if (used)
		memcpy(at, content.data, used);
	if (size > used)
		memset(at + used, 0, size - used);
	return at + size;
}

struct error *sample_write(GByteArray *out, const struct sample *sample)
{
	uint64_t has = sample->event->attr.sample_type;
	struct sample_layout layout = layout_of(sample);
	uint16_t misc = sample->misc;
	size_t size = RECORD_HEADER_SIZE +
		      words(has & (NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD |
				   PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP)) +
		      layout.raw + layout.branches + layout.details + layout.page_sizes;

	if (G_UNLIKELY(size > RECORD_MAX_SIZE))
		return error_new(ERROR_LIMIT, "a sample of %zu bytes does not fit a record", size);

	size_t capacity = MIN(RECORD_MAX_SIZE - size, (size_t)STACK_DEPTH_MAX * WORD);
	if (G_UNLIKELY(layout.callchain > capacity)) {
		layout.callchain = capacity;
		misc |= MISC_STACK_CUT;
	}
	size += layout.callchain;

	uint8_t *at = put_space(out, size);
	at = write_word(at, PERF_RECORD_SAMPLE | (uint64_t)misc << 32 | (uint64_t)size << 48);
	at = write_word(at, sample->id);
	at = write_word(at, sample->ip);
	at = write_word(at, sample->pid | (uint64_t)sample->tid << 32);
	at = write_word(at, sample->time);
	if (has & PERF_SAMPLE_ADDR)
		at = write_word(at, sample->addr);
	at = write_word(at, sample->cpu);
	if (has & PERF_SAMPLE_PERIOD)
		at = write_word(at, sample->period);
	if (has & PERF_SAMPLE_CALLCHAIN)
		at = write_field(write_word(at, layout.callchain / WORD), sample->callchain,
				 layout.callchain);
	if (has & PERF_SAMPLE_RAW) {
		store_u32(at, layout.raw - sizeof(uint32_t));
		at = write_field(at + sizeof(uint32_t), sample->raw, layout.raw - sizeof(uint32_t));
	}
	at = write_field(at, sample->branches, layout.branches);
	at = write_field(at, sample->details, layout.details);
	if (has & PERF_SAMPLE_CGROUP)
		at = write_word(at, sample->cgroup);
	write_field(at, sample->page_sizes, layout.page_sizes);
	return NULL;
}
