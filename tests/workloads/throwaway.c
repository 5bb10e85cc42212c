/*
 * throwaway [--gate] DIRECTORY COUNT [SECONDS]
 *
 * Like a test suite: COUNT times it writes a new program into DIRECTORY, runs it, and deletes it.
 * Each is a copy of this one with a build-id of its own, and uses SECONDS (0) of CPU time in
 * test_case.
 */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "workload.h"

enum {
	BUILD_ID_SIZE = 20
};

NAMED void test_case(double seconds)
{
	spin_for(seconds);
}

static char *find_build_id(char *image, size_t size)
{
	static const struct {
		Elf64_Nhdr header;
		char name[4];
	} note = { { 4, BUILD_ID_SIZE, NT_GNU_BUILD_ID }, "GNU" };
	char *found = memmem(image, size, &note, sizeof(note));
	require(found != NULL, "finding the build-id");
	return found + sizeof(note);
}

static void run_copy(const char *path, const char *image, size_t size, const char *seconds)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0755);
	require(fd >= 0 && write(fd, image, size) == (ssize_t)size && close(fd) == 0, path);
	pid_t child = fork();
	require(child >= 0, "fork");
	if (child == 0) {
		execl(path, path, "--child", seconds, NULL);
		require(0, path);
	}
	int status;
	require(waitpid(child, &status, 0) == child && status == 0 && unlink(path) == 0, path);
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "--child") == 0) {
		test_case(argument(argc, argv, 2, 0));
		return 0;
	}
	wait_at_gate(take_gate(&argc, &argv));
	require(argc > 2, "too few arguments");
	struct stat file;
	int self = open("/proc/self/exe", O_RDONLY);
	require(self >= 0 && fstat(self, &file) == 0, "opening this program");
	char *image = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, self, 0);
	require(image != MAP_FAILED, "reading this program");
	char *build_id = find_build_id(image, file.st_size);
	for (long left = (long)argument(argc, argv, 2, 0); left > 0; left--) {
		char path[4096];
		snprintf(path, sizeof(path), "%s/test-%ld", argv[1], left);
		require(getrandom(build_id, BUILD_ID_SIZE, 0) == BUILD_ID_SIZE, "getrandom");
		run_copy(path, image, file.st_size, argc > 3 ? argv[3] : "0");
	}
	return 0;
}
