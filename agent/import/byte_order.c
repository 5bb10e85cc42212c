#include "agent/import/byte_order.h"

/*
 * A layout has one character per field: 2, 4 or 8 is an integer of that many bytes, a dot is a
 * byte that stays, and a star makes u64s of all the rest. Fields past the end are left out.
 */
static const char *const record_layouts[] = {
	[PERF_RECORD_MMAP] = "44888",
	[PERF_RECORD_LOST] = "88",
	[PERF_RECORD_COMM] = "44",
	[PERF_RECORD_EXIT] = "44448",
	[PERF_RECORD_THROTTLE] = "888",
	[PERF_RECORD_UNTHROTTLE] = "888",
	[PERF_RECORD_FORK] = "44448",
	[PERF_RECORD_READ] = "44*",
	[PERF_RECORD_MMAP2] = "44888448844",
	[PERF_RECORD_AUX] = "888",
	[PERF_RECORD_ITRACE_START] = "44",
	[PERF_RECORD_LOST_SAMPLES] = "8",
	[PERF_RECORD_SWITCH] = "",
	[PERF_RECORD_SWITCH_CPU_WIDE] = "44",
	[PERF_RECORD_NAMESPACES] = "44*",
	[PERF_RECORD_KSYMBOL] = "8422",
	[PERF_RECORD_BPF_EVENT] = "224",
	[PERF_RECORD_CGROUP] = "8",
	[PERF_RECORD_TEXT_POKE] = "822",
	[RECORD_AUX_OUTPUT_HW_ID] = "8",
	[RECORD_CALLCHAIN_DEFERRED] = "*",
	[RECORD_EVENT_TYPE] = "8",
	[RECORD_BUILD_ID] = "4",
	[RECORD_ID_INDEX] = "*",
	[RECORD_AUXTRACE_INFO] = "44*",
	[RECORD_AUXTRACE] = "........884444",
	[RECORD_AUXTRACE_ERROR] = "44444488",
	[RECORD_EVENT_UPDATE] = "88",
	[RECORD_TIME_CONV] = "88888",
	[RECORD_FEATURE] = "8",
	[RECORD_COMPRESSED2] = "8",
};

#define MMAP2_BUILD_ID_LAYOUT "44888........................44"

/* The bytes that are still to be swapped. */
struct swapper {
	uint8_t *at;
	size_t left;
};

static void swap_skip(struct swapper *swapper, uint64_t size)
{
	size = MIN(size, swapper->left);
	swapper->at += size;
	swapper->left -= size;
}

/* Returns the value, or 0 past the end. */
static uint64_t swap_integer(struct swapper *swapper, size_t size)
{
	uint64_t value = 0;
	if (size <= swapper->left) {
		for (size_t i = 0; i < size; i++)
			value = value << 8 | swapper->at[i];
		memcpy(swapper->at, &value, size);
	}
	swap_skip(swapper, size);
	return value;
}

static void swap_words(struct swapper *swapper, uint64_t count)
{
	for (uint64_t i = 0; i < count && swapper->left; i++)
		swap_integer(swapper, sizeof(uint64_t));
}

static void swap_layout(struct swapper *swapper, const char *layout)
{
	for (; *layout; layout++) {
		if (*layout == '*')
			swap_words(swapper, UINT64_MAX);
		else if (*layout == '.')
			swap_skip(swapper, 1);
		else
			swap_integer(swapper, *layout - '0');
	}
}

/*
 * A big-endian compiler fills a word of bit-fields from its top. widths ends with 0, and the
 * fields after it are one bit wide.
 */
static void swap_bit_fields(struct swapper *swapper, const uint8_t *widths)
{
	if (swapper->left < sizeof(uint64_t))
		return;
	uint8_t *at = swapper->at;
	uint64_t word = swap_integer(swapper, sizeof(uint64_t));
	uint64_t turned = 0;
	for (unsigned used = 0; used < 64;) {
		unsigned width = *widths ? *widths++ : 1;
		turned |= (word >> (64 - used - width) & ((1ULL << width) - 1)) << used;
		used += width;
	}
	store_u64(at, turned);
}

