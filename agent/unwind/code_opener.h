/* How unwinding gets at the files that processes have mapped. */
#pragma once

#include "shared/perf/machine.h"

struct code_opener {
	/*
	 * A descriptor of the mapping's module, or -1. Unless debug_fd is NULL, it becomes that of
	 * the module's debug file, or -1. The caller closes both.
	 */
	int (*open)(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd);
	void *context;
};

static inline bool mapping_has_file(const struct mapping *mapping)
{
	return mapping->module.kind == MODULE_BUILD_ID ||
	       mapping->module.kind == MODULE_CONTENT_HASH;
}
