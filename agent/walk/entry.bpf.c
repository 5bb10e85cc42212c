/*
 * Runs just before the kernel writes a sample. It takes from the kernel's structs all that a walk
 * needs, and hands over to the program for the process's runtime. So those need no BTF to load.
 */
#include "agent/bpf/marks.bpf.h"
#include "agent/bpf/skipped_ticks.bpf.h"
#include "agent/bpf/uprobe_task.bpf.h"

enum {
	FORKS_FOLLOWED = 4,
	RATION_NS = 100000, /* one rationed walk in this time, after a burst */
	RATION_BURST_NS = 2000000000,
	PF_FORKNOEXEC = 0x40,
	PF_KTHREAD = 0x200000,
};

#define PROGRAM_ARRAY(name)                                                                        \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY);                                             \
		__uint(max_entries, WALK_PROGRAMS_MAX);                                            \
		__type(key, __u32);                                                                \
		__type(value, __u32);                                                              \
	} name SEC(".maps")

PROGRAM_ARRAY(tick_programs);
PROGRAM_ARRAY(hit_programs);
PROGRAM_ARRAY(probe_programs);
PROGRAM_ARRAY(wait_programs);
PROGRAM_ARRAY(wait_probe_programs);
WALK_STATE_MAP(tick_state);
WALK_STATE_MAP(hit_state);
WALK_STATES_MAP(probe_state, PREEMPTIBLE_WALKS);
WALK_STATE_MAP(wait_state);

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct process_space);
} processes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} target_cgroup SEC(".maps");

/* A child that has not run another program has what its parent had, or nearly. */
static __always_inline __u32 find_space_id(struct task_struct *task)
{
	__u64 exec_count = task->self_exec_id + 1;
	for (int i = 0; i < FORKS_FOLLOWED; i++) {
		task = task->group_leader;
		if (task->self_exec_id + 1 != exec_count)
			return 0;
		struct process_space *known = bpf_task_storage_get(&processes, task, 0, 0);
		if (known) {
			known->exec_count = known->exec_count ?: exec_count;
			return known->exec_count == exec_count ? known->id : 0;
		}
		if (!(task->flags & PF_FORKNOEXEC))
			return 0;
		task = task->real_parent;
	}
	return 0;
}

static __always_inline __u32 own_tid(struct task_struct *task)
{
	struct pid *pid = task->thread_pid;
	if (pid->level == 0)
		return task->pid;
	struct upid *number = (void *)((char *)BPF_CORE_READ(task, thread_pid) +
				       bpf_core_field_offset(pid->numbers) +
				       pid->level * bpf_core_type_size(struct upid));
	return BPF_CORE_READ(number, nr);
}

#ifdef TARGET_AARCH64
static __always_inline void read_registers(struct walk *walk, struct task_struct *task)
{
	enum {
		PSTATE_32_BIT = 0x10
	};
	__u64 *saved = walk->window;
	bpf_probe_read_kernel(saved, sizeof(walk->registers) + 8, (void *)bpf_task_pt_regs(task));
	__builtin_memcpy(walk->registers, saved, sizeof(walk->registers));
	walk->is_32_bit = saved[WALK_REGISTERS] & PSTATE_32_BIT;
	walk->thread_pointer = task->thread.uw.tp_value;
}
#else
static __always_inline void read_registers(struct walk *walk, struct task_struct *task)
{
	enum {
		SAVED_CS = 17,
		SAVED_COUNT = 21,
		USER_32_CS = 0x23,
	};
	/* Where struct pt_regs has each register. */
	const __u8 places[] = { 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16 };
	__u64 *saved = walk->window;
	bpf_probe_read_kernel(saved, SAVED_COUNT * sizeof(__u64), (void *)bpf_task_pt_regs(task));
#pragma unroll
	for (unsigned i = 0; i < sizeof(places); i++)
		walk->registers[i] = saved[places[i]];
	walk->is_32_bit = (__u16)saved[SAVED_CS] == USER_32_CS;
	walk->thread_pointer = task->thread.fsbase;
}
#endif

static __always_inline bool take_ration(struct walk *walk)
{
	const struct walk_settings *limits = array_at(&settings, 0);
	if (!limits)
		return false;
	renew_credit(walk, limits);
	__u64 now = bpf_ktime_get_ns(), paid = walk->ration_time + RATION_NS;
	if (paid > now + RATION_BURST_NS || !walk->copy_credit)
		return false;
	walk->ration_time = paid < now ? now : paid;
	return true;
}

