/*
 * Stands in for the kernel where a walking program is compiled into the agent, which runs it on
 * threads that are asleep. agent/walk/outside.c has the functions, and fills the shared maps.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#ifdef __aarch64__
#define TARGET_AARCH64
#endif

#pragma GCC diagnostic ignored "-Wunknown-pragmas"

typedef __u64 unaligned_u64 __attribute__((aligned(1), may_alias));

long outside_read(void *out, __u32 size, __u64 address);
long outside_send(const void *part, __u64 size);
void *outside_find_block(const void *page);
void *outside_element(void **values, size_t count, size_t size, __u32 index);

/* A map is one variable for all programs, whose member `value` points to its elements. */
#define SEC(name) __attribute__((weak))
#define __uint(name, number) char(*name)[number]
#define __type(name, type) type *name
#define __noinline static __attribute__((unused))

/* code_pages is the only hash. */
#define bpf_map_lookup_elem(map, key)                                                              \
	(sizeof(*(map)->type) == BPF_MAP_TYPE_HASH                                                 \
		 ? outside_find_block(key)                                                         \
		 : outside_element((void **)&(map)->value, sizeof(*(map)->max_entries),            \
				   sizeof(*(map)->value), *(const __u32 *)(key)))

#define bpf_loop(count, step, context, flags)                                                      \
	({                                                                                         \
		__u32 steps_done = 0;                                                              \
		while (steps_done < (count) && !step(steps_done++, context))                       \
			continue;                                                                  \
		steps_done;                                                                        \
	})

#define bpf_probe_read_user(out, size, address) outside_read(out, size, (__u64)(address))
#define bpf_perf_event_output(context, map, flags, data, size) outside_send(data, size)
#define bpf_get_current_pid_tgid() 0
#define bpf_ringbuf_query(map, what) 1
#define bpf_ringbuf_output(map, data, size, flags) (void)(data)

/* A runtime's file defines OUTSIDE_NAME ahead of program.bpf.h. */
#define perfleet_walk OUTSIDE_NAME
