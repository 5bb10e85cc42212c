/* What the kernel knows of a thread at one instant. The BPF iterator writes it as it is. */
#pragma once

#include <linux/types.h>

enum {
	SNAPSHOT_FRAMES = 127,
	SNAPSHOT_REGISTERS = 34,
	KERNEL_THREAD_FLAG = 0x200000, /* PF_KTHREAD */
};

struct snapshot {
	__u64 switches; /* its nvcsw + nivcsw */
	__u32 state, cpu;
	__u8 off_cpu, kernel_thread;
	__u8 has_registers, has_all_registers; /* sp and pc; and the others */
	__u32 depth;
	__u64 thread_pointer, main_stack_end;
	__u64 registers[SNAPSHOT_REGISTERS]; /* the start of struct pt_regs, or only sp and pc */
	__u64 frames[SNAPSHOT_FRAMES];       /* of the kernel, from the leaf on */
};
