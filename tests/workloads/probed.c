/*
 * probed [SCENE...]: plays scenes whose calls are known, for probes. Without arguments it reads the
 * scenes from its input, and prints "done N" after each.
 */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define FUNCTION static __attribute__((noinline, used))
#else
#define FUNCTION static __attribute__((noipa))
#endif
#define MS 1000000L

static long clock_ns(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

FUNCTION int work(int number, const char *text, long c, long d, long e, long f, long g, long h,
		  long i)
{
	STAP_PROBE3(probed, step, (short)number, text, 42);
	return number - 1;
}

FUNCTION void call_work(int count)
{
	char text[] = "some text";
	for (int i = 0; i < count; i++) {
		text[4] = i % 2 ? '\0' : ' ';
		work(i % 2 ? -5 : 7, text, 0x5ec2e7ab1e, 3, 4, 5, 6, 7, 0xabc);
	}
}

FUNCTION void *work_in_thread(void *unused)
{
	call_work(100);
	return NULL;
}

FUNCTION void threads(void)
{
	pthread_t started[4];
	for (int i = 0; i < 4; i++)
		pthread_create(&started[i], NULL, work_in_thread, NULL);
	for (int i = 0; i < 4; i++)
		pthread_join(started[i], NULL);
}

/* The child tells its pid, and plays the next scenes. */
FUNCTION void child(void)
{
	if (fork()) {
		wait(NULL);
		exit(0);
	}
	printf("child %d\n", getpid());
}

/* Works while a child starts and ends. */
FUNCTION void spawn(int count)
{
	if (!fork())
		_exit(0);
	call_work(count);
	wait(NULL);
}

FUNCTION void *allocate_small(void)
{
	return malloc(24);
}

FUNCTION void *allocate_large(void)
{
	return malloc(1000);
}

FUNCTION void allocate(int rounds)
{
	for (int i = 0; i < rounds; i++) {
		free(allocate_small());
		free(allocate_large());
	}
}

FUNCTION void spin(long ns)
{
	for (long end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ns;
	     clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

static jmp_buf way_out;

enum ending {
	RETURN,
	SPIN,
	JUMP,
	EXIT_THREAD,
};

/* With pause, it prints its depth, the time that it surely took, and that its callee at most did.
 */
/* NOLINTNEXTLINE(misc-no-recursion) */
FUNCTION int descend(int depth, long pause, enum ending ending)
{
	long start = clock_ns(CLOCK_MONOTONIC), callee = 0;
	if (depth > 1) {
		descend(depth - 1, pause, ending);
		callee = clock_ns(CLOCK_MONOTONIC) - start;
	} else if (ending == SPIN) {
		spin(100 * MS);
	} else if (ending == JUMP) {
		longjmp(way_out, 1);
	} else if (ending == EXIT_THREAD) {
		pthread_exit(NULL);
	}
	if (pause) {
		nanosleep(&(struct timespec){ 0, pause }, NULL);
		printf("depth %d %ld %ld\n", depth, clock_ns(CLOCK_MONOTONIC) - start, callee);
	}
	return depth;
}

FUNCTION void jump(void)
{
	if (!setjmp(way_out))
		descend(3, 0, JUMP);
}

FUNCTION void *exit_in_call(void *unused)
{
	descend(3, 0, EXIT_THREAD);
	return NULL;
}

FUNCTION void abandon(void)
{
	for (int i = 0; i < 100; i++)
		jump();
	pthread_t thread;
	pthread_create(&thread, NULL, exit_in_call, NULL);
	pthread_join(thread, NULL);
}

/* These two jump to each other, so all their calls have one return address. */
#ifdef __clang__
#define JUMPS FUNCTION
#define JUMP __attribute__((musttail)) return
#else
#define JUMPS FUNCTION __attribute__((optimize("optimize-sibling-calls")))
#define JUMP return
#endif
JUMPS int pong(int count);

/* NOLINTNEXTLINE(misc-no-recursion) */
JUMPS int ping(int count)
{
	if (count <= 1)
		return 0;
	JUMP pong(count);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
JUMPS int pong(int count)
{
	JUMP ping(count - 1);
}

/* NAME, or NAME=NUMBER. */
FUNCTION void play(const char *scene)
{
	const char *equals = strchr(scene, '=');
	int number = equals ? (int)strtol(equals + 1, NULL, 10) : 0;
#define IS(name) (strncmp(scene, name, strlen(name)) == 0)
	if (IS("work"))
		call_work(number);
	else if (IS("threads"))
		threads();
	else if (IS("child"))
		child();
	else if (IS("spawn"))
		spawn(number);
	else if (IS("allocate"))
		allocate(number);
	else if (IS("timed"))
		descend(number, 2 * MS, RETURN);
	else if (IS("nap"))
		for (int i = 0; i < number; i++)
			descend(1, MS / 20, RETURN);
	else if (IS("descend"))
		descend(number, 0, RETURN);
	else if (IS("spin"))
		descend(number, 0, SPIN);
	else if (IS("abandon"))
		abandon();
	else if (IS("ping"))
		ping(number);
	else
		abort();
}

int main(int argc, char **argv)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	for (int i = 1; i < argc; i++)
		play(argv[i]);
	char line[64];
	for (int done = 0;
	     argc == 1 && printf("done %d\n", done) && fgets(line, sizeof(line), stdin); done++)
		play(line);
	return 0;
}
