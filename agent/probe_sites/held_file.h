/*
 * Tells whether two descriptors lead to the inode that the kernel would probe, and whether that has
 * been overwritten. A probe at an old offset in new code would crash the program.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct file_identity {
	uint64_t device, inode;
	int64_t birth_ns; /* or the time of the last change, where there is none */
	bool overlaid;
	uint64_t size;
	int64_t modified_ns;
};

bool file_identity_read(int fd, struct file_identity *identity);
bool file_identities_share_inode(const struct file_identity *a, const struct file_identity *b);
bool file_identities_share_content(const struct file_identity *a, const struct file_identity *b);

enum lease {
	LEASE_HELD,        /* until fd closes */
	LEASE_UNSUPPORTED, /* by the file system, or without CAP_LEASE */
	LEASE_BUSY,        /* the file is open for writing */
};

/* From now on, whoever opens the file for writing waits, and the agent gets the signal. */
enum lease lease_take(int fd, int signal_number);
bool lease_is_broken(int fd);
