/*
 * Times each wait of the target's threads, and decides which are sent singly, which are summed, and
 * which take a stack. docs/internals/waits.md has the rules.
 */
#include "agent/bpf/idle_sleep.h"
#include "agent/bpf/wait_output.bpf.h"
#include "agent/waits/throttles.bpf.h"
#include "agent/waits/wakers.bpf.h"

enum {
	MS = 1000000,

	/* A rate is limited by the time that each occurrence books, up to burst_ns ahead. */
	OVERBOOKED_NS = 200 * MS,
	SWITCH_OF_CPU_NS = 2 * MS,
	SWITCH_OF_THREAD_NS = 4 * MS,
	SWITCH_ON_BUSY_CPU_NS = 100 * MS,
	WAIT_OF_CLASS_NS = 50 * MS,
	EXAMPLE_NS = 10 * MS,

	SPAN_NS = 50 * MS, /* of the sums of a thread that has had this many waits: */
	SPAN_WAITS = 400,
	SPAN_MAX_NS = 250 * MS,
	WEIGHT_LIFE_BITS = 31, /* 2 s */

	PF_KTHREAD = 0x200000,
	TASK_WAKING = 0x200,
	ENOSPC = 28,
};

/* Up to when each of a CPU's rates has been booked. */
struct rates {
	__u64 switches, examples;
	__u64 classes[WAIT_CLASSES];
};

#define FD_ARRAY(name, map_type, count)                                                            \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__uint(max_entries, count);                                                        \
		__type(key, __u32);                                                                \
		__type(value, __u32);                                                              \
	} name SEC(".maps")

PER_CPU(rates, struct rates);
PER_CPU(switch_count, __u64);
PER_CPU(next_sums, struct sums_record);
FD_ARRAY(wait_records, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 0); /* for records without a stack */
/* The entries of agent/walk/. */
FD_ARRAY(walk_entry, BPF_MAP_TYPE_PROG_ARRAY, 1);
FD_ARRAY(probe_walk_entry, BPF_MAP_TYPE_PROG_ARRAY, 1);

/* Whether the rate is within its limit. What is refused counts too, so a flood gets nothing. */
static __always_inline bool book(__u64 *until, const struct wait_settings *settings, __u64 now,
				 __u64 cost)
{
	__u64 ahead = later_of(*until, now) - now + cost, most = settings->burst_ns + OVERBOOKED_NS;
	*until = now + (ahead < most ? ahead : most);
	return ahead <= settings->burst_ns;
}

static __always_inline __u64 class_of(__u64 ns)
{
	__u64 class = 0;
	/* Without branches, which a random length would make the CPU mispredict. */
#pragma unroll
	for (int i = 0; i < WAIT_CLASSES - 1; i++) {
		__u64 rest = (1ULL << (FIRST_CLASS_BITS + i * CLASS_BITS)) - 1 - ns;
		asm volatile("" : "+r"(rest));
		class += rest >> 63;
	}
	return class;
}

/* The event itself counts what finds its ring full. */
static __always_inline void check_sent(struct wait_settings *settings, long status)
{
	if (status && status != -ENOSPC)
		count_loss(settings);
}

static __always_inline void send(void *context, struct wait_settings *settings, void *record,
				 __u64 size)
{
	check_sent(settings,
		   bpf_perf_event_output(context, &wait_records, BPF_F_CURRENT_CPU, record, size));
}

/* Sends next_wait. It may not return. */
static __always_inline void send_with_stack(void *context, struct wait_settings *settings,
					    struct task_struct *task, void *entry)
{
	if (settings->walks && !(task->flags & PF_KTHREAD))
		bpf_tail_call(context, entry, 0);
	check_sent(settings, send_next_wait(context));
}

/* Older waits lose weight, so that new ones become examples: soon, if the CPU has stacks to spare.
 */
static __always_inline void age_weights(struct thread *thread, const struct rates *rates, __u64 now)
{
	__u64 age = now - thread->sums.first, share = age >> (WEIGHT_LIFE_BITS - 10);
	if (share < 768 && rates->examples < now + OVERBOOKED_NS)
		share = 768;
	__u64 kept = share < 1024 ? 1024 - share : 0;
#pragma unroll
	for (int i = 0; i < SUM_SLOTS; i++)
		thread->weights[i] = thread->weights[i] * kept >> 10;
}

