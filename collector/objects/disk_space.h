/* Measures a file system's free space, and says how much of it the collector leaves free. */
#pragma once

#include <stdint.h>

enum {
	DISK_BLOCK = 4096
};

struct disk_space {
	int64_t available;     /* to a user without privileges */
	int64_t reserve;       /* left to other programs, and to the catalog's own commits */
	int64_t least_reserve; /* what the catalog needs of that */
};

/* A file system that does not tell its size counts as having room. */
struct disk_space disk_space_of(const char *path);
