#include "agent/runtimes/jit/map_owner.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "agent/host/host_clock.h"
#include "agent/host/kernel_files.h"
#include "shared/files.h"
#include "shared/units.h"

enum {
	/* Fields of /proc/PID/stat, counted from the one after the name. */
	STAT_STATE = 0,
	STAT_THREADS = 17,
	STAT_START = 19,
	MAP_NAME_SIZE = 32,
};

/* False if no process has the pid. */
static bool read_start_ticks(uint32_t pid, uint64_t *start_ticks, bool *running)
{
	g_autofree char *text = kernel_file_text("/proc/%u/stat", pid);
	const char *name_end = text ? strrchr(text, ')') : NULL;
	if (!name_end || !name_end[1])
		return false;
	g_auto(GStrv) fields = g_strsplit(name_end + 2, " ", STAT_START + 2);
	if (g_strv_length(fields) <= STAT_START)
		return false;
	*start_ticks = g_ascii_strtoull(fields[STAT_START], NULL, 10);
	*running = *fields[STAT_STATE] != 'Z' || !g_str_equal(fields[STAT_THREADS], "1");
	return true;
}

static uint64_t ticks_to_monotonic(uint64_t start_ticks)
{
	/* As /proc counts: in the agent's time namespace, and past any preloaded library. */
	struct timespec boot;
	uint64_t now = host_clock_now();
	syscall(SYS_clock_gettime, CLOCK_BOOTTIME, &boot);
	int64_t age = boot.tv_sec * NS_PER_SECOND + boot.tv_nsec -
		      (int64_t)start_ticks * (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
	return now - MIN(now, (uint64_t)MAX(age, 0));
}

static uint32_t read_inner_pid(uint32_t pid)
{
	g_autofree char *status = kernel_file_text("/proc/%u/status", pid);
	char *at = status ? strstr(status, "\nNSpid:") : NULL;
	if (!at)
		return pid;
	for (at += strlen("\nNSpid:"); *at == '\t';)
		pid = g_ascii_strtoull(at + 1, &at, 10);
	return pid;
}

bool map_owner_open(struct map_owner *owner, uint32_t pid, uint64_t time)
{
	*owner = (struct map_owner){ .pid = pid, .tmp = -1 };
	bool running;
	if (!read_start_ticks(pid, &owner->start_ticks, &running))
		return false;
	owner->started = ticks_to_monotonic(owner->start_ticks);
	if (owner->started > time) {
		owner->start_ticks = 0;
		return false;
	}
	owner->inner_pid = read_inner_pid(pid);
	owner->monotonic_shift = host_clock_shift_of(pid);
	owner->credentials = credentials_of_process(pid);
	g_auto(Fd) root = access_open_root(pid);
	/* The kernel would follow a link from the agent's root. */
	owner->tmp = openat(root, "tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (map_owner_state(owner) != OWNER_PID_REUSED)
		return true;
	map_owner_close(owner);
	return false;
}

void map_owner_close(struct map_owner *owner)
{
	fd_close(fd_steal(&owner->tmp));
}

enum map_owner_state map_owner_state(const struct map_owner *owner)
{
	uint64_t start_ticks;
	bool running;
	if (!read_start_ticks(owner->pid, &start_ticks, &running))
		return OWNER_ENDED;
	if (start_ticks != owner->start_ticks)
		return OWNER_PID_REUSED;
	return running ? OWNER_RUNNING : OWNER_ENDED;
}

static const char *map_name(const struct map_owner *owner, char name[MAP_NAME_SIZE])
{
	(void)snprintf(name, MAP_NAME_SIZE, "perf-%u.map", owner->inner_pid);
	return name;
}

bool map_owner_stat_file(const struct map_owner *owner, struct stat *map)
{
	char name[MAP_NAME_SIZE];
	return owner->tmp >= 0 &&
	       fstatat(owner->tmp, map_name(owner, name), map, AT_SYMLINK_NOFOLLOW) == 0;
}

int map_owner_open_file(struct map_owner *owner)
{
	/* A server may have dropped its rights since it started. */
	struct credentials credentials = credentials_of_process(owner->pid);
	if (credentials.known && map_owner_state(owner) == OWNER_RUNNING)
		owner->credentials = credentials;
	char name[MAP_NAME_SIZE];
	return access_open_own(&owner->credentials, owner->tmp, map_name(owner, name));
}
