#include "agent/probe_sites/held_file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "shared/units.h"

/* <linux/magic.h> has these only from 5.17. */
#define CIFS_MAGIC 0xff534d42U
#define SMB2_MAGIC 0xfe534d42U

enum {
	LEASE_TRIES = 3,
	LEASE_PAUSE_US = 1000,
};

static uint32_t file_system_of(int fd)
{
	struct statfs system;
	return fstatfs(fd, &system) == 0 ? system.f_type : 0;
}

static int64_t nanoseconds_of(const struct statx_timestamp *time)
{
	return (int64_t)((uint64_t)time->tv_sec * NS_PER_SECOND + time->tv_nsec);
}

bool file_identity_read(int fd, struct file_identity *identity)
{
	struct statx status;
	if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
		return false;
	*identity = (struct file_identity){
		.device = makedev(status.stx_dev_major, status.stx_dev_minor),
		.inode = status.stx_ino,
		.birth_ns = nanoseconds_of(status.stx_mask & STATX_BTIME ? &status.stx_btime
									 : &status.stx_ctime),
		.overlaid = file_system_of(fd) == OVERLAYFS_SUPER_MAGIC,
		.size = status.stx_size,
		.modified_ns = nanoseconds_of(&status.stx_mtime),
	};
	return true;
}

/*
 * The kernel probes the file below an overlay, which all containers of an image share. Each overlay
 * shows it with a device of its own, and may set high bits of its number. A copy in the upper layer
 * keeps that number, but is born later.
 */
bool file_identities_share_inode(const struct file_identity *a, const struct file_identity *b)
{
	if (!a->overlaid && !b->overlaid)
		return a->device == b->device && a->inode == b->inode;
	return (uint32_t)a->inode == (uint32_t)b->inode && a->birth_ns == b->birth_ns;
}

bool file_identities_share_content(const struct file_identity *a, const struct file_identity *b)
{
	return a->size == b->size && a->modified_ns == b->modified_ns;
}

/* These answer EAGAIN whenever their server has not delegated the file. */
static bool is_remote(int fd)
{
	uint32_t system = file_system_of(fd);
	return system == NFS_SUPER_MAGIC || system == CIFS_MAGIC || system == SMB2_MAGIC;
}

enum lease lease_take(int fd, int signal_number)
{
	if (is_remote(fd) || fcntl(fd, F_SETSIG, signal_number) != 0)
		return LEASE_UNSUPPORTED;
	/* inotify tells of a writer's close() a moment before the file is free. */
	for (unsigned try = 1; fcntl(fd, F_SETLEASE, F_RDLCK) != 0; try++) {
		if (errno != EAGAIN)
			return LEASE_UNSUPPORTED;
		if (try == LEASE_TRIES)
			return LEASE_BUSY;
		g_usleep(LEASE_PAUSE_US);
	}
	return LEASE_HELD;
}

bool lease_is_broken(int fd)
{
	return fcntl(fd, F_GETLEASE) != F_RDLCK;
}
