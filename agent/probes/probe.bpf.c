/*
 * The programs of one probe, which run at all of its sites. They filter and sample the hits, and
 * write each sample to the probe's own event.
 */
#include "agent/bpf/filter.bpf.h"
#include "agent/bpf/marks.bpf.h"
#include "agent/bpf/pids.bpf.h"
#include "agent/bpf/probe_abi.h"
#include "agent/bpf/uprobe_task.bpf.h"
#include "agent/bpf/walk_abi.h"

/* Words of struct pt_regs. */
enum {
#ifdef TARGET_AARCH64
	SAVED_FP = 29,
	SAVED_LINK = 30,
	SAVED_SP = 31,
	SAVED_PC = 32,
#else
	SAVED_FP = 4,
	SAVED_PC = 16,
	SAVED_SP = 19,
#endif
};

enum {
	WORD = sizeof(__u64),
	WALK_ATTEMPTS = 3,
	BLOCK_MAX = 1 << 30,
};

const volatile struct probe_settings probe SEC(".rodata.probe");

/* A function that calls itself as its last act does so at the same sp. */
struct call_key {
	__u64 thread, sp, tail_calls;
};

/* A hit on its way out, or a call that has not returned yet. */
struct call {
	struct probe_call head;
	__u64 words[PROBE_PAYLOAD_MAX / WORD + PROBE_CALLERS_MAX];
};

/* Kept with the thread, since another can preempt a uprobe's program. */
struct scratch {
	struct call call;
	struct hooked_returns hooked;
};

/* Of each block of hits one is sampled, at a random place, so that no rhythm can bias the sum. */
struct block {
	__u64 size, seen, chosen, start;
};

#define MAP(name, map_type, key_type, value_type)                                                  \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__uint(max_entries, 1);                                                            \
		__uint(key_size, sizeof(key_type));                                                \
		__uint(value_size, sizeof(value_type));                                            \
	} name SEC(".maps")

/* The agent sizes these, and cuts a call down to the probe's payload. */
MAP(outputs, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32, __u32);
MAP(return_notes, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32, __u32);
MAP(calls, BPF_MAP_TYPE_LRU_HASH, struct call_key, struct probe_call);
MAP(missed, BPF_MAP_TYPE_ARRAY, __u32, __u64);
MAP(blocks, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct block);
MAP(hit_count, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, __u64);
MAP(walker, BPF_MAP_TYPE_PROG_ARRAY, __u32, __u32);
MAP(target_cgroup, BPF_MAP_TYPE_CGROUP_ARRAY, __u32, __u32);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct probe_locations);
} sites SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct scratch);
} scratches SEC(".maps");

/* The first threads of the processes that PROBE_OTHER_PROCESSES leaves out. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, int);
} singles SEC(".maps");

static __always_inline void *only_entry(void *map)
{
	__u32 first = 0;
	return bpf_map_lookup_elem(map, &first);
}

static __always_inline int count_missed(void)
{
	__u64 *count = only_entry(&missed);
	if (count)
		__sync_fetch_and_add(count, 1);
	return 0;
}

static __always_inline bool is_agent(void)
{
	struct bpf_pidns_info own;
	return !bpf_get_ns_current_pid_tgid(probe.namespace_device, probe.namespace_inode, &own,
					    sizeof(own)) &&
	       own.tgid == probe.agent_pid;
}

/* At a return, the kernel runs the attachments of all processes. */
static __always_inline bool is_attachment_of(void *context, struct task_struct *task)
{
	int pid = bpf_get_attach_cookie(context);
	if (pid == PROBE_OTHER_PROCESSES)
		return !bpf_task_storage_get(&singles, task->group_leader, 0, 0);
	return pid == PROBE_EVERY_PROCESS ||
	       pid == (int)pid_in_namespace(task, probe.namespace_inode);
}

static __always_inline bool is_wanted(void *context, struct task_struct *task)
{
	if (probe.hit_filter == HITS_OF_MARKED)
		return is_in_target(task) && is_attachment_of(context, task);
	return (probe.hit_filter == HITS_OF_ALL ||
		bpf_current_task_under_cgroup(&target_cgroup, 0) == 1) &&
	       !is_agent();
}

