#include "agent/symbols/jit/owner.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "agent/capture/kernel_files.h"
#include "agent/delivery/host_clock.h"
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
static bool read_birth(uint32_t pid, uint64_t *birth, bool *running)
{
	g_autofree char *text = kernel_file_text("/proc/%u/stat", pid);
	const char *name_end = text ? strrchr(text, ')') : NULL;
	if (!name_end || !name_end[1])
		return false;
	g_auto(GStrv) fields = g_strsplit(name_end + 2, " ", STAT_START + 2);
	if (g_strv_length(fields) <= STAT_START)
		return false;
	*birth = g_ascii_strtoull(fields[STAT_START], NULL, 10);
	*running = *fields[STAT_STATE] != 'Z' || !g_str_equal(fields[STAT_THREADS], "1");
	return true;
}

static uint64_t birth_time(uint64_t birth)
{
	/* As /proc counts: in the agent's time namespace, and past any preloaded library. */
	struct timespec boot;
	uint64_t now = host_clock_now();
	syscall(SYS_clock_gettime, CLOCK_BOOTTIME, &boot);
	int64_t age = boot.tv_sec * NS_PER_SECOND + boot.tv_nsec -
		      (int64_t)birth * (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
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

bool owner_open(struct owner *owner, uint32_t pid, uint64_t time)
{
	*owner = (struct owner){ .pid = pid, .tmp = -1 };
	bool running;
	if (!read_birth(pid, &owner->birth, &running))
		return false;
	owner->started = birth_time(owner->birth);
	if (owner->started > time) {
		owner->birth = 0;
		return false;
	}
	owner->inner_pid = read_inner_pid(pid);
	owner->monotonic_shift = host_clock_shift_of(pid);
	owner->reader = reader_of_process(pid);
	g_auto(Fd) root = access_open_root(pid);
	/* The kernel would follow a link from the agent's root. */
	owner->tmp = openat(root, "tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (owner_state(owner) != OWNER_SUCCEEDED)
		return true;
	owner_close(owner);
	return false;
}

void owner_close(struct owner *owner)
{
	fd_close(g_steal_fd(&owner->tmp));
}

enum owner_state owner_state(const struct owner *owner)
{
	uint64_t birth;
	bool running;
	if (!read_birth(owner->pid, &birth, &running))
		return OWNER_ENDED;
	if (birth != owner->birth)
		return OWNER_SUCCEEDED;
	return running ? OWNER_RUNNING : OWNER_ENDED;
}

static const char *map_name(const struct owner *owner, char name[MAP_NAME_SIZE])
{
	(void)snprintf(name, MAP_NAME_SIZE, "perf-%u.map", owner->inner_pid);
	return name;
}

bool owner_stat_map(const struct owner *owner, struct stat *map)
{
	char name[MAP_NAME_SIZE];
	return owner->tmp >= 0 &&
	       fstatat(owner->tmp, map_name(owner, name), map, AT_SYMLINK_NOFOLLOW) == 0;
}

int owner_open_map(struct owner *owner)
{
	/* A server may have dropped its rights since it started. */
	struct reader reader = reader_of_process(owner->pid);
	if (reader.known && owner_state(owner) == OWNER_RUNNING)
		owner->reader = reader;
	char name[MAP_NAME_SIZE];
	return access_open_own(&owner->reader, owner->tmp, map_name(owner, name));
}