void byte_order_swap_attr(uint8_t *attr, size_t size)
{
	static const uint8_t flags_to_precise_ip[] = { 1, 1, 1, 1, 1, 1, 1, 1, 1,
						       1, 1, 1, 1, 1, 1, 2, 0 };
	struct swapper swapper = { attr, size };
	swap_layout(&swapper, "448888");
	swap_bit_fields(&swapper, flags_to_precise_ip);
	swap_layout(&swapper, "44888844842244*");
}

static void swap_attr_record(struct swapper *swapper)
{
	struct cursor fields = { .input = { swapper->at, swapper->left }, .swapped = true };
	cursor_u32(&fields);
	size_t size = cursor_u32(&fields);
	size = MIN(size ? size : PERF_ATTR_SIZE_VER0, swapper->left);
	byte_order_swap_attr(swapper->at, size);
	swap_skip(swapper, size);
	swap_layout(swapper, "*");
}

static unsigned count_bits(uint64_t bits)
{
	return __builtin_popcountll(bits);
}

static void swap_read_values(struct swapper *swapper, uint64_t format)
{
	uint64_t members = format & PERF_FORMAT_GROUP ? swap_integer(swapper, 8) : 1;
	swap_words(swapper, count_bits(format & (PERF_FORMAT_TOTAL_TIME_ENABLED |
						 PERF_FORMAT_TOTAL_TIME_RUNNING)));
	swap_words(swapper,
		   members * (1 + count_bits(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST))));
}

static void swap_raw(struct swapper *swapper, const struct event *event)
{
	uint64_t size = swap_integer(swapper, 4);
	struct swapper payload = { swapper->at, MIN(size, swapper->left) };
	if (g_strcmp0(event->name, OFFCPU_EVENT_NAME) == 0)
		swap_layout(&payload, "44*");
	swap_skip(swapper, size);
}

static void swap_branches(struct swapper *swapper, uint64_t branch_type)
{
	static const uint8_t entry_flags[] = { 1, 1, 1, 1, 16, 4, 2, 4, 3, 0 };
	uint64_t count = swap_integer(swapper, 8);
	swap_words(swapper, count_bits(branch_type & PERF_SAMPLE_BRANCH_HW_INDEX));
	for (uint64_t i = 0; i < count && swapper->left; i++) {
		swap_words(swapper, 2);
		swap_bit_fields(swapper, entry_flags);
	}
	if (branch_type & BRANCH_SAMPLE_COUNTERS)
		swap_words(swapper, count);
}

static void swap_registers(struct swapper *swapper, uint64_t mask)
{
	if (swap_integer(swapper, 8) != PERF_SAMPLE_REGS_ABI_NONE)
		swap_words(swapper, count_bits(mask));
}

static void swap_user_stack(struct swapper *swapper)
{
	uint64_t size = swap_integer(swapper, 8);
	swap_skip(swapper, size);
	swap_words(swapper, size ? 1 : 0);
}

