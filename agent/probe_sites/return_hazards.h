/*
 * Refuses the return probes that would break a program. The kernel replaces the return address with
 * that of a trampoline, which misleads all code that reads, copies or unwinds the stack.
 */
#pragma once

#include "agent/probe_sites/probed_binary.h"

#define UNSAFE_RETURNS_FLAG "--unsafe-return-probes"

/* Fails for a binary in which no function can take a return probe. */
struct error *return_hazards_check_binary(const ProbedBinary *binary);

/* With unsafe, it fails only for a function that every call would break. */
struct error *return_hazards_check(const ProbedBinary *binary, const GArray *addresses,
				   bool unsafe);
