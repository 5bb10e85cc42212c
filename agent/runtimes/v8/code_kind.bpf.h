/* Tells V8's code from native code, by its address. */
#pragma once

#include "agent/bpf/native_step.bpf.h"
#include "agent/runtimes/v8/abi.h"

enum {
	CODE_RANGE_SIZE = 128 << 20,
};

enum code_kind {
	CODE_NATIVE,
	CODE_BUILTIN,
	CODE_COPIED_BUILTIN, /* has no file, and so no name */
	CODE_COMPILED,
	CODE_KINDS,
};

struct code_range {
	__u64 start, size;
};

/* What one walk has learned. Most frames lie in the same mapping as the last of their kind. */
struct known_code {
	struct code_range ranges[CODE_KINDS];
	bool expects_v8; /* the last frame was one that only V8's code calls */
};

static __always_inline enum code_kind remember_range(struct known_code *known, enum code_kind kind,
						     __u64 start, __u64 end)
{
	known->ranges[kind] = (struct code_range){ start, end - start };
	return kind;
}

/* V8 maps its builtins again at the end of each isolate's range of code. */
static __always_inline bool in_remapped_builtins(const struct space_mapping *mapping,
						 const struct v8_config *config)
{
	return mapping->offset == config->builtins_file_offset &&
	       mapping->end - mapping->start - config->builtins_size + V8_PAGE_SIZE <
		       2 * V8_PAGE_SIZE;
}

/* It copies them there if it cannot open its file, as in many containers. */
static __always_inline enum code_kind classify_anonymous(struct known_code *known,
							 const struct space_mapping *mapping,
							 const struct v8_config *config, __u64 pc)
{
	__u64 copy = (mapping->end - config->builtins_size + V8_PAGE_SIZE - 1) & -V8_PAGE_SIZE;
	__u64 end = mapping->end;
	for (int i = 0; i < 2 && copy >= mapping->start; i++, copy -= V8_PAGE_SIZE) {
		if (pc < copy)
			end = copy < end ? copy : end;
		else if (user_u64(copy) == config->builtins_first_word)
			return remember_range(known, CODE_COPIED_BUILTIN, copy, mapping->end);
	}
	return remember_range(known, CODE_COMPILED, mapping->start, end);
}

__noinline int classify_by_mapping(struct walk *walk, struct known_code *known,
				   const struct v8_config *config, __u64 pc)
{
	if (!walk || !known || !config)
		return CODE_NATIVE;
	const struct space *space = array_at(&spaces, walk->part.space % SPACE_SLOTS);
	if (!space)
		return CODE_NATIVE;
	const struct space_mapping *mapping = mapping_before(space, pc);
	/* Pages of code are added within a reserved range, sooner than the agent learns of them. */
	if (pc < mapping->start || pc >= mapping->end) {
		walk->wakes_agent = true;
		bool in_range = !mapping->module && pc - mapping->end < CODE_RANGE_SIZE;
		return known->expects_v8 || in_range ? CODE_COMPILED : CODE_NATIVE;
	}
	if (!mapping->module)
		return classify_anonymous(known, mapping, config, pc);
	return in_remapped_builtins(mapping, config)
		       ? remember_range(known, CODE_BUILTIN, mapping->start, mapping->end)
		       : remember_range(known, CODE_NATIVE, mapping->start, mapping->end);
}

static __always_inline enum code_kind classify_code(struct walk *walk, struct known_code *known,
						    const struct v8_config *config, __u64 pc)
{
	/* These lie within a native mapping, so they come first. */
	if (pc - config->builtins < config->builtins_size)
		return CODE_BUILTIN;
#pragma unroll
	for (int kind = 0; kind < CODE_KINDS; kind++)
		if (pc - known->ranges[kind].start < known->ranges[kind].size)
			return kind;
	return classify_by_mapping(walk, known, config, pc);
}
