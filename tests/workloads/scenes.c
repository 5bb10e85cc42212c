/*
 * scenes SECONDS SCENE...: spends SECONDS of CPU time in each scene, whose stack is known. It is
 * built without frame pointers. main calls play, which calls scene_NAME for each.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "workload.h"

static double seconds;
static volatile sig_atomic_t handled;

/* Copied to anonymous memory, they stand for a JIT's code: frame pointers, and no CFI. */
typedef void generated_code(void *argument, long rounds);
__attribute__((visibility("hidden"))) extern const char calling_code[], misleading_code[],
	generated_end[];

__asm__(".pushsection .rodata\n"
	".balign 16\n"
#if defined(__x86_64__)
	/* Calls argument. */
	"calling_code: push %rbp; mov %rsp, %rbp; sub $48, %rsp; call *%rdi; leave; ret\n"
	/* Counts down rounds while its frame pointer points to argument, and rax holds that. */
	"misleading_code: push %rbp; mov %rdi, %rbp; mov (%rdi), %rax\n"
	"1: dec %rsi; jnz 1b; pop %rbp; ret\n"
#elif defined(__aarch64__)
	"calling_code: stp x29, x30, [sp, -64]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 64; ret\n"
	"misleading_code: mov x9, x29; mov x10, x30; mov x29, x0; ldr x30, [x0]\n"
	"1: subs x1, x1, 1; b.ne 1b; mov x29, x9; ret x10\n"
#else
	"calling_code: misleading_code:\n"
#endif
	"generated_end:\n"
	".popsection");

NAMED generated_code *generate(const char *code)
{
	size_t size = (uintptr_t)generated_end - (uintptr_t)code;
	char *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(copy != MAP_FAILED, "mmap");
	memcpy(copy, code, size);
	require(mprotect(copy, 4096, PROT_READ | PROT_EXEC) == 0, "mprotect");
	__builtin___clear_cache(copy, copy + size);
	return (generated_code *)copy;
}

INLINE int is_before(double end)
{
	return clock_seconds(CLOCK_THREAD_CPUTIME_ID) < end;
}

INLINE double scene_end(void)
{
	return clock_seconds(CLOCK_THREAD_CPUTIME_ID) + seconds;
}

NAMED void work(void)
{
	spin_for(seconds);
}

/* Compilers describe a frame that is realigned and of varying size with expressions. */
NAMED void realigned(size_t size, int a, int b, int c, int d, int e, int on_the_stack)
{
	_Alignas(128) char aligned[128];
	char *varying = __builtin_alloca(size);
	__asm__ volatile("" : : "r"(aligned), "r"(varying), "r"(on_the_stack) : "memory");
	work();
}

NAMED void scene_plain(void)
{
	realigned(100, 0, 0, 0, 0, 0, 0);
}

NAMED int compare(const void *a, const void *b)
{
	work();
	return 0;
}

NAMED void scene_libc(void)
{
	int pair[2] = { 0 };
	qsort(pair, 2, sizeof(*pair), compare);
}

NAMED void scene_vdso(void)
{
	for (double end = scene_end(); is_before(end);)
		for (int i = 0; i < 2000; i++)
			clock_seconds(CLOCK_MONOTONIC);
}

/* The function is so short that its stub in the PLT gets a good share. */
NAMED void scene_plt(void)
{
	for (double end = scene_end(); is_before(end);)
		for (int i = 0; i < 100000; i++)
			(void)pthread_getconcurrency();
}

NAMED void handler(int number)
{
	work();
	handled = 1;
}

/* A leaf, so on arm64 only the interrupted registers tell who called it. */
NAMED void interrupted(void)
{
	while (!handled)
		continue;
}

NAMED void scene_signal(void)
{
	handled = 0;
	require(sigaction(SIGVTALRM, &(struct sigaction){ .sa_handler = handler }, NULL) == 0 &&
			setitimer(ITIMER_VIRTUAL, &(struct itimerval){ .it_value.tv_usec = 10000 },
				  NULL) == 0,
		"a timer");
	interrupted();
}

NAMED void scene_jit(void)
{
	generate(calling_code)((void *)work, 0);
}

NAMED void *thread_main(void *unused)
{
	work();
	return NULL;
}

NAMED void scene_thread(void)
{
	pthread_t thread;
	require(pthread_create(&thread, NULL, thread_main, NULL) == 0, "pthread_create");
	pthread_join(thread, NULL);
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is the point. */
NAMED void descend(int levels)
{
	char frame[100];
	__asm__ volatile("" : : "r"(frame) : "memory");
	if (levels > 1)
		descend(levels - 1);
	else
		work();
}

/* 300 frames, in more than 32 KiB. */
NAMED void scene_deep(void)
{
	descend(300);
}

NAMED void scene_sleep(void)
{
	usleep((useconds_t)(seconds * 1e6));
}

/* Has $SECRET all over its stack and in a register, where an unwinder may take it for a frame. */
NAMED void hold_secret(generated_code *mislead)
{
	_Alignas(16) char copies[1024];
	const char *secret = getenv("SECRET");
	require(secret && *secret, "SECRET");
	for (size_t i = 0; i < sizeof(copies); i++)
		copies[i] = secret[i % strlen(secret)];
	for (double end = scene_end(); is_before(end);)
		mislead(copies, 1000000);
}

NAMED void scene_secret(void)
{
	hold_secret(generate(misleading_code));
}

/* The kernel writes no record for mremap(), so this code lies in no mapping that is known. */
NAMED void scene_moved(void)
{
	void *place = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(place != MAP_FAILED && mremap((void *)generate(misleading_code), 4096, 4096,
					      MREMAP_MAYMOVE | MREMAP_FIXED, place) == place,
		"mremap");
	hold_secret((generated_code *)place);
}

NAMED void play(const char *name)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} scenes[] = {
		{ "plain", scene_plain },   { "libc", scene_libc },     { "vdso", scene_vdso },
		{ "plt", scene_plt },       { "signal", scene_signal }, { "jit", scene_jit },
		{ "thread", scene_thread }, { "deep", scene_deep },     { "sleep", scene_sleep },
		{ "secret", scene_secret }, { "moved", scene_moved },
	};
	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++) {
		if (strcmp(name, scenes[i].name) == 0) {
			scenes[i].run();
			return;
		}
	}
	errno = EINVAL;
	require(0, name);
}

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	seconds = argument(argc, argv, 1, 1);
	for (int i = 2; i < argc; i++)
		play(argv[i]);
	return 0;
}
