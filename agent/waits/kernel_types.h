/* Finds out from the kernel's types what the BPF programs for waits cannot ask it themselves. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct kernel_types {
	uint32_t interrupt_mask;  /* as in struct wait_settings */
	int32_t preempt_count_at; /* the same; 0 if there is no such per-CPU variable */
	bool throttles_threads;   /* and not whole run queues */
};

struct kernel_types kernel_types_read(void);
