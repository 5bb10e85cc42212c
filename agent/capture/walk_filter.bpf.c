/* Runs at each hit of a tracepoint, and hands over to the walk if the hit passes the filter. */
#include "agent/bpf/filter.bpf.h"

const volatile struct compiled_filter filter SEC(".rodata.filter");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} walker SEC(".maps");

/* A 0 would hide the hit from other recorders. */
SEC("tracepoint")
int perfleet_filter(void *context)
{
	if (passes_filter(&filter, (void *)address_of(context), true))
		bpf_tail_call(context, &walker, 0);
	return 1;
}
