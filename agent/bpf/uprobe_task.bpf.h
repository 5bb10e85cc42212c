/* Reads what the kernel keeps about the uprobes that a task has hit. */
#pragma once

#include "agent/bpf/hooked_returns.bpf.h"
#include "agent/bpf/kernel.bpf.h"

/* Also 0 in a kernel without uprobes. */
static __always_inline __u64 trampoline_of(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->utask) || !task->utask)
		return 0;
	return BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
}

static __always_inline void list_hooked_returns(struct task_struct *task,
						struct hooked_returns *hooked)
{
	hooked->count = 0;
	hooked->trampoline = trampoline_of(task);
	if (!bpf_core_field_exists(task->utask) || !hooked->trampoline)
		return;
	struct return_instance *next = BPF_CORE_READ(task, utask, return_instances);
#pragma nounroll
	for (unsigned i = 0; i < HOOKED_RETURNS_MAX && next; i++) {
		hooked->at[i].sp = BPF_CORE_READ(next, stack);
		hooked->at[i].address = BPF_CORE_READ(next, orig_ret_vaddr);
		hooked->count = i + 1;
		next = BPF_CORE_READ(next, next);
	}
}

/* Since Linux 6.11 the trampoline makes a system call, pops r11 and rcx, and returns. */
static __always_inline void leave_finished_trampoline(__u64 offset, __u64 *pc, __u64 *sp)
{
#ifdef TARGET_X86_64
	enum {
		POP_R11 = 13,
		POP_RCX = 15,
		RETURN = 16,
	};
	if (offset != POP_R11 && offset != POP_RCX && offset != RETURN)
		return;
	__u64 slot = *sp + (offset == POP_R11 ? 16 : offset == POP_RCX ? 8 : 0);
	bpf_probe_read_user(pc, sizeof(*pc), (void *)slot);
	*sp = slot + PUSHED_BY_CALL;
#endif
}

/* Moves a task that runs in the kernel's page for uprobes to the code that it runs there for. */
static __always_inline void leave_uprobe_page(struct task_struct *task,
					      const struct hooked_returns *hooked, __u64 *pc,
					      __u64 *sp)
{
	enum {
		SLOT_SIZE =
			128, /* the trampoline has the first, and probed instructions the others */
		PUSHED_AT_MOST = 24, /* by the trampoline */
	};
	if (!bpf_core_field_exists(task->utask) || !hooked->trampoline)
		return;
	struct uprobe_task *state = BPF_CORE_READ(task, utask);
	__u64 stepped = *pc - BPF_CORE_READ(state, xol_vaddr);
	__u64 caller_sp = hooked->at[0].sp + PUSHED_BY_CALL;
	if (BPF_CORE_READ(state, active_uprobe) && stepped < SLOT_SIZE) {
		*pc = BPF_CORE_READ(state, vaddr) + stepped;
	} else if (*pc - hooked->trampoline < SLOT_SIZE && hooked->count &&
		   caller_sp - *sp <= PUSHED_AT_MOST) {
		*pc = hooked->at[0].address;
		*sp = caller_sp;
	} else {
		leave_finished_trampoline(*pc - hooked->trampoline, pc, sp);
	}
}
