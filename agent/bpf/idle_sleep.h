/* Tells the sleeps that are no waits: those of kernel threads that have no work. */
#pragma once

#include <stdbool.h>

/* Bits of a task's state in the kernel. One that can run has none. */
enum {
	STATE_INTERRUPTIBLE = 0x1,
	STATE_UNINTERRUPTIBLE = 0x2,
	STATE_NO_LOAD = 0x400,
};

/* A kernel thread that waits for a lock or a disk does so uninterruptibly, and counts as load. */
static inline bool is_idle_sleep(bool kernel_thread, unsigned state)
{
	return kernel_thread && state &&
	       (state & (STATE_UNINTERRUPTIBLE | STATE_NO_LOAD)) != STATE_UNINTERRUPTIBLE;
}