static void swap_sample(struct swapper *swapper, const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	uint64_t type = attr->sample_type;
	swap_words(swapper, count_bits(type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP)));
	swap_layout(swapper, type & PERF_SAMPLE_TID ? "44" : "");
	swap_words(swapper, count_bits(type & (PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |
					       PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
	swap_layout(swapper, type & PERF_SAMPLE_CPU ? "44" : "");
	swap_words(swapper, count_bits(type & PERF_SAMPLE_PERIOD));
	if (type & PERF_SAMPLE_READ)
		swap_read_values(swapper, attr->read_format);
	if (type & PERF_SAMPLE_CALLCHAIN)
		swap_words(swapper, swap_integer(swapper, 8));
	if (type & PERF_SAMPLE_RAW)
		swap_raw(swapper, event);
	if (type & PERF_SAMPLE_BRANCH_STACK)
		swap_branches(swapper, attr->branch_sample_type);
	if (type & PERF_SAMPLE_REGS_USER)
		swap_registers(swapper, attr->sample_regs_user);
	if (type & PERF_SAMPLE_STACK_USER)
		swap_user_stack(swapper);
	/* The kernel declares the parts of WEIGHT_STRUCT and DATA_SRC so that each is one u64. */
	swap_words(swapper, type & PERF_SAMPLE_WEIGHT_TYPE ? 1 : 0);
	swap_words(swapper, count_bits(type & (PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION)));
	if (type & PERF_SAMPLE_REGS_INTR)
		swap_registers(swapper, attr->sample_regs_intr);
	swap_words(swapper, count_bits(type & (PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP |
					       PERF_SAMPLE_DATA_PAGE_SIZE |
					       PERF_SAMPLE_CODE_PAGE_SIZE | PERF_SAMPLE_AUX)));
}

/* Swaps the trailer, and takes it off the end of swapper. */
static void swap_trailer(struct swapper *swapper, const struct event *event)
{
	size_t size = record_trailer_size(event);
	if (size > swapper->left)
		return;
	swapper->left -= size;

	struct swapper trailer = { swapper->at + swapper->left, size };
	uint64_t type = event->attr.sample_type;
	swap_layout(&trailer, type & PERF_SAMPLE_TID ? "44" : "");
	swap_words(&trailer,
		   count_bits(type & (PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
	swap_layout(&trailer, type & PERF_SAMPLE_CPU ? "44*" : "*");
}

/* The layout depends on the event, whose id is among the first or last words: swap a copy. */
static struct error *find_event(const EventTable *events, const struct record *record,
				const struct event **event)
{
	size_t size = record->bytes.size;
	g_autofree uint8_t *copy = g_memdup2(record->bytes.data, size);
	struct swapper words = { copy, size };
	swap_skip(&words, RECORD_HEADER_SIZE);
	if (record->type != PERF_RECORD_SAMPLE)
		swap_skip(&words, size % sizeof(uint64_t));
	swap_layout(&words, "*");
	struct record swapped = { record->type, record->misc, { copy, size } };
	return record_event(events, &swapped, event);
}

void byte_order_swap_framing(uint8_t *record, size_t size)
{
	struct swapper swapper = { record, size };
	uint64_t type = swap_integer(&swapper, 4);
	swap_layout(&swapper, "22");
	if (type == RECORD_TRACING_DATA)
		swap_layout(&swapper, "4");
	else if (type == RECORD_AUXTRACE)
		swap_layout(&swapper, "8");
}

struct error *byte_order_swap_fields(const EventTable *events, uint8_t *bytes, size_t size)
{
	struct cursor header = cursor_over((struct span){ bytes, size });
	struct record record = { .type = cursor_u32(&header), .bytes = header.input };
	record.misc = cursor_u16(&header);
	struct swapper fields = { bytes, size };
	swap_skip(&fields, RECORD_HEADER_SIZE);

	const char *layout =
		record.type < G_N_ELEMENTS(record_layouts) ? record_layouts[record.type] : NULL;
	if (record.type == PERF_RECORD_MMAP2 && (record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID))
		layout = MMAP2_BUILD_ID_LAYOUT;

	const struct event *event = NULL;
	if (record.type == RECORD_ATTR) {
		swap_attr_record(&fields);
	} else if (record.type == PERF_RECORD_SAMPLE) {
		TRY(find_event(events, &record, &event));
		swap_sample(&fields, event);
	} else if (layout) {
		if (record.type < RECORD_FIRST_TOOL_TYPE) {
			TRY(find_event(events, &record, &event));
			swap_trailer(&fields, event);
		}
		swap_layout(&fields, layout);
	}
	return NULL;
}
