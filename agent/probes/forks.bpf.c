/* Reports each process that the target starts, before it runs. */
#include "agent/bpf/marks.bpf.h"
#include "agent/bpf/pids.bpf.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} children SEC(".maps");

SEC("tp_btf/sched_process_fork")
int perfleet_child(__u64 *arguments)
{
	struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
	const struct task_mark *mark = child->group_leader == child ? find_mark(parent) : 0;
	if (!mark)
		return 0;
	__u32 pid = pid_in_namespace(child, mark->pid_namespace);
	bpf_ringbuf_output(&children, &pid, sizeof(pid), BPF_RB_FORCE_WAKEUP);
	return 0;
}
