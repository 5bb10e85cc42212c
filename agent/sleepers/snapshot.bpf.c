/* Reads the state, the kernel stack and the user registers of one thread, and leaves it alone. */
#include "agent/bpf/kernel.bpf.h"
#include "agent/sleepers/snapshot_abi.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct___asleep {
	unsigned __state;
	int on_cpu, wake_cpu;
	unsigned long nvcsw, nivcsw;
};

struct bpf_iter_meta___seq {
	struct seq_file *seq;
};

struct bpf_iter__task___meta {
	struct bpf_iter_meta___seq *meta;
};

/* Before Linux 6.1 it has no pid, and an iterator visits every task. */
struct bpf_iter_seq_task_common {
	__u32 pid;
};
#pragma clang attribute pop

struct snapshot taken;

#ifdef TARGET_AARCH64
enum {
	USER_REGISTERS = 34
};

static __always_inline __u64 function_called_from(__u64 return_address)
{
	__u32 call = 0;
	bpf_probe_read_kernel(&call, sizeof(call), (void *)return_address - sizeof(call));
	return call >> 26 == 0x25 ? return_address - sizeof(call) + ((__s32)(call << 6) >> 4) : 0;
}
#else
enum {
	USER_REGISTERS = 21
};

static __always_inline __u64 function_called_from(__u64 return_address)
{
	struct __attribute__((packed)) {
		__u8 opcode;
		__s32 distance;
	} call = { 0 };
	bpf_probe_read_kernel(&call, sizeof(call), (void *)return_address - sizeof(call));
	return call.opcode == 0xe8 ? return_address + call.distance : 0;
}
#endif

/*
 * The kernel leaves the scheduler's functions out of another task's stack, and with them such
 * telling ones as mutex_lock() and io_schedule(). The last call shows which was the outermost.
 */
static __always_inline void read_frames(struct task_struct *task)
{
	long size = bpf_get_task_stack(task, &taken.frames[1], sizeof(taken.frames) - 8, 0);
	__u64 called = size > 0 ? function_called_from(taken.frames[1]) : 0;
	if (called)
		taken.frames[0] = called + 4; /* past the start, since it is not at its entry */
	else
		size = bpf_get_task_stack(task, taken.frames, sizeof(taken.frames), 0);
	taken.depth = size > 0 ? size / 8 + (called != 0) : 0;
}

static __always_inline void read_user_side(struct task_struct *task)
{
	bpf_probe_read_kernel(taken.registers, USER_REGISTERS * 8, (void *)bpf_task_pt_regs(task));
	taken.main_stack_end = task->mm->start_stack;
#ifdef TARGET_AARCH64
	taken.thread_pointer = task->thread.uw.tp_value;
#else
	taken.thread_pointer = task->thread.fsbase;
#endif
}

SEC("iter/task")
int perfleet_snapshot(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct task_struct___asleep *own = (void *)task;
	if (!bpf_core_field_exists(struct bpf_iter_seq_task_common, pid) || !task ||
	    task->exit_state)
		return 0;
	/* In this order, since a thread that leaves its CPU is counted first. */
	taken.off_cpu = !BPF_CORE_READ_BITFIELD_PROBED(own, on_cpu); /* whose size varies */
	asm volatile("" ::: "memory");
	taken.switches = own->nvcsw + own->nivcsw;
	taken.state = own->__state;
	taken.cpu = own->wake_cpu;
	taken.kernel_thread = (task->flags & KERNEL_THREAD_FLAG) != 0;
	taken.has_registers = taken.has_all_registers = !taken.kernel_thread && task->mm;
	taken.depth = 0;
	if (taken.off_cpu) {
		read_frames(task);
		read_user_side(task);
	}
	bpf_seq_write(((struct bpf_iter__task___meta *)context)->meta->seq, &taken, sizeof(taken));
	return 0;
}