static __always_inline void send_sums(void *context, struct wait_settings *settings,
				      struct thread *thread, struct sums_record *record, bool last)
{
	if (!record || !(thread->unsent || last))
		return;
	describe_thread(&record->head, thread, WAIT_RECORD_SUMS);
	record->head.flags = last ? WAIT_LAST : 0;
	record->sums = thread->sums;
	thread->unsent = 0;
	send(context, settings, record, sizeof(*record));
}

/*
 * Returns the slot's bit if this wait is to be its example. Its chance is its share of the slot's
 * time, so each stack is as likely to stand for the sum as it has waited in it.
 */
static __always_inline __u32 add_to_sum(struct thread *thread, __u64 first_slot, __u64 ns,
					__u32 random)
{
	__u64 slot = first_slot + class_of(ns);
	asm volatile("" : "+r"(slot));
	if (!ns || slot >= SUM_SLOTS)
		return 0;
	thread->sums.slots[slot].ns += ns;
	thread->sums.slots[slot].count++;
	thread->weights[slot] += ns;
	return (thread->weights[slot] * (random >> 4)) >> 28 < ns ? 1 << slot : 0;
}

/* Returns the slots that the wait is an example for. */
static __always_inline __u32 sum_wait(struct thread *thread, const struct wait_times *times)
{
	if (!thread->unsent++)
		thread->sums.first = times->left;
	__u32 random = bpf_get_prandom_u32();
	__u32 slots = add_to_sum(thread, 0, times->woken - times->left, random) |
		      add_to_sum(thread, WAIT_CLASSES, times->back - times->woken, random);
	thread->sums.last = times->back;
	return slots;
}

/*
 * A waker can come while the thread is still leaving its CPU. One that was missed, as when it
 * interrupted the use of task storage, leaves all of the time asleep.
 */
static __always_inline struct wait_times times_until(const struct thread *thread, __u64 left,
						     __u64 woken, __u64 now)
{
	if (!(thread->flags & WAIT_SLEPT))
		woken = left;
	else if (woken <= thread->back || woken > now)
		woken = now;
	woken = later_of(woken, left);
	return (struct wait_times){ thread->flags & WAIT_IDLE ? woken : left, woken, now, now,
				    now };
}

static __always_inline void describe_wait(struct wait_record *record, const struct thread *thread,
					  const struct wait_times *times,
					  enum wait_record_kind kind)
{
	describe_thread(record, thread, kind);
	record->times = *times;
	if (thread->woken > thread->back)
		record->waker = thread->waker;
}

static __always_inline bool sums_are_due(const struct thread *thread, __u64 length, __u64 now)
{
	return thread->unsent &&
	       (length >= SINGLE_WAIT_NS ||
		now - thread->sums.first >= (thread->unsent < SPAN_WAITS ? SPAN_MAX_NS : SPAN_NS));
}

static __always_inline bool is_single(const struct thread *thread, const struct wait_times *times,
				      const struct wait_settings *settings, struct rates *rates)
{
	__u64 length = times->back - times->left, class = class_of(length);
	if (thread->flags & WAIT_SINGLE || thread->seen_left == thread->left ||
	    length >= SINGLE_WAIT_NS || times->throttled != times->unthrottled)
		return true;
	asm volatile("" : "+r"(class));
	return class < WAIT_CLASSES &&
	       book(&rates->classes[class], settings, times->back, WAIT_OF_CLASS_NS);
}

/* Runs in the thread itself, whose stack is still the one that it waited with. */
static __always_inline void end_wait(void *context, void *entry)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait_settings *settings = running_settings();
	struct thread *thread = settings ? find_thread(task) : 0;
	if (!thread || !thread->left)
		return;
	struct rates *own = only_value(&rates);
	struct wait_record *record = only_value(&next_wait);
	if (!own || !record)
		return;
	__u64 now = later_of(bpf_ktime_get_ns(), thread->left);
	struct wait_times times = times_until(thread, thread->left, thread->woken, now);
	if (thread->flags & WAIT_HELD || settings->unthrottled > times.woken)
		add_throttle(&times, task, thread);
	if (sums_are_due(thread, now - thread->left, now)) {
		age_weights(thread, own, now);
		send_sums(context, settings, thread, only_value(&next_sums), false);
	}
	bool single = is_single(thread, &times, settings, own);
	__u32 slots = single ? 0 : sum_wait(thread, &times);
	if (single || slots)
		describe_wait(record, thread, &times,
			      single ? WAIT_RECORD_ENDED : WAIT_RECORD_EXAMPLE);
	thread->back = now;
	thread->left = 0;
	if (!single && !slots)
		return;
	record->slots = slots;
	if (slots)
		book(&own->examples, settings, now, EXAMPLE_NS);
	if (thread->flags & WAIT_STACKED)
		send(context, settings, record, sizeof(*record));
	else
		send_with_stack(context, settings, task, entry);
}

