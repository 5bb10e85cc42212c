/*
 * A managed frame is one of a language runtime's own frames, as the runtime's BPF program saw it at
 * the instant of a sample. It holds addresses only: the agent reads the names later.
 */
#pragma once

#include <linux/types.h>

enum {
	RUNTIME_CONFIG_SIZE = 512, /* of what a runtime tells its BPF program about one process */
	MANAGED_FRAMES_MAX = 4000,
};

enum managed_frame_flag {
	/* It is listed as the caller of its native frame, and does not take that frame's place. */
	MANAGED_CALLS_NATIVE = 1 << 0,
	/* The outermost of the frames that one call of the interpreter runs. */
	MANAGED_ENTRY = 1 << 1,
	/* This bit and the higher ones mean what the runtime likes. */
	MANAGED_OWN_FLAG = 1 << 8,
};

struct managed_frame {
	/*
	 * An address in the stack frame of the native function that runs this frame, at or above
	 * that function's sp. 0 stands for the anchor of the next outer frame that has one.
	 */
	__u64 anchor;
	/*
	 * In one process, equal words here must mean the same code for good. So beside the address
	 * of an object they hold something that differs once that memory is used again.
	 */
	__u64 code, check, detail;
	__u32 position; /* in the code */
	__u32 flags;
};
