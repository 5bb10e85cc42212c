/*
 * jit [--gate] STEP...: a JIT compiler that follows a script. Its functions lie in numbered slots,
 * at the same addresses in every run. While one runs, the thread bears its name, so every sample
 * tells which name is right. The steps:
 *
 *   map, dump, counter-dump   announce code in /tmp/perf-PID.map, or in ./jit-PID.dump
 *   load SLOT NAME            make a function
 *   move FROM TO              move one
 *   run SLOT MILLISECONDS     run one. It spends some of the time in its callee, called_back
 *   churn COUNT MILLISECONDS  make and run COUNT functions in turn, all in slot 0
 *   fill COUNT                announce COUNT functions that never run
 *   hold, flush               keep announcements in a buffer, and write them
 *   snapshot                  write the map anew with the present functions, as a JVM does
 *   wait                      print "waiting N", and wait for a byte on standard input
 *   fork                      print "child PID". The child goes on, without the parent's files
 *   exec PROGRAM ARGUMENT...
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "workload.h"

#define CODE_ADDRESS UINT64_C(0x20000000)

enum {
	SLOTS = 64,
	SLOT_SIZE = 256,
	NAME_SIZE = 16,
};

/* Both count their first argument down, and then call their second. */
#ifdef __aarch64__
static const uint32_t template[] = { 0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1,
				     0xd63f0020, 0xa8c17bfd, 0xd65f03c0 };
#else
static const uint8_t template[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf,
				    0x75, 0xfb, 0xff, 0xd6, 0x5d, 0xc3 };
#endif

static char *code;
static char names[SLOTS][NAME_SIZE];
static FILE *map, *dump;
static uint64_t loads;
static int by_counter, holding;

static uint64_t address_of(uint64_t slot)
{
	return CODE_ADDRESS + slot * SLOT_SIZE;
}

static uint64_t read_counter(void)
{
#ifdef __aarch64__
	uint64_t counter;
	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(counter));
	return counter;
#else
	return __builtin_ia32_rdtsc();
#endif
}

