/* What Ruby's BPF program keeps during one walk. */
#pragma once

#include "agent/bpf/walk.bpf.h"
#include "agent/runtimes/ruby/abi.h"

struct control_frame {
	__u64 pc, iseq;
	__u64 holder; /* the method's entry, an object that points to it, or 0 outside a method */
};

struct state {
	__u64 walk_number;
	struct ruby_context context; /* its frame is the next to list */
	__u64 innermost, end;        /* end is 0 if the thread has no context */
	struct control_frame control;
	struct ruby_env env;
	struct ruby_body body;
	struct managed_frame frame;
};
_Static_assert(sizeof(struct state) <= sizeof(((struct walk *)0)->own), "");

static __always_inline struct state *state_of(struct walk *walk)
{
	return (struct state *)walk->own;
}

static __always_inline void add_marker(struct walk *walk, enum ruby_frame_flag flag, __u64 anchor)
{
	struct managed_frame marker = { .anchor = anchor, .flags = flag };
	add_managed_frame(walk, &marker);
}
