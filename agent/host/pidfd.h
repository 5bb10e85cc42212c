/* glibc has pidfd_open() only from 2.36. */
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

/* A descriptor that becomes readable when the process ends, or -1 with errno. */
static inline int pidfd_for(pid_t pid)
{
	return (int)syscall(SYS_pidfd_open, pid, 0);
}
