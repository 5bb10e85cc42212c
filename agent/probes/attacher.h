/*
 * Attaches BPF programs to sites, through the kernel's uprobe PMU. The kernel removes all of it
 * when the descriptors close.
 *
 * An attachment is shared by all processes, or is that of a single one. The latter cannot be
 * inherited, so a thread of the attacher acts when the target starts a process.
 */
#pragma once

#include "agent/probe_sites/site.h"
#include "agent/probes/sharing.h"

enum {
	/* For single processes, including those that have ended and are still to be closed. */
	ATTACHMENTS_MAX = 4096,
};

/* All of it stays valid until the breakpoint is removed. */
struct breakpoint_request {
	const struct probe_site *site;
	uint32_t key;   /* for the programs' cookies */
	int entry_fd;   /* a BPF program */
	int return_fd;  /* the same, or -1 */
	int singles_fd; /* their map of the processes that have attachments of their own */
};

typedef struct attacher Attacher;
typedef struct breakpoint Breakpoint;

/* Fails if the kernel has no uprobes. */
struct error *attacher_check_kernel(void);

/* target outlives it. program is the command's, or NULL. */
struct error *attacher_new(const Target *target, enum breakpoints mode, const char *program,
			   Attacher **attacher);

/* Its breakpoints must have been removed. */
void attacher_free(Attacher *attacher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attacher, attacher_free)

struct error *attacher_add(Attacher *attacher, const struct breakpoint_request *request,
			   Breakpoint **breakpoint);
void attacher_remove(Attacher *attacher, Breakpoint *breakpoint);
