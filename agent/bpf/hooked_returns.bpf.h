/*
 * A return probe makes the kernel replace a return address on the stack with that of its
 * trampoline. This lists the addresses that it has replaced in one thread.
 */
#pragma once

#include "agent/bpf/base.bpf.h"

enum {
	HOOKED_RETURNS_MAX = 64, /* the kernel's limit */
#ifdef TARGET_AARCH64
	PUSHED_BY_CALL = 0,
#else
	PUSHED_BY_CALL = 8,
#endif
};

struct hooked_return {
	__u64 sp; /* at the function's entry */
	__u64 address;
};

struct hooked_returns {
	__u64 trampoline; /* 0 unless the process has hit a probe */
	__u64 count;
	struct hooked_return at[HOOKED_RETURNS_MAX]; /* the innermost first */
};

/* What the trampoline stands for in the first call that was made at or above sp. */
__noinline __u64 original_return(const struct hooked_returns *hooked, __u64 sp)
{
	if (!hooked)
		return 0;
	for (unsigned i = 0; i < HOOKED_RETURNS_MAX && i < hooked->count; i++)
		if (hooked->at[i].sp >= sp)
			return hooked->at[i].address;
	return hooked->trampoline;
}

static __always_inline __u64 unhook_return(const struct hooked_returns *hooked, __u64 address,
					   __u64 sp)
{
	return address == hooked->trampoline && address ? original_return(hooked, sp) : address;
}