/* Since Linux 6.16. Its argument says whether there was a switch. */
SEC("raw_tp/sched_exit_tp")
int perfleet_back(__u64 *arguments)
{
	if (arguments[0])
		end_wait(arguments, &walk_entry);
	return 0;
}

/* Before that, on finish_task_switch(). */
SEC("kprobe")
int perfleet_back_probe(void *context)
{
	end_wait(context, &probe_walk_entry);
	return 0;
}

static __always_inline void forget_sums(struct thread *thread)
{
	__builtin_memset(&thread->sums, 0, sizeof(thread->sums));
	__builtin_memset(thread->weights, 0, sizeof(thread->weights));
	thread->born = bpf_ktime_get_ns();
}

/* NULL if the thread is not in the target, or no longer. */
static __always_inline struct thread *leaving_thread(void *context, struct wait_settings *settings,
						     struct task_struct *task)
{
	if (!task->pid || task->flags & PF_EXITING)
		return 0;
	struct thread *thread = find_thread(task);
	if (!thread)
		return add_thread(task, settings);
	if (thread->cgroups == (__u64)task->cgroups)
		return thread;
	send_sums(context, settings, thread, only_value(&next_sums), false);
	if (!is_wanted(task, settings))
		return 0;
	read_cgroup(thread, task);
	return thread;
}

static __always_inline bool is_quiet(struct thread *thread, const struct wait_settings *settings,
				     struct rates *rates, __u64 now)
{
	bool calm = book(&rates->switches, settings, now, SWITCH_OF_CPU_NS);
	return book(&thread->busy_until, settings, now,
		    calm ? SWITCH_OF_THREAD_NS : SWITCH_ON_BUSY_CPU_NS);
}

static __always_inline __u32 flags_of_state(struct thread *thread, struct task_struct *task,
					    __u32 state)
{
	if (!state)
		return note_held(thread, task) ? WAIT_HELD : 0;
	return WAIT_SLEPT | (is_idle_sleep(task->flags & PF_KTHREAD, state) ? WAIT_IDLE : 0);
}

/* Its first argument says whether the thread was preempted. */
SEC("raw_tp/sched_switch")
int perfleet_leave(__u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait_settings *settings = running_settings();
	struct thread *thread = settings ? leaving_thread(arguments, settings, task) : 0;
	struct rates *own = thread ? only_value(&rates) : 0;
	if (!own)
		return 0;
	__u64 *switches = only_value(&switch_count);
	if (switches)
		++*switches;
	if (thread->left && !(thread->flags & WAIT_ADOPTED))
		count_loss(settings);
	__u64 now = bpf_ktime_get_ns();
	__u32 flags = flags_of_state(thread, task, arguments[0] ? 0 : task->__state);
	bool quiet = !(flags & WAIT_IDLE) && is_quiet(thread, settings, own, now);
	thread->flags = flags | (quiet ? WAIT_SINGLE | WAIT_STACKED : 0);
	thread->cpu = task->thread_info.cpu;
	thread->left = now;
	struct wait_record *record = quiet ? only_value(&next_wait) : 0;
	if (record) {
		describe_thread(record, thread, WAIT_RECORD_LEFT);
		send_with_stack(arguments, settings, task, &walk_entry);
	}
	return 0;
}

/* Unlike sched_wakeup, it always runs where the waker does. */
SEC("tp_btf/sched_waking")
int perfleet_wake(__u64 *arguments)
{
	struct wait_settings *settings = running_settings();
	struct thread *thread = settings ? find_thread((void *)arguments[0]) : 0;
	if (!thread)
		return 0;
	__u64 now = bpf_ktime_get_ns();
	name_waker(&thread->waker, settings, now);
	thread->woken = now;
	return 0;
}