static uint64_t stamp(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return by_counter ? read_counter() : (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static FILE *open_log(const char *before, const char *after)
{
	static char buffers[2][1 << 16];
	char path[64];
	(void)snprintf(path, sizeof(path), "%s-%d.%s", before, getpid(), after);
	FILE *log = fopen(path, "w+e");
	require(log && setvbuf(log, buffers[*after == 'm'], _IOFBF, sizeof(buffers[0])) == 0, path);
	return log;
}

static void put(const void *data, size_t size)
{
	require(fwrite(data, size, 1, dump) == 1, "the jitdump");
}

static void open_dump(void)
{
	dump = open_log("jit", "dump");
	put((uint32_t[]){ 0x4a695444, 1, 40, 0, 0, getpid() }, 24);
	put((uint64_t[]){ stamp(), by_counter }, 16);
	require(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED,
		"the jitdump's marker");
}

static void put_record_start(uint32_t type, size_t size)
{
	put((uint32_t[]){ type, 24 + size }, 8);
	put((uint64_t[]){ stamp() }, 8);
	put((uint32_t[]){ getpid(), getpid() }, 8);
}

static void put_line(uint64_t slot, const char *name)
{
	require(fprintf(map, "%" PRIx64 " %zx %s\n", address_of(slot), sizeof(template), name) > 0,
		"the map");
}

static void announce(uint64_t slot, const char *name)
{
	if (map)
		put_line(slot, name);
	if (!dump)
		return;
	put_record_start(0, 32 + strlen(name) + 1 + sizeof(template));
	put((uint64_t[]){ address_of(slot), address_of(slot), sizeof(template), loads++ }, 32);
	put(name, strlen(name) + 1);
	put(template, sizeof(template));
}

static void flush(void)
{
	require(holding || fflush(NULL) == 0, "flushing");
}

static void install(uint64_t slot, const char *name)
{
	char *at = memcpy(code + slot * SLOT_SIZE, template, sizeof(template));
	__builtin___clear_cache(at, at + sizeof(template));
	(void)snprintf(names[slot], NAME_SIZE, "%s", name);
}

static void load(uint64_t slot, const char *name)
{
	install(slot, name);
	announce(slot, name);
	flush();
}

static void move(uint64_t from, uint64_t to)
{
	char name[NAME_SIZE];
	install(to, memcpy(name, names[from], NAME_SIZE));
	names[from][0] = '\0';
	put_record_start(1, 40);
	put((uint64_t[]){ address_of(to), address_of(from), address_of(to), sizeof(template), 0 },
	    40);
}

NAMED void called_back(void)
{
	for (volatile int i = 0; i < 30000; i++)
		continue;
}

NAMED void run(uint64_t slot, double milliseconds)
{
	void (*function)(uint64_t, void (*)(void)) = (void *)(code + slot * SLOT_SIZE);
	double end = clock_seconds(CLOCK_THREAD_CPUTIME_ID) + milliseconds / 1000;
	prctl(PR_SET_NAME, names[slot]);
	while (clock_seconds(CLOCK_THREAD_CPUTIME_ID) < end)
		function(200000, called_back);
}

static void churn(uint64_t count, double milliseconds)
{
	for (uint64_t i = 0; i < count; i++) {
		char name[NAME_SIZE];
		(void)snprintf(name, sizeof(name), "turn_%u", (unsigned)i);
		load(0, name);
		run(0, milliseconds);
	}
}

static void snapshot(void)
{
	map = open_log("/tmp/perf", "map");
	for (int slot = 0; slot < SLOTS; slot++)
		if (*names[slot])
			put_line(slot, names[slot]);
	require(fclose(map) == 0, "the map");
	map = NULL;
}

static void wait_for_test(void)
{
	static int count;
	char byte;
	require(dprintf(STDOUT_FILENO, "waiting %d\n", ++count) > 0 &&
			read(STDIN_FILENO, &byte, 1) >= 0,
		"waiting");
}

static void go_on_in_child(void)
{
	pid_t child = fork();
	int status = 0;
	map = dump = NULL;
	if (child == 0)
		return;
	require(child > 0 && dprintf(STDOUT_FILENO, "child %d\n", child) > 0 &&
			waitpid(child, &status, 0) == child,
		"the child");
	_exit(status != 0);
}

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

/* Returns the number of words that the step has. */
static int take_step(char **words)
{
	if (!strcmp(*words, "load"))
		return load(number(words[1]), words[2]), 3;
	if (!strcmp(*words, "move"))
		return move(number(words[1]), number(words[2])), 3;
	if (!strcmp(*words, "run"))
		return run(number(words[1]), strtod(words[2], NULL)), 3;
	if (!strcmp(*words, "churn"))
		return churn(number(words[1]), strtod(words[2], NULL)), 3;
	if (!strcmp(*words, "fill")) {
		for (uint64_t i = 0, count = number(words[1]); i < count; i++)
			announce(SLOTS + i, "never_runs");
		return 2;
	}
	by_counter |= !strcmp(*words, "counter-dump");
	if (!strcmp(*words, "map"))
		map = open_log("/tmp/perf", "map");
	else if (strstr(*words, "dump"))
		open_dump();
	else if (!strcmp(*words, "hold") || !strcmp(*words, "flush"))
		holding = **words == 'h';
	else if (!strcmp(*words, "snapshot"))
		snapshot();
	else if (!strcmp(*words, "wait"))
		wait_for_test();
	else if (!strcmp(*words, "fork"))
		go_on_in_child();
	else
		require(!strcmp(*words, "exec") && execv(words[1], words + 1) == 0, *words);
	return 1;
}

int main(int argc, char **argv)
{
	int gated = take_gate(&argc, &argv);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the same address in every run. */
	code = mmap((void *)CODE_ADDRESS, (size_t)SLOTS * SLOT_SIZE,
		    PROT_READ | PROT_WRITE | PROT_EXEC,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	require(code != MAP_FAILED, "mmap");
	wait_at_gate(gated);
	for (int at = 1; at < argc; flush())
		at += take_step(argv + at);
	return 0;
}
