/*
 * Builds the unwind tables of the pages that stacks pass through, and keeps them within bounds on
 * memory, descriptors and time.
 */
#pragma once

#include "agent/unwind/binary_rules.h"
#include "shared/perf/machine.h"
#include "shared/units.h"

/* A binary that was used this recently is never forgotten, though its tables may be. */
#define BINARY_IN_USE_NS (10 * NS_PER_SECOND)

/* A file stays open for so long after a read, since it may be deleted when its process ends. */
#define FILE_KEPT_OPEN_NS (3 * NS_PER_SECOND)

enum {
	UNWIND_CACHE_SIZE = 16 << 20,
	OPEN_FILES_MAX = 32,
	/* Of the bytes of CFI and code that tables are built from. A byte takes up to 50 ns. */
	BUILD_BURST_BYTES = 128 << 20,
	BUILD_BYTES_PER_SECOND = 8 << 20,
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
	bool exact;    /* a rough table will not do */
};

typedef struct unwind_cache UnwindCache;

UnwindCache *unwind_cache_new(struct code_opener opener, size_t max_bytes);
void unwind_cache_free(UnwindCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UnwindCache, unwind_cache_free)

/* It changes whenever a binary is forgotten. */
uint64_t unwind_cache_generation(const UnwindCache *cache);

/*
 * Valid while the generation lasts, and at least until the next call of this function. NULL if the
 * file cannot be had, or there is no room or time for now.
 */
struct binary_rules *unwind_cache_find(UnwindCache *cache, const struct table_request *request);

/*
 * The table for an offset below the binary's last page's end, which is valid until the next call.
 * rules is what was found for the request. NULL if it cannot be built for now.
 */
const Table *unwind_cache_page(UnwindCache *cache, struct binary_rules *rules,
			       const struct table_request *request, uint32_t offset);

void unwind_cache_close_idle_files(UnwindCache *cache, uint64_t time);

size_t unwind_cache_memory(const UnwindCache *cache);
