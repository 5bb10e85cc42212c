/*
 * mappings [--gate] dead|live|plugins COUNT [SECONDS [CHILDREN]]
 *
 * Maps COUNT pages of code at new addresses, and runs none of them. They are unmapped at once
 * (dead), stay (live), or are pages of this program's file that are unmapped at once (plugins).
 * Then it loads libz and spends SECONDS (1) in its crc32, and as long in old_code. With CHILDREN,
 * so many forks share that time, one after another, and each maps one more page.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef unsigned long checksum_function(unsigned long, const void *, unsigned);

NAMED void old_code(double seconds)
{
	spin_for(seconds);
}

NAMED void run(checksum_function *checksum, double seconds)
{
	static char buffer[1 << 20];
	double end = clock_seconds(CLOCK_THREAD_CPUTIME_ID) + seconds;
	while (clock_seconds(CLOCK_THREAD_CPUTIME_ID) < end)
		checksum(0, buffer, sizeof(buffer));
	old_code(seconds);
}

/* Downwards, as the kernel hands out addresses, and with gaps, so that none merge. */
NAMED void map_pages(const char *kind, long count)
{
	long page = sysconf(_SC_PAGESIZE);
	int file = strcmp(kind, "plugins") == 0 ? open("/proc/self/exe", O_RDONLY) : -1;
	char *base = mmap(NULL, (2 * count + 1) * page, PROT_NONE, RESERVED, -1, 0);
	require(base != MAP_FAILED, "reserving addresses");
	for (long i = count; i > 0; i--) {
		char *at = base + (2 * i - 1) * page;
		int flags = MAP_FIXED | (file < 0 ? RESERVED : MAP_PRIVATE);
		require(mmap(at, page, PROT_READ | PROT_EXEC, flags, file, 0) == at, "mmap");
		if (strcmp(kind, "live") != 0)
			require(mmap(at, page, PROT_NONE, MAP_FIXED | RESERVED, -1, 0) == at,
				"unmapping");
		if (i % 500 == 0)
			usleep(5000); /* so that the rings lose nothing */
	}
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	require(argc > 2, "too few arguments");
	map_pages(argv[1], (long)argument(argc, argv, 2, 0));

	void *library = dlopen("libz.so.1", RTLD_NOW);
	require(library != NULL, "libz");
	checksum_function *checksum = (checksum_function *)dlsym(library, "crc32");
	double seconds = argument(argc, argv, 3, 1);
	int children = (int)argument(argc, argv, 4, 0);
	if (!children)
		run(checksum, seconds);
	for (int i = 0; i < children; i++) {
		pid_t child = fork();
		require(child >= 0, "fork");
		if (child == 0) {
			map_pages("live", 1);
			run(checksum, seconds / children);
			_exit(0);
		}
		require(waitpid(child, NULL, 0) == child, "waitpid");
	}
	return 0;
}
