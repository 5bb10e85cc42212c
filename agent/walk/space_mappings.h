/* Lists a process's executable mappings for the BPF programs, and checks such a list later. */
#pragma once

#include "agent/runtimes/runtime.h"
#include "agent/walk/rule_pages.h"

struct native_frames {
	const struct native_frame *at;
	size_t count;
};

/* An address in the frame's instruction. A call may be a function's last one. */
static inline uint64_t native_frames_instruction(struct native_frames frames, size_t index)
{
	return frames.at[index].pc - (index > 0);
}

/* Where not all fit, it takes those that hold the frames, and then those of before (or NULL). */
void space_mappings_list(struct space *space, RulePages *pages, const struct process *process,
			 struct native_frames frames, const struct space *before);

/* Whether the space lists, as the process has it, each mapping of the frames that it could list. */
bool space_mappings_cover(const struct space *space, RulePages *pages,
			  const struct process *process, struct native_frames frames);

/*
 * Whether a walk by this space was right. If not, lowers frames->count to the frames before the
 * first that lies in no code, or that was found by the rules of a file that is no longer there.
 */
bool space_mappings_confirm(const struct space *space, RulePages *pages,
			    const struct process *process, struct native_frames *frames);
