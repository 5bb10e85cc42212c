/* Sends a wait's record with a stack, which whoever has walked that stack does last. */
#pragma once

#include "agent/bpf/base.bpf.h"
#include "agent/bpf/wait_abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} wait_stacks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct wait_record);
} next_wait SEC(".maps");

static __always_inline long send_next_wait(void *context)
{
	__u32 first = 0;
	struct wait_record *record = bpf_map_lookup_elem(&next_wait, &first);
	return record ? bpf_perf_event_output(context, &wait_stacks, BPF_F_CURRENT_CPU, record,
					      sizeof(*record))
		      : 0;
}
