/* Finding the file behind a user mapping, wherever its path leads by now. */
#pragma once

#include "agent/symbols/access.h"
#include "shared/module_id.h"

#define VDSO_PATH "[vdso]"

/* Where a module was seen. */
struct sighting {
	uint32_t pid;
	uint64_t start, end;
	const char *path;
	bool imported;  /* pid and addresses are another host's */
	bool suspect;   /* the path may be a disguise: see disguises.h */
	bool recurring; /* it was missed before and keeps running, so it is worth a thorough search
			 */
};

/* Tells the right file from others. */
struct file_test {
	bool (*passes)(void *context, int fd);
	void *context;
};

struct binary {
	int fd;
	struct reader reader; /* the process, as far as its rights are certain */
};

/* Tries the mapping itself, the process's root, then the agent's. False if no file passes. */
bool binary_find(const struct sighting *sighting, const struct file_test *test,
		 struct binary *binary);

/* Tries perf's build-id cache, which holds the files of earlier recordings. */
bool binary_find_cached(const struct module_id *module, const struct file_test *test,
			struct binary *binary);

/* Tries the roots of containers.h. */
bool binary_search_containers(const struct sighting *sighting, const struct file_test *test,
			      struct binary *binary);

/* The path without the mark that the kernel gives a deleted file. The caller frees it. */
char *sighting_plain_path(const struct sighting *sighting);

/* Whether it is the vDSO that the agent itself has, and not that of a 32-bit process. */
bool sighting_is_native_vdso(const struct sighting *sighting);

/* An entry of perf's build-id cache, such as "elf" or "kallsyms". The caller frees it. */
char *perf_cache_path(const struct module_id *module, const char *entry);
