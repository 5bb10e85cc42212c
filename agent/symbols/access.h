/*
 * Opening files on behalf of a profiled process. The agent may be root while the process chooses
 * the paths, so these open only what the process could read, and never block on what they find.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

enum {
	READER_GROUPS_MAX = 64
};

/* Whose rights count. All zero is a process that has ended, whose rights are unknown. */
struct reader {
	bool known;
	bool privileged; /* may read any file */
	uid_t uid;
	gid_t groups[READER_GROUPS_MAX];
	unsigned group_count;
};

struct reader reader_of_process(uint32_t pid);

/* Has the rights that everybody has. */
extern const struct reader reader_anybody;

/* These give a descriptor, or -1. This one is for access_open_path(), and reads nothing. */
int access_open_root(uint32_t pid);

/* Any regular file: for paths that no profiled process chose. */
int access_open_regular(const char *path);

/* The file behind a link in /proc/PID, which proves that the process has it mapped. */
int access_open_mapped(const struct reader *reader, const char *link);

/*
 * The file at an absolute path below root. One that is not open to everybody must be readable by
 * reader, and lie where nobody who cannot read it could have put it.
 */
int access_open_path(const struct reader *reader, int root, const char *path);

/*
 * A file that reader is believed to have written, in a directory where others write too. It must be
 * reader's or root's, and neither a symbolic link nor one of several hard links.
 */
int access_open_own(const struct reader *reader, int directory, const char *name);
