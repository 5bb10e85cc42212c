/* Caches the unwind tables of the binaries that stacks pass through, within a bound on memory. */
#pragma once

#include "agent/unwind/table.h"
#include "shared/perf/machine.h"
#include "shared/units.h"

/*
 * A table that was used this recently is never evicted. So if more binaries are in use than fit,
 * some go without rules, and none is read again for every sample.
 */
#define TABLE_IN_USE_NS (10 * NS_PER_SECOND)

enum {
	UNWIND_CACHE_SIZE = 48 << 20
};

/* Opens the files that processes have mapped. */
struct code_opener {
	/*
	 * A descriptor of the mapping's module, or -1. Unless debug_fd is NULL, it becomes that of
	 * the module's debug file, or -1. The caller closes both.
	 */
	int (*open)(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd);
	void *context;
};

struct table_request {
	const struct process *process;
	const struct mapping *mapping;
	const struct architecture *architecture;
	uint64_t time; /* the sample's */
};

typedef struct unwind_cache UnwindCache;

UnwindCache *unwind_cache_new(struct code_opener opener, size_t max_bytes);
void unwind_cache_free(UnwindCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UnwindCache, unwind_cache_free)

/*
 * Valid until a call whose time is TABLE_IN_USE_NS after that of the last one for it. NULL if the
 * file cannot be had, or there is no room for now.
 */
const Table *unwind_cache_find(UnwindCache *cache, const struct table_request *request);
