/* What every BPF program starts with. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#ifdef __bpf__
#include <bpf/bpf_helpers.h>

/* The kernel keeps the helpers that read tasks for programs under a GPL-compatible licence. */
char program_license[] SEC("license") = "Dual MIT/GPL";

/* BPF reads a word at any address in one instruction, if the compiler thinks it aligned. */
typedef __u64 unaligned_u64;
#else
#include "agent/bpf/outside.bpf.h"
#endif
