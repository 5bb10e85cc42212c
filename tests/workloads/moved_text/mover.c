/* A library that copies the code around a function to other memory at the same address. */
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mover.h"

enum {
	HUGE_PAGE = 2 << 20
};

struct search {
	char *function;
	const char *part, *memory;
};

/* -1 for anonymous memory. */
static int open_memory(const char *memory)
{
	if (strcmp(memory, "memfd") == 0 || strcmp(memory, "hugetlbfs") == 0)
		return memfd_create("text", memory[0] == 'h' ? MFD_HUGETLB : 0);
	return memory[0] == '/' ? open(memory, O_RDWR | O_CREAT, 0700) : -1;
}

static void move(char *start, size_t size, int protection, const char *memory)
{
	const int writable = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
	int fd = open_memory(memory);
	if (fd >= 0 && ftruncate(fd, (off_t)size) != 0)
		abort();
	char *copy = mmap(NULL, size, writable, fd < 0 ? anonymous : MAP_SHARED, fd, 0);
	memcpy(copy, start, size);

	if (fd >= 0) {
		(void)mmap(start, size, protection, MAP_PRIVATE | MAP_FIXED, fd, 0);
	} else if (strcmp(memory, "mremap") == 0) {
		mprotect(copy, size, protection);
		mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
	} else {
		(void)mmap(start, size, writable, anonymous | MAP_FIXED, -1, 0);
		madvise(start, size, MADV_HUGEPAGE);
		memcpy(start, copy, size);
		mprotect(start, size, protection);
	}
}

static int move_segments(struct dl_phdr_info *file, size_t info_size, void *context)
{
	const struct search *search = context;
	bool found = false;
	for (int i = 0; i < file->dlpi_phnum; i++)
		found |=
			(uintptr_t)search->function - file->dlpi_addr - file->dlpi_phdr[i].p_vaddr <
			file->dlpi_phdr[i].p_memsz;

	for (int i = 0; found && i < file->dlpi_phnum; i++) {
		ElfW(Phdr) segment = file->dlpi_phdr[i];
		if (segment.p_type != PT_LOAD ||
		    (!(segment.p_flags & PF_X) && strcmp(search->part, "all") != 0))
			continue;
		size_t page = getpagesize(), before = segment.p_vaddr % page;
		move((char *)file->dlpi_addr + segment.p_vaddr - before,
		     (before + segment.p_memsz + page - 1) / page * page,
		     PROT_READ | (segment.p_flags & PF_X ? PROT_EXEC : PROT_WRITE), search->memory);
	}
	return found;
}

void move_text(void *function, const char *part, const char *memory)
{
	if (strcmp(part, "page") == 0)
		move((char *)function - (uintptr_t)function % HUGE_PAGE, HUGE_PAGE,
		     PROT_READ | PROT_EXEC, memory);
	else
		dl_iterate_phdr(move_segments, &(struct search){ function, part, memory });
}
