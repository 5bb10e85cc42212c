/*
 * A library to preload into a collector. From its first connection on, calls that change files
 * under $FAULT_DIRECTORY go wrong:
 *
 *   FAULT_SEED   seeds the choices
 *   FAULT_RATE   one call in so many fails, and as many writes are short (0: none)
 *   FAULT_KILL   a pattern for "THREAD CALL PATH"
 *   FAULT_TURN   the process is killed before the call that matches for this time
 *   FAULT_AT_ONCE  1 to start without a connection
 *
 * Each fault is a line on standard error.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum outcome {
	WORKS,
	FAILS,
	IS_SHORT
};

static atomic_bool armed;
static atomic_ulong calls, matches;

static unsigned long setting(const char *name)
{
	return strtoul(getenv(name) ?: "0", NULL, 10);
}

static unsigned long chance(void)
{
	unsigned long mixed = (setting("FAULT_SEED") << 32 | ++calls) * 0x9e3779b97f4a7c15;

	return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 32;
}

static enum outcome on_path(const char *call, const char *path)
{
	const char *directory = getenv("FAULT_DIRECTORY");
	char thread[16] = "";
	char what[PATH_MAX + 64];

	if (!(armed || setting("FAULT_AT_ONCE")) || !directory ||
	    strncmp(path, directory, strlen(directory)) != 0)
		return WORKS;
	prctl(PR_GET_NAME, thread);
	(void)snprintf(what, sizeof(what), "%s %s %s", thread, call, path + strlen(directory));
	if (fnmatch(getenv("FAULT_KILL") ?: "", what, 0) == 0 &&
	    ++matches == setting("FAULT_TURN")) {
		dprintf(STDERR_FILENO, "fault: killed at %s\n", what);
		kill(getpid(), SIGKILL);
	}

	unsigned long rate = setting("FAULT_RATE");
	unsigned long drawn = rate ? chance() % rate : ULONG_MAX;
	if (drawn > 1 || (drawn == 1 && !strstr(call, "write")))
		return WORKS;
	dprintf(STDERR_FILENO, "fault: %s %s\n", drawn ? "short" : "failed", what);
	errno = chance() % 2 ? EIO : ENOSPC;
	return drawn ? IS_SHORT : FAILS;
}

static enum outcome on_file(const char *call, int fd)
{
	char link[32];
	char path[PATH_MAX] = "";

	(void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) < 0 ? WORKS : on_path(call, path);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
	int connection = REAL(accept4)(fd, address, size, flags);

	if (connection >= 0)
		armed = true;
	return connection;
}

ssize_t write(int fd, const void *data, size_t size)
{
	enum outcome outcome = on_file("write", fd);

	return outcome == FAILS
		       ? -1
		       : REAL(write)(fd, data, outcome == IS_SHORT ? (size + 1) / 2 : size);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
	enum outcome outcome = on_file("pwrite", fd);

	return outcome == FAILS
		       ? -1
		       : REAL(pwrite64)(fd, data, outcome == IS_SHORT ? (size + 1) / 2 : size,
					offset);
}

int fsync(int fd)
{
	return on_file("sync", fd) == FAILS ? -1 : REAL(fsync)(fd);
}

int fdatasync(int fd)
{
	return on_file("sync", fd) == FAILS ? -1 : REAL(fdatasync)(fd);
}

int rename(const char *from, const char *to)
{
	return on_path("rename", to) == FAILS ? -1 : REAL(rename)(from, to);
}

int unlink(const char *path)
{
	return on_path("unlink", path) == FAILS ? -1 : REAL(unlink)(path);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
