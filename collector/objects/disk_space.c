#include "collector/objects/disk_space.h"

#include <glib.h>
#include <sys/statvfs.h>

#define PLENTY (INT64_MAX / 4)

enum {
	RESERVE_SHARE = 20, /* 5% */
	RESERVE_MIN = 1 << 20,
	RESERVE_MAX = 1 << 30,
};

static int64_t bytes_of(const struct statvfs *status, uint64_t blocks)
{
	return (int64_t)MIN((double)blocks * (double)status->f_frsize, (double)PLENTY);
}

struct disk_space disk_space_of(const char *path)
{
	struct statvfs status;

	if (statvfs(path, &status) < 0 || status.f_blocks == 0)
		return (struct disk_space){ PLENTY };

	int64_t size = bytes_of(&status, status.f_blocks);
	int64_t least = MIN(RESERVE_MIN, size / 4);
	return (struct disk_space){ bytes_of(&status, status.f_bavail),
				    CLAMP(size / RESERVE_SHARE, least, RESERVE_MAX), least };
}
