#include "collector/export/perf_data/widen.h"

#include "shared/perf/stack_cut.h"

#define WEIGHT_FIELDS (PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT)

void attr_widen(struct perf_event_attr *attr, const struct perf_event_attr *other)
{
	attr->sample_type |= other->sample_type;
	if (attr->freq != other->freq || attr->sample_period != other->sample_period)
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	/* These share one word, and exclude each other. */
	if (attr->sample_type & PERF_SAMPLE_WEIGHT_STRUCT)
		attr->sample_type &= ~(uint64_t)PERF_SAMPLE_WEIGHT;
	attr->branch_sample_type |= other->branch_sample_type;
	attr->sample_regs_intr |= other->sample_regs_intr;
	attr->exclude_kernel &= other->exclude_kernel;
	attr->exclude_user &= other->exclude_user;
	attr->precise_ip = MIN((unsigned)attr->precise_ip, (unsigned)other->precise_ip);
}

static bool has_hardware_index(const struct perf_event_attr *attr)
{
	return attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX;
}

bool attr_same_layout(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
	uint64_t spare = ~b->sample_type & PERF_SAMPLE_CGROUP;

	return (a->sample_type & ~spare) == b->sample_type &&
	       a->sample_regs_intr == b->sample_regs_intr &&
	       has_hardware_index(a) == has_hardware_index(b);
}

/* One field of a sample on its way from a narrow layout to a wide one. */
struct widening {
	const struct perf_event_attr *narrow, *wide;
	struct cursor in;
	GByteArray *out;
};

static uint64_t widen_word(struct widening *field, uint64_t bits)
{
	uint64_t value = field->narrow->sample_type & bits ? cursor_u64(&field->in) : 0;

	if (field->wide->sample_type & bits)
		put_u64(field->out, value);
	return value;
}

static void widen_branches(struct widening *field)
{
	widen_word(field, PERF_SAMPLE_BRANCH_STACK);
	if (has_hardware_index(field->wide))
		put_u64(field->out,
			has_hardware_index(field->narrow) ? cursor_u64(&field->in) : UINT64_MAX);
	put_span(field->out, cursor_rest(&field->in));
}

static void widen_registers(struct widening *field)
{
	if (widen_word(field, PERF_SAMPLE_REGS_INTR) == PERF_SAMPLE_REGS_ABI_NONE)
		return;
	for (uint64_t bit = 1; bit; bit <<= 1) {
		if (field->wide->sample_regs_intr & bit)
			put_u64(field->out,
				field->narrow->sample_regs_intr & bit ? cursor_u64(&field->in) : 0);
	}
}

static void widen_details(struct widening *field)
{
	widen_word(field, WEIGHT_FIELDS);
	widen_word(field, PERF_SAMPLE_DATA_SRC);
	widen_word(field, PERF_SAMPLE_TRANSACTION);
	widen_registers(field);
	widen_word(field, PERF_SAMPLE_PHYS_ADDR);
}

static void widen_page_sizes(struct widening *field)
{
	widen_word(field, PERF_SAMPLE_DATA_PAGE_SIZE);
	widen_word(field, PERF_SAMPLE_CODE_PAGE_SIZE);
}

/* Points *span at its widened copy, which the caller frees. */
static GByteArray *widen_field(struct widening field, struct span *span,
			       void (*widen)(struct widening *))
{
	if (span->size == 0)
		return NULL;
	field.in = cursor_over(*span);
	field.out = g_byte_array_new();
	widen(&field);
	*span = span_of_array(field.out);
	return field.out;
}

static uint64_t context_of(uint16_t misc)
{
	switch (misc & PERF_RECORD_MISC_CPUMODE_MASK) {
	case PERF_RECORD_MISC_KERNEL:
		return PERF_CONTEXT_KERNEL;
	case PERF_RECORD_MISC_USER:
		return PERF_CONTEXT_USER;
	default:
		return PERF_CONTEXT_HV;
	}
}

struct error *sample_write_wide(GByteArray *out, const struct sample *sample,
				const struct event *wide)
{
	const struct widening field = { .narrow = &sample->event->attr, .wide = &wide->attr };
	const uint64_t own_frame[] = { context_of(sample->misc), sample->ip };
	struct sample widened = *sample;
	GByteArray *copies[] = {
		widen_field(field, &widened.branches, widen_branches),
		widen_field(field, &widened.details, widen_details),
		widen_field(field, &widened.page_sizes, widen_page_sizes),
	};

	widened.event = wide;
	if (!(wide->attr.sample_type & PERF_SAMPLE_CALLCHAIN))
		widened.misc = misc_without_cut(widened.misc);
	if (!(field.narrow->sample_type & PERF_SAMPLE_CALLCHAIN))
		widened.callchain = (struct span){ (const uint8_t *)own_frame, sizeof(own_frame) };

	struct error *err = sample_write(out, &widened);
	for (size_t i = 0; i < G_N_ELEMENTS(copies); i++)
		g_clear_pointer(&copies[i], g_byte_array_unref);
	return err;
}