static __always_inline void start_walk(void *context, void *state, void *programs, bool rationed)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct walk *walk = array_at(state, 0);
	for (__u32 i = 1; state == &probe_state && i < PREEMPTIBLE_WALKS; i++)
		if (!rationed && walk && walk->busy)
			walk = array_at(state, i);
	if (!walk || task->flags & PF_KTHREAD)
		return;
	if (walk->busy) {
		/* A uprobe's walk can be preempted. The last one must not pass for this hit's. */
		struct part_header empty = { .flags = PART_LAST };
		if (rationed)
			bpf_perf_event_output(context, &outputs, BPF_F_CURRENT_CPU, &empty,
					      sizeof(empty));
		return;
	}
	walk->busy = true;
	walk->thread = bpf_get_current_pid_tgid();
	read_registers(walk, task);
	/* A task has none while it ends or loads a program, and io_uring's threads never have. */
	bool has_stack = task->mm && task->mm->end_code && walk->registers[REG_SP];
	bool can_walk = has_stack && !walk->is_32_bit;
	__u32 id = can_walk ? find_space_id(task) : 0, program = 0;
	const struct space *space = array_at(&spaces, id % SPACE_SLOTS);
	if (id && space && space->id == id) {
		program = space->program;
		walk->address_mask = space->address_mask;
		walk->wakes_agent = false;
	} else {
		id = 0;
		walk->address_mask = ~0ULL;
		walk->wakes_agent = can_walk;
	}
	walk->outcome = has_stack ? STEP_COPY : STEP_OUTERMOST;
	if (rationed && !(program && take_ration(walk))) {
		if (!walk->part.rationed) {
			walk->busy = false;
			return;
		}
		/* An empty walk keeps the last one from passing for this hit's. */
		id = program = rationed = 0;
		walk->outcome = STEP_CUT;
	}
	if (program)
		walk->tid = own_tid(task);
	walk->part = (struct part_header){ .sp = walk->registers[REG_SP],
					   .space = id,
					   .rationed = rationed };
	walk->tgid = task->tgid;
	walk->flags = FRAME_INTERRUPTED;
	walk->depth = walk->managed_count = walk->page.module = 0;
	walk->managed_cut = false;
	walk->window_address = NO_WINDOW;
	walk->checkpoint.pc = 0;
	walk->main_stack_end = task->mm->start_stack;
	list_hooked_returns(task, &walk->hooked);
	leave_uprobe_page(task, &walk->hooked, &walk->registers[REG_PC], &walk->registers[REG_SP]);

	bpf_tail_call(context, programs, program);
	bpf_tail_call(context, programs, 0);
	walk->busy = false;
}

/* The kernel writes the sample unless a program gives 0. */
SEC("perf_event")
int perfleet_tick(void *context)
{
	count_skipped_ticks(context, bpf_get_current_task_btf()->pid != 0);
	start_walk(context, &tick_state, &tick_programs, false);
	return 1;
}

/* For a counter of a whole CPU that is to sample the marked tasks alone. */
SEC("perf_event")
int perfleet_marked(void *context)
{
	bool in_target = is_in_target(bpf_get_current_task_btf());
	count_skipped_ticks(context, in_target);
	if (!in_target)
		return 0;
	start_walk(context, &tick_state, &tick_programs, false);
	return 1;
}

static __always_inline bool hit_is_in_target(void)
{
	const struct walk_settings *own = array_at(&settings, 0);
	if (!own)
		return false;
	if (own->hit_filter == HITS_OF_MARKED)
		return find_mark(bpf_get_current_task_btf());
	return own->hit_filter == HITS_OF_ALL ||
	       bpf_current_task_under_cgroup(&target_cgroup, 0) == 1;
}

/* It runs for every task that hits the tracepoint, and a 0 would hide the hit from everybody. */
SEC("tracepoint")
int perfleet_hit(void *context)
{
	if (hit_is_in_target())
		start_walk(context, &hit_state, &hit_programs, false);
	return 1;
}

/* The same where only some hits become samples, which have copies for native code. */
SEC("tracepoint")
int perfleet_rationed(void *context)
{
	if (hit_is_in_target())
		start_walk(context, &hit_state, &hit_programs, true);
	return 1;
}

/* The same two for kprobes and uprobes, which take another type of program. */
SEC("kprobe")
int perfleet_probe(void *context)
{
	if (hit_is_in_target())
		start_walk(context, &probe_state, &probe_programs, false);
	return 1;
}

SEC("kprobe")
int perfleet_rationed_probe(void *context)
{
	if (hit_is_in_target())
		start_walk(context, &probe_state, &probe_programs, true);
	return 1;
}

static __always_inline void walk_for_wait(void *context, void *programs)
{
	struct walk *walk = array_at(&wait_state, 0);
	if (!walk)
		return;
	walk->for_wait = true;
	start_walk(context, &wait_state, programs, false);
}

/* The programs of agent/waits/ hand over to these two, in the scheduler. */
SEC("raw_tp")
int perfleet_wait(void *context)
{
	walk_for_wait(context, &wait_programs);
	return 0;
}

SEC("kprobe")
int perfleet_wait_probe(void *context)
{
	walk_for_wait(context, &wait_probe_programs);
	return 0;
}
