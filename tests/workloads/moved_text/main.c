/*
 * main PART MEMORY: moves the text of hot.c, and runs it between two gates. The test builds it.
 * main unload|overwrite LIBRARY: runs other code in anonymous memory where LIBRARY's text was.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "mover.h"

void middle(void);

static void gate(void)
{
	char byte;
	if (write(STDOUT_FILENO, "ready\n", 6) != 6 || read(STDIN_FILENO, &byte, 1) < 0)
		_exit(1);
}

/* Needs no relocation, so it runs anywhere. */
__attribute__((noipa)) static void count(void)
{
	for (volatile int i = 0; i < 10000000; i++)
		continue;
}

static void replace_library(const char *how, const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	char *function = dlsym(library, "middle");
	char *page = function - (uintptr_t)function % getpagesize();
	if (strcmp(how, "unload") == 0)
		dlclose(library);
	(void)mmap(page, getpagesize(), PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	memcpy(function, (void *)count, 64);
	mprotect(page, getpagesize(), PROT_READ | PROT_EXEC);
	gate();
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
		((void (*)(void))function)();
}

int main(int argc, char **argv)
{
	if (strcmp(argv[1], "unload") == 0 || strcmp(argv[1], "overwrite") == 0) {
		replace_library(argv[1], argv[2]);
	} else {
		move_text((void *)middle, argv[1], argv[2]);
		gate();
		middle();
	}
	gate(); /* the agent may be behind, and looks at the process's mappings and memory */
	_exit(0);
}