static __always_inline __u64 user_word(__u64 address)
{
	__u64 word;
	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline __u64 saved_register(__u64 registers, __s16 offset)
{
	__u64 value = 0;
	if (offset != PROBE_NO_REGISTER)
		bpf_probe_read_kernel(&value, sizeof(value), (void *)(registers + offset));
	return value;
}

/* Functions that are not static are verified once, and not for each way that leads to them. */
__noinline __u64 read_location(__u64 registers, const struct probe_location *at)
{
	if (!at)
		return 0;
	__u64 base = saved_register(registers, at->base), value = 0;
	if (!at->in_memory)
		return extend((base >> at->shift) + at->offset, at->size, at->is_signed);
	__u64 address = base + (saved_register(registers, at->index) << at->shift) + at->offset;
	__u32 size = at->size;
	if (size <= sizeof(value))
		bpf_probe_read_user(&value, size, (void *)address);
	return extend(value, at->size, at->is_signed);
}

/* False if the site is being dropped. */
static __always_inline bool read_fields(void *context, struct call *call, bool at_return)
{
	if (!probe.field_count)
		return true;
	__u32 site = bpf_get_attach_cookie(context) >> 32;
	const struct probe_locations *locations = bpf_map_lookup_elem(&sites, &site);
	__u64 registers = address_of(context);
#pragma nounroll
	for (unsigned i = 0; locations && i < PROBE_FIELDS_MAX && i < probe.field_count; i++) {
		const volatile struct probe_field *field = &probe.fields[i];
		if (field->at_return != at_return)
			continue;
		__u64 value = read_location(registers, &locations->of[i]);
		__u64 *to = (__u64 *)((char *)call->words + field->offset);
		if (!field->is_string) {
			*to = extend(value, field->size, field->is_signed);
			continue;
		}
		__builtin_memset(to, 0, PROBE_STRING_SIZE);
		bpf_probe_read_user_str(to, PROBE_STRING_SIZE, (void *)value);
	}
	return locations;
}

static __always_inline bool call_passes_filter(const struct call *call)
{
	return passes_filter(&probe.filter, call->words, false);
}

static __always_inline __u64 random_below(__u64 limit)
{
	return ((__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32()) % limit;
}

/* As many hits as would fill the interval at the last block's rate, and at most twice as many. */
static __always_inline __u64 next_block_size(const struct block *block, __u64 now)
{
	if (probe.speed == PROBE_EVERY_NTH)
		return probe.interval;
	__u64 fitting = block->seen * probe.interval / (now - block->start + 1);
	__u64 size = fitting < 2 * block->seen ? fitting : 2 * block->seen;
	return size < 1 ? 1 : size < BLOCK_MAX ? size : BLOCK_MAX;
}

/* The period of the hit's sample, or 0 for none. A block's size is set before its first hit. */
__noinline __u64 sample_hit(void)
{
	if (probe.speed == PROBE_EVERY_NTH && probe.interval == 1)
		return 1;
	struct block *block = only_entry(&blocks);
	if (!block)
		return 0;
	__u64 now = probe.speed == PROBE_EVERY_NS ? bpf_ktime_get_ns() : 0;
	if (block->seen >= block->size || now - block->start > 2 * probe.interval) {
		block->size = next_block_size(block, now);
		block->chosen = random_below(block->size);
		block->seen = 0;
		block->start = now;
	}
	return block->seen++ == block->chosen ? block->size : 0;
}

/* A call that is shorter than the interval stands for all of it, as often as is its share. */
static __always_inline __u64 sample_length(__u64 ns)
{
	if (ns >= probe.interval)
		return ns;
	return random_below(probe.interval) < ns ? probe.interval : 0;
}

/* A tail call from a function of its own returns to that function's caller. */
static __noinline int call_walker(void *context)
{
	bpf_tail_call(context, &walker, 0);
	return *(volatile __u8 *)&probe.walks_stacks;
}

static __always_inline void send(void *context, struct call *call, __u64 period, __u64 callers)
{
	struct task_struct *task = bpf_get_current_task_btf();
	/* Another thread's walk must not come between this one and its sample. */
	for (int i = 0; probe.walks_stacks && i < WALK_ATTEMPTS; i++) {
		unsigned long switches = task->nivcsw;
		if (!call_walker(context) || *(volatile unsigned long *)&task->nivcsw == switches)
			break;
	}
	call->head.hit.period = period;
	call->head.hit.payload_size = probe.payload_size;
	call->head.hit.callers = callers;
	call->head.hit.lists_callers = probe.lists_callers;
	call->words[0] = probe.format_id | bpf_get_current_pid_tgid() << 32;
	bpf_perf_event_output(context, &outputs, BPF_F_CURRENT_CPU, &call->head.hit,
			      sizeof(call->head.hit) + probe.payload_size + callers * WORD);
}

static __always_inline __u64 return_address(const __u64 *context)
{
#ifdef TARGET_AARCH64
	return context[SAVED_LINK];
#else
	return user_word(context[SAVED_SP]);
#endif
}

/* At its entry a function has no frame yet, so the kernel's own chain may lack its caller. */
__noinline __u64 list_callers(struct scratch *scratch, __u64 address, __u64 sp, __u64 fp)
{
	if (!scratch)
		return 0;
	list_hooked_returns(bpf_get_current_task_btf(), &scratch->hooked);
	__u64 *callers = &scratch->call.words[probe.payload_size / WORD], count = 0;
#pragma nounroll
	while (count < PROBE_CALLERS_MAX && address) {
		callers[count++] = unhook_return(&scratch->hooked, address, sp);
		sp = fp + WORD;
		address = user_word(sp);
		fp = user_word(fp);
	}
	return count;
}

static __always_inline int take_hit(__u64 *context, struct scratch *scratch)
{
	struct call *call = &scratch->call;
	if (probe.filter.length && !(read_fields(context, call, false) && call_passes_filter(call)))
		return 0;
	__u64 period = sample_hit(), callers = 0;
	if (!period || !(probe.filter.length || read_fields(context, call, false)))
		return 0;
	if (probe.lists_callers)
		callers = list_callers(scratch, return_address(context), context[SAVED_SP],
				       context[SAVED_FP]);
	if (callers <= PROBE_CALLERS_MAX)
		send(context, call, period, callers);
	return 0;
}

static __always_inline void note_return(void *context, __u64 sp, __u64 address)
{
	struct probe_return_note note = { sp, address };
	bpf_perf_event_output(context, &return_notes, BPF_F_CURRENT_CPU, &note, sizeof(note));
}

/* A call that never returns is overwritten by the next at its place, or is evicted. */
static __always_inline int enter_call(__u64 *context, struct task_struct *task, struct call *call)
{
	if (BPF_CORE_READ(task, utask, depth) >= HOOKED_RETURNS_MAX)
		return count_missed();
	struct call_key key = { bpf_get_current_pid_tgid(), context[SAVED_SP] };
	__u64 address = return_address(context);
	if (address == trampoline_of(task)) {
		struct call *first = bpf_map_lookup_elem(&calls, &key);
		if (first)
			key.tail_calls = ++first->head.tail_calls;
	} else {
		note_return(context, key.sp, address);
	}
	if (!read_fields(context, call, false))
		return 0;
	call->head.hit.function = context[SAVED_PC];
	call->head.start = bpf_ktime_get_ns();
	bpf_map_update_elem(&calls, &key, call, BPF_ANY);
	return 0;
}

/* Both give 0, since the attachment's own event is to write nothing. */
SEC("kprobe")
int perfleet_enter(__u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 *hits = only_entry(&hit_count);
	if (hits)
		++*hits;
	if (!is_wanted(context, task))
		return 0;
	struct scratch *scratch =
		bpf_task_storage_get(&scratches, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!scratch)
		return probe.hooks_return ? 0 : count_missed();
	return probe.hooks_return ? enter_call(context, task, &scratch->call)
				  : take_hit(context, scratch);
}

SEC("kprobe")
int perfleet_return(__u64 *context)
{
	__u64 now = bpf_ktime_get_ns();
	if (!is_wanted(context, bpf_get_current_task_btf()))
		return 0;
	struct call_key key = { bpf_get_current_pid_tgid(), context[SAVED_SP] - PUSHED_BY_CALL };
	note_return(context, key.sp, 0);
	struct call *call = bpf_map_lookup_elem(&calls, &key);
	if (call && call->head.tail_calls) {
		key.tail_calls = call->head.tail_calls--;
		call = bpf_map_lookup_elem(&calls, &key);
	}
	if (!call)
		return count_missed();
	if (read_fields(context, call, true) && call_passes_filter(call)) {
		__u64 period = probe.speed == PROBE_BY_LENGTH
				       ? sample_length(now - call->head.start)
				       : sample_hit();
		if (period)
			send(context, call, period, 0);
	}
	bpf_map_delete_elem(&calls, &key);
	return 0;
}
