/* Decodes a binary's functions, to see what they call. */
#pragma once

#include "agent/probe_sites/probed_binary.h"

/*
 * Appends the addresses (uint64_t) outside the function that it calls or jumps to. False if it may
 * also go elsewhere: through a pointer, or by code that cannot be decoded.
 */
bool calls_list(const ProbedBinary *binary, struct function_extent function, GArray *targets);

/*
 * A Go function starts anew each time that its stack grows or it is preempted. Returns the address
 * behind its check of the stack, which each call passes once, with its arguments still in place.
 */
uint64_t calls_skip_go_stack_check(const ProbedBinary *binary, uint64_t address);
