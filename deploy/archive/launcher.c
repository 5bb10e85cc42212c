/*
 * bin/perfleet-agent of the archive. An ELF file cannot name its loader relative to itself, so this
 * maps lib/ld.so and enters it as the kernel would for
 *
 *	lib/ld.so --inhibit-cache --library-path lib --argv0 ARGV0 lib/perfleet-agent ARGUMENT...
 *
 * There is no execve(), so the process keeps its name, its command line, /proc/self/exe and its
 * file capabilities. The environment is not touched.
 */
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
	SEGMENTS_MAX = 32,
	LOADER_ARGUMENTS = 6,
	NAME_ROOM = 32, /* for what is appended to the archive's directory */
};

/* NOLINTBEGIN(performance-no-int-to-ptr): system calls and the first stack hold plain words. */

#if defined(__x86_64__)
__asm__(".text\n"
	".globl launcher_entry\n"
	"launcher_entry: mov %rsp, %rdi; call launch\n"
	"enter: mov %rdi, %rsp; xor %edx, %edx; xor %ebp, %ebp; jmp *%rsi\n"
	"kernel: mov %rcx, %r10; mov 8(%rsp), %rax; syscall; ret\n");
#elif defined(__aarch64__)
__asm__(".text\n"
	".globl launcher_entry\n"
	"launcher_entry: mov x0, sp; bl launch\n"
	"enter: mov sp, x0; mov x16, x1; mov x0, 0; mov x29, 0; br x16\n"
	"kernel: mov x8, x6; svc 0; ret\n");
#endif

#pragma GCC visibility push(hidden)
_Noreturn void launch(long *stack);
_Noreturn void enter(long *stack, long address);
/* A failure is a negated errno. */
long kernel(long a, long b, long c, long d, long e, long f, long number);
#pragma GCC visibility pop

#define SYSCALL6(number, a, b, c, d, e, f, ...)                                                    \
	kernel((long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f), number)
#define SYSCALL(name, ...) SYSCALL6(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static char library_path[PATH_MAX], loader_path[PATH_MAX], program_path[PATH_MAX];

static size_t length_of(const char *text)
{
	size_t length = 0;
	while (text[length])
		length++;
	return length;
}

static void print(const char *text)
{
	SYSCALL(write, 2, text, length_of(text));
}

static _Noreturn void fail(const char *subject, const char *why)
{
	print("perfleet-agent: ");
	print(subject);
	print(why);
	for (;;)
		SYSCALL(exit_group, 1);
}

static void append(char *text, const char *more)
{
	for (text += length_of(text); *more; more++)
		*text++ = *more;
	*text = '\0';
}

static void remove_last_name(char *path)
{
	size_t length = length_of(path);
	while (length > 0 && path[--length] != '/')
		continue;
	path[length] = '\0';
}

/* /proc/self/exe has symbolic links resolved. */
static void find_paths(void)
{
	long length =
		SYSCALL(readlinkat, AT_FDCWD, "/proc/self/exe", library_path, PATH_MAX - NAME_ROOM);
	if (length <= 0 || length == PATH_MAX - NAME_ROOM)
		fail("/proc/self/exe", " cannot be read: mount /proc\n");
	remove_last_name(library_path);
	remove_last_name(library_path);
	for (const char *at = library_path; *at; at++) {
		if (*at == ':' || *at == ';' || *at == '$')
			fail(library_path,
			     ": the loader takes no path with : ; or $, so move it\n");
	}
	append(library_path, "/lib");
	append(loader_path, library_path);
	append(loader_path, "/ld.so");
	append(program_path, library_path);
	append(program_path, "/perfleet-agent");
}

/* With file capabilities, whoever can supply the libraries would get those too. */
static void require_owned_by_root(void)
{
	static char path[PATH_MAX];
	static struct stat status;
	append(path, library_path);
	for (;; remove_last_name(path)) {
		const char *name = *path ? path : "/";
		if (SYSCALL(newfstatat, AT_FDCWD, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
		    status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH))
			fail(name, " must belong to root and be writable by nobody else, since the "
				   "program has file capabilities\n");
		if (!*path)
			return;
	}
}

