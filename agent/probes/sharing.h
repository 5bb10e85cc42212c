/*
 * Tells when a breakpoint should be shared, which is to set it in every process that maps its file.
 * Only a shared one is in a new process from its first instruction.
 */
#pragma once

#include "agent/capture/target.h"

/* For a command or -p. Those of other targets are always shared. */
enum breakpoints {
	BREAKPOINTS_UNSET,
	BREAKPOINTS_NONE, /* the sites are only found and checked */
	BREAKPOINTS_AUTO, /* shared if that slows nobody else, or once the target has a child */
	BREAKPOINTS_OF_TARGET,
	BREAKPOINTS_SHARED,
};

/* Whether a process outside the target runs the file's code. The target has its filter. */
bool sharing_slows_others(const Target *target, const char *path);

/* Whether the target is a shell or the like. program is the command's, or NULL. */
bool sharing_expects_children(const Target *target, const char *program);
