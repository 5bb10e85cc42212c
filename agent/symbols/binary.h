/* Finds and opens the file behind a user mapping, even if it was deleted or lies in a container. */
#pragma once

#include "agent/symbols/access.h"
#include "shared/module_id.h"

#define VDSO_PATH "[vdso]"

/* The mapping whose file is looked for. */
struct binary_lookup {
	uint32_t pid;
	uint64_t start, end;
	const char *path;
	bool imported;  /* pid and addresses are another host's */
	bool untrusted; /* its path may be forged: see untrusted_pids.h */
	bool recurring; /* it was missed before and still runs, so search thoroughly */
};

/* Tells the right file from others. */
struct file_test {
	bool (*passes)(void *context, int fd);
	void *context;
};

struct binary {
	int fd;
	struct credentials credentials; /* the process's, as far as they are certain */
};

/* Tries the mapping itself, the process's root, then the agent's. False if no file passes. */
bool binary_find(const struct binary_lookup *lookup, const struct file_test *test,
		 struct binary *binary);

/* Tries perf's build-id cache, which holds the files of earlier recordings. */
bool binary_find_cached(const struct module_id *module, const struct file_test *test,
			struct binary *binary);

/*
 * Tries the roots of other mount namespaces, since a process that has ended may have left its
 * container behind. Any thread may call this.
 */
bool binary_search_containers(const struct binary_lookup *lookup, const struct file_test *test,
			      struct binary *binary);

/* The path without the mark that the kernel gives a deleted file. The caller frees it. */
char *binary_lookup_plain_path(const struct binary_lookup *lookup);

/* Whether it is the vDSO that the agent itself has, and not that of a 32-bit process. */
bool binary_lookup_is_native_vdso(const struct binary_lookup *lookup);

/* An entry of perf's build-id cache, such as "elf" or "kallsyms". The caller frees it. */
char *perf_cache_path(const struct module_id *module, const char *entry);
