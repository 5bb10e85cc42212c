#include "agent/probe_sites/calls.h"

#include "agent/unwind/instruction.h"

enum {
	FUNCTION_SIZE_MAX = 1 << 20,
	GO_CHECK_INSTRUCTIONS_MAX = 6,
};

/* Empty if the function cannot be read whole. */
static struct code read_function(const ProbedBinary *binary, struct function_extent function,
				 FileWindow *window)
{
	uint64_t offset;
	if (function.size > FUNCTION_SIZE_MAX ||
	    !probed_binary_offset(binary, function.address, true, &offset))
		return (struct code){ 0 };
	struct span bytes = file_window_read(window, function.address, function.size);
	if (bytes.size != function.size)
		return (struct code){ 0 };
	return (struct code){ &binary->code.architecture, bytes, offset, function.address };
}

static uint64_t address_of(const struct code *code, int64_t offset)
{
	return code->address + (offset - code->offset);
}

static bool lies_within(const struct code *code, int64_t offset)
{
	return offset >= code->offset && offset < code_end(code);
}

bool calls_list(const ProbedBinary *binary, struct function_extent function, GArray *targets)
{
	g_auto(FileWindow) window = { &binary->code };
	struct code code = read_function(binary, function, &window);
	bool complete = code.bytes.size;
	for (uint32_t at = code.offset; at < code_end(&code);) {
		struct instruction instruction = instruction_decode(&code, at);
		at += instruction.size;
		bool leaves = instruction.flow == FLOW_CALL || instruction.flow == FLOW_JUMP ||
			      instruction.flow == FLOW_BRANCH;
		if (instruction.flow == FLOW_INVALID || instruction.flow == FLOW_INDIRECT_JUMP ||
		    (leaves && instruction.target == NO_TARGET)) {
			complete = false;
		} else if (leaves && !lies_within(&code, instruction.target)) {
			uint64_t target = address_of(&code, instruction.target);
			g_array_append_val(targets, target);
		}
	}
	return complete;
}

static bool is_morestack(const ProbedBinary *binary, uint64_t address)
{
	unsigned index = probed_binary_search(binary, address);
	return index < binary->functions->len &&
	       g_str_has_prefix(probed_binary_function(binary, index)->name, "runtime.morestack");
}

static bool leads_to_morestack(const ProbedBinary *binary, const struct code *code, int64_t at)
{
	while (lies_within(code, at)) {
		struct instruction instruction = instruction_decode(code, at);
		if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_PADDING)
			return instruction.flow == FLOW_CALL && instruction.target != NO_TARGET &&
			       is_morestack(binary, address_of(code, instruction.target));
		at += instruction.size;
	}
	return false;
}

uint64_t calls_skip_go_stack_check(const ProbedBinary *binary, uint64_t address)
{
	g_auto(FileWindow) window = { &binary->code };
	struct function_extent function = probed_binary_extent(binary, address);
	struct code code = read_function(binary, function, &window);
	uint32_t at = code.offset;
	/* A large frame is checked with two branches. */
	for (unsigned i = 0; i < GO_CHECK_INSTRUCTIONS_MAX && at < code_end(&code); i++) {
		struct instruction instruction = instruction_decode(&code, at);
		at += instruction.size;
		if (instruction.flow == FLOW_BRANCH &&
		    leads_to_morestack(binary, &code, instruction.target))
			address = address_of(&code, at);
	}
	return address;
}