static void map_segment(long fd, long base, const Elf64_Phdr *segment, size_t page)
{
	size_t skip = segment->p_vaddr % page;
	int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
			 (segment->p_flags & PF_X ? PROT_EXEC : 0);
	if (SYSCALL(mmap, base + segment->p_vaddr - skip, segment->p_filesz + skip, protection,
		    MAP_PRIVATE | MAP_FIXED, fd, segment->p_offset - skip) < 0)
		fail(loader_path, " cannot be mapped: is its file system mounted noexec?\n");
	/* The zeros that follow the file's bytes. Whole pages of them are anonymous memory. */
	size_t end = base + segment->p_vaddr + segment->p_filesz;
	for (; segment->p_memsz > segment->p_filesz && end % page; end++)
		*(volatile char *)end = 0;
}

/* Returns its header, which its first segment holds. */
static const Elf64_Ehdr *map_loader(size_t page)
{
	static Elf64_Ehdr header;
	static Elf64_Phdr segments[SEGMENTS_MAX];
	long fd = SYSCALL(openat, AT_FDCWD, loader_path, O_RDONLY | O_CLOEXEC);
	if (SYSCALL(pread64, fd, &header, sizeof(header), 0) != sizeof(header) ||
	    header.e_type != ET_DYN || header.e_phnum > SEGMENTS_MAX ||
	    SYSCALL(pread64, fd, segments, sizeof(segments), header.e_phoff) != sizeof(segments))
		fail(loader_path, " is missing or damaged: unpack the whole archive, and make a "
				  "symbolic link to bin/perfleet-agent instead of a copy\n");

	size_t size = 0;
	for (int i = 0; i < header.e_phnum; i++) {
		if (segments[i].p_type == PT_LOAD)
			size = segments[i].p_vaddr + segments[i].p_memsz;
	}
	long base = SYSCALL(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (base < 0)
		fail(loader_path, " cannot be mapped\n");
	for (int i = 0; i < header.e_phnum; i++) {
		if (segments[i].p_type == PT_LOAD)
			map_segment(fd, base, &segments[i], page);
	}
	SYSCALL(close, fd);
	return (const Elf64_Ehdr *)base;
}

/* The kernel always passes the types that are asked for here. */
static uint64_t *auxiliary(long *vector, uint64_t type)
{
	Elf64_auxv_t *entry = (Elf64_auxv_t *)vector;
	while (entry->a_type != type)
		entry++;
	return &entry->a_un.a_val;
}

/* The stack holds argc, the arguments and NULL, the environment and NULL, and then the vector. */
void launch(long *stack)
{
	long *vector = stack + 1 + stack[0] + 1;
	while (*vector++)
		continue;
	if (stack[0] == 0)
		fail("argv[0]", " is missing\n");
	find_paths();
	if (*auxiliary(vector, AT_SECURE))
		require_owned_by_root();

	const Elf64_Ehdr *loader = map_loader(*auxiliary(vector, AT_PAGESZ));
	long entry = (long)loader + (long)loader->e_entry;
	*auxiliary(vector, AT_PHDR) = (uint64_t)loader + loader->e_phoff;
	*auxiliary(vector, AT_PHNUM) = loader->e_phnum;
	*auxiliary(vector, AT_ENTRY) = entry;

	const long *end = (long *)auxiliary(vector, AT_NULL) + 1;
	long *start = __builtin_alloca_with_align((end - stack + LOADER_ARGUMENTS) * sizeof(long),
						  16 * CHAR_BIT);
	long *out = start;
	*out++ = stack[0] + LOADER_ARGUMENTS;
	*out++ = (long)loader_path;
	*out++ = (long)"--inhibit-cache";
	*out++ = (long)"--library-path";
	*out++ = (long)library_path;
	*out++ = (long)"--argv0";
	*out++ = stack[1];
	*out++ = (long)program_path;
	for (const volatile long *in = stack + 2; in < end; in++)
		*out++ = *in;
	enter(start, entry);
}

/* NOLINTEND(performance-no-int-to-ptr) */
