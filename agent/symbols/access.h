/*
 * Opens files on behalf of a profiled process. The agent may be root while the process chooses the
 * paths, so these functions open only what the process could read, and never block on what they
 * find.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

enum {
	CREDENTIALS_GROUPS_MAX = 64
};

/*
 * The rights with which a file is opened. All zero is a process that has ended, whose rights are
 * unknown.
 */
struct credentials {
	bool known;
	bool privileged; /* may read any file */
	uid_t uid;
	gid_t groups[CREDENTIALS_GROUPS_MAX];
	unsigned group_count;
};

struct credentials credentials_of_process(uint32_t pid);

/* Has the rights that everybody has. */
extern const struct credentials credentials_anybody;

/* These give a descriptor, or -1. This one is for access_open_path(), and reads nothing. */
int access_open_root(uint32_t pid);

/* Any regular file: for paths that no profiled process chose. */
int access_open_regular(const char *path);

/* The file behind a link in /proc/PID, which proves that the process has it mapped. */
int access_open_mapped(const struct credentials *credentials, const char *link);

/*
 * The file at an absolute path below root. One that is not open to everybody must be readable with
 * the credentials, and lie where nobody who cannot read it could have put it.
 */
int access_open_path(const struct credentials *credentials, int root, const char *path);

/*
 * A file that the credentials' user is believed to have written, in a directory where others write
 * too. It must be that user's or root's, and neither a symbolic link nor one of several hard links.
 */
int access_open_own(const struct credentials *credentials, int directory, const char *name);
