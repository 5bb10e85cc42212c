/* Tests the fields of a hit against a compiled --filter. */
#pragma once

#include "agent/bpf/filter_abi.h"
#include "agent/bpf/kernel.bpf.h"

static __always_inline __u64 extend(__u64 value, __u8 size, bool is_signed)
{
	unsigned unused = 64 - 8 * size;
	return is_signed ? (__u64)((__s64)(value << unused) >> unused) : value << unused >> unused;
}

/* The verifier passes no context to a function that is not static, but lets its address be a
 * number. */
static __always_inline __u64 address_of(void *context)
{
	__u64 address;
	bpf_probe_read_kernel(&address, sizeof(address), &context);
	return address;
}

__noinline __u64 compare(__u64 value, __u64 operand, __u32 operation, __u32 is_signed)
{
	__u64 bias = is_signed ? 1ULL << 63 : 0;
	if (operation == FILTER_SHARES_BITS)
		return (value & operand) != 0;
	if (operation == FILTER_EQUAL)
		return value == operand;
	return operation == FILTER_LESS ? value + bias < operand + bias
					: value + bias > operand + bias;
}

__noinline __u64 read_hit(__u64 record, __u32 source, __u32 offset, __u32 piece_offset)
{
	if (source == FILTER_THREAD_ID)
		return bpf_get_current_pid_tgid();
	__u64 address = record + offset, value = 0;
	if (source == FILTER_THREAD_NAME) {
		address = bpf_get_current_task() + bpf_core_field_offset(struct task_struct, comm);
	} else if (source == FILTER_DATA_LOC) {
		__u16 start = 0;
		bpf_probe_read_kernel(&start, sizeof(start), (void *)address);
		address = record + start;
	}
	bpf_probe_read_kernel(&value, sizeof(value), (void *)(address + piece_offset));
	return value;
}

/* A program may read a tracepoint's record only at offsets that it was compiled with. */
static __always_inline __u64 read_operand(const void *fields, bool is_context,
					  const volatile struct filter_step *step)
{
	if (!is_context)
		return *(const __u64 *)((const char *)fields + step->offset);
	__u64 value = read_hit((__u64)fields, step->source, step->offset, step->piece_offset);
	return extend(value, step->size, step->is_signed);
}

/* filter is constant once the program is loaded. */
static __always_inline bool passes_filter(const volatile struct compiled_filter *filter,
					  const void *fields, bool is_context)
{
	__u64 results = 1; /* a stack of bits */
#pragma nounroll
	for (unsigned i = 0; i < FILTER_STEPS_MAX && i < filter->length; i++) {
		const volatile struct filter_step *step = &filter->steps[i];
		if (step->operation == FILTER_NOT)
			results ^= 1;
		else if (step->operation == FILTER_AND)
			results = results >> 1 & (results | ~1ULL);
		else if (step->operation == FILTER_OR)
			results = results >> 1 | (results & 1);
		else
			results = results << 1 | compare(read_operand(fields, is_context, step),
							 step->operand, step->operation,
							 step->is_signed);
	}
	return results & 1;
}
