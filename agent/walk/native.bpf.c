/* Walks the stacks of processes that have no runtime. */
#include "agent/bpf/program.bpf.h"
