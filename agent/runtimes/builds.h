/* Finds out which files hold a runtime, and keeps what their processes have in common. */
#pragma once

#include <jansson.h>

#include "agent/runtimes/runtime.h"
#include "shared/perf/machine.h"

/* One file of a runtime. Counted by reference. */
typedef struct build {
	const struct runtime *runtime;
	unsigned index; /* in runtimes[] */
	void *layouts;  /* from inspect(), or NULL for an unknown version */
	char version[RUNTIME_VERSION_SIZE];
	char *path;
	char *problem; /* why its processes have no managed frames, or NULL */
	bool warned;
	GArray *segments; /* GElf_Phdr: the executable ones */
} Build;

Build *build_ref(Build *build);
void build_unref(Build *build);

/* problem may be NULL. The first one is logged. */
void build_set_problem(Build *build, const char *problem);

/* What to add to the file's addresses. False if the mapping holds none of its code. */
bool build_find_bias(const Build *build, const struct mapping *mapping, uint64_t *bias);

/* Whether a native frame in this mapping may stand for managed ones. own is the build's file. */
bool build_may_run_in(const Build *build, const struct module_id *own,
		      const struct mapping *mapping);

/* A descriptor of the mapping's file, or -1. */
typedef int file_opener(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd);

typedef struct builds Builds;

Builds *builds_new(file_opener *open, void *context);
void builds_free(Builds *builds);

/* Whether the file has been read, and holds no runtime. */
bool builds_rule_out(const Builds *builds, const struct module_id *module);

/* The process's runtime and the mapping of its code, or NULL. Borrowed until the next call. */
Build *builds_find(Builds *builds, const struct process *process, const struct mapping **code);

/* For the agent's status. */
json_t *builds_describe(const Builds *builds);
