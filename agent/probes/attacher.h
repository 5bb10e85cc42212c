/*
 * Attaches BPF programs to sites, through the kernel's uprobe PMU. The kernel removes all of it
 * when the descriptors close.
 *
 * For a command or -p, each process has attachments of its own, so that no other gets a breakpoint.
 * Those cannot be inherited, so a thread of the attacher gives them to each new process.
 */
#pragma once

#include "agent/capture/target.h"
#include "agent/probe_sites/site.h"

enum {
	/* For single processes, including those that have ended and are still to be closed. */
	ATTACHMENTS_MAX = 4096,
};

/* All of it stays valid until the breakpoint is removed. */
struct breakpoint_request {
	const struct probe_site *site;
	uint32_t key;  /* for the programs' cookies */
	int entry_fd;  /* a BPF program */
	int return_fd; /* the same, or -1 */
};

typedef struct attacher Attacher;
typedef struct breakpoint Breakpoint;

/* Fails if the kernel has no uprobes. */
struct error *attacher_check_kernel(void);

/* target is a command or -p with its filter, or NULL to attach in every process. */
struct error *attacher_new(const Target *target, Attacher **attacher);

/* Its breakpoints must have been removed. */
void attacher_free(Attacher *attacher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attacher, attacher_free)

struct error *attacher_add(Attacher *attacher, const struct breakpoint_request *request,
			   Breakpoint **breakpoint);
void attacher_remove(Attacher *attacher, Breakpoint *breakpoint);