SEC("raw_tp/netif_rx")
int perfleet_rx(void *context)
{
	const struct wait_settings *settings = running_settings();
	if (settings)
		note_sender(settings);
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int perfleet_new(__u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct wait_settings *settings = running_settings();
	struct thread *thread = settings ? add_thread(task, settings) : 0;
	if (thread) {
		thread->flags = WAIT_FIRST | WAIT_SINGLE;
		thread->cpu = task->thread_info.cpu;
		thread->left = thread->born;
	}
	return 0;
}

/* These two can be preempted in newer kernels, so their record is not the CPU's. */
SEC("raw_tp/sched_process_exec")
int perfleet_new_program(void *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait_settings *settings = running_settings();
	struct thread *thread = settings ? find_thread(task) : 0;
	struct sums_record record = { 0 };
	if (!thread)
		return 0;
	send_sums(context, settings, thread, &record, true);
	forget_sums(thread);
	thread->tid = thread->pid;
	return 0;
}

SEC("raw_tp/sched_process_exit")
int perfleet_last_sums(void *context)
{
	struct wait_settings *settings = running_settings();
	struct thread *thread = settings ? find_thread(bpf_get_current_task_btf()) : 0;
	struct sums_record record = { 0 };
	if (thread)
		send_sums(context, settings, thread, &record, true);
	return 0;
}

static __always_inline bool is_on_cpu(struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu); /* whose size differs */
}

/* A thread that has not left a CPU since the hooks began, or since it joined the target. */
static __always_inline struct thread *adopt(struct task_struct *task,
					    struct wait_settings *settings)
{
	struct thread *thread =
		settings->running && !is_on_cpu(task) ? add_thread(task, settings) : 0;
	if (thread && !thread->left && !thread->back) {
		thread->flags =
			WAIT_ADOPTED | WAIT_SINGLE | flags_of_state(thread, task, task->__state);
		thread->cpu = task->thread_info.cpu;
		thread->left = settings->adopted_since ?: thread->born;
		if (is_on_cpu(task))
			thread->left = 0;
	}
	return thread;
}

/* Writes a snapshot of each thread of the target. */
SEC("iter/task")
int perfleet_snapshot(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct wait_settings *settings = only_value(&wait_settings);
	if (!task || !settings || task->flags & PF_EXITING)
		return 0;
	struct thread *thread = find_thread(task) ?: adopt(task, settings);
	if (!thread)
		return 0;
	bool moved_out = thread->cgroups != (__u64)task->cgroups && !is_wanted(task, settings);
	if (moved_out)
		thread->left = 0;
	struct sums_record record = { .switches = task->nvcsw + task->nivcsw };
	__u64 left = thread->left, now = later_of(bpf_ktime_get_ns(), left);
	thread->seen_left = left;
	/* Its last wake-up may have come while it ran, and kept it from an earlier sleep. */
	bool sleeps = task->__state & ~TASK_WAKING;
	struct wait_times times = times_until(thread, left, sleeps ? 0 : thread->woken, now);
	if (!left)
		times = (struct wait_times){ .back = thread->back };
	else if (times.woken < now)
		add_throttle(&times, task, thread);
	describe_wait(&record.head, thread, &times, WAIT_RECORD_SNAPSHOT);
	record.sums = thread->sums;
	/* It has run meanwhile, so the fields may be those of two waits. */
	if (*(volatile __u64 *)&thread->left != left)
		record.head.times = (struct wait_times){ .back = now };
	/* A record that does not fit is asked for again. A thread that returns is adopted anew. */
	if (bpf_seq_write(context->meta->seq, &record, sizeof(record)) == 0 && moved_out)
		bpf_task_storage_delete(&threads, task);
	return 0;
}

/* Where struct pt_regs has a function's arguments. */
#ifdef TARGET_AARCH64
enum {
	FIRST_ARGUMENT = 0,
	SECOND_ARGUMENT = 1,
};
#else
enum {
	FIRST_ARGUMENT = 14,
	SECOND_ARGUMENT = 13,
};
#endif

/* Before Linux 6.18. Both functions take a task_group and its run queue. */
SEC("kprobe/tg_throttle_down")
int perfleet_throttle_probe(__u64 *registers)
{
	note_throttle(registers[FIRST_ARGUMENT], (void *)registers[SECOND_ARGUMENT], true);
	return 0;
}

SEC("kprobe/tg_unthrottle_up")
int perfleet_unthrottle_probe(__u64 *registers)
{
	note_throttle(registers[FIRST_ARGUMENT], (void *)registers[SECOND_ARGUMENT], false);
	return 0;
}
