/*
 * Usage: switches [--gate] SCENE N [WORK]
 *   rally   "server" and "player" wake each other N times on one CPU. Of four sleeps of the server,
 *           three are in often() and one is in seldom(). Four times it naps 20 ms, in rare_nap().
 *           Both compute for WORK steps in each turn.
 *   wakers  N times, the main thread is woken by a timer, by a pipe and by a local packet.
 *   spin    three threads each use N ms of one CPU.
 * It prints "done SECONDS". With --gate, its threads then sleep until standard input ends.
 */
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "workload.h"

static long rounds, work;
static int gated, there[2], back[2], packets;
static pthread_barrier_t finish;

INLINE void nap(long ms)
{
	nanosleep(&(struct timespec){ 0, ms * 1000000 }, NULL);
}

INLINE void put(int fd)
{
	require(write(fd, "x", 1) == 1, "write");
}

INLINE void get(int fd)
{
	char byte;
	require(read(fd, &byte, 1) == 1, "read");
}

INLINE void compute(void)
{
	uint64_t state = 1;
	for (long i = 0; i < work; i++) {
		state = state * 6364136223846793005U + 1;
		__asm__ volatile("" : "+r"(state));
	}
}

NAMED void often(void)
{
	get(back[0]);
}

NAMED void seldom(void)
{
	get(back[0]);
}

NAMED void rare_nap(void)
{
	nap(20);
}

static void serve(void)
{
	for (long i = 0; i < rounds; i++) {
		compute();
		put(there[1]);
		if (i % 4)
			often();
		else
			seldom();
		if (i % (rounds / 4) == rounds / 8)
			rare_nap();
	}
}

static void play(void)
{
	for (long i = 0; i < rounds; i++) {
		get(there[0]);
		compute();
		put(back[1]);
	}
}

NAMED void await_timer(void)
{
	nap(2);
}

NAMED void await_pipe(void)
{
	get(back[0]);
}

NAMED void await_packet(void)
{
	get(packets);
}

static void be_woken(void)
{
	for (long i = 0; i < rounds; i++) {
		await_timer();
		put(there[1]);
		await_pipe();
		await_packet();
	}
}

static void wake(void)
{
	for (long i = 0; i < rounds; i++) {
		get(there[0]);
		nap(5);
		put(back[1]);
		nap(5);
		put(packets);
	}
}

NAMED void spin(void)
{
	spin_for((double)rounds / 1000);
}

struct role {
	const char *name;
	void (*act)(void);
};

static void *act(void *data)
{
	const struct role *role = data;
	prctl(PR_SET_NAME, role->name);
	role->act();
	pthread_barrier_wait(&finish);
	while (gated)
		pause();
	return NULL;
}

/* A socket that sends to itself. */
static int open_packets(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	require(bind(fd, (struct sockaddr *)&address, size) == 0 &&
			getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
			connect(fd, (struct sockaddr *)&address, size) == 0,
		"socket");
	return fd;
}

/* Threads that do not preempt each other always wait where they block. */
static void share_one_cpu(void)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	require(sched_setaffinity(0, sizeof(cpus), &cpus) == 0 &&
			sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 }) == 0,
		"scheduling");
}

int main(int argc, char **argv)
{
	static struct {
		const char *name;
		int count;
		struct role roles[3];
	} scenes[] = {
		{ "rally", 2, { { "server", serve }, { "player", play } } },
		{ "wakers", 2, { { "woken", be_woken }, { "waker", wake } } },
		{ "spin", 3, { { "spinner", spin }, { "spinner", spin }, { "spinner", spin } } },
	};
	gated = take_gate(&argc, &argv);
	errno = EINVAL;
	require(argc >= 3, "arguments");
	size_t scene = 0;
	while (strcmp(scenes[scene].name, argv[1]) != 0)
		require(++scene < sizeof(scenes) / sizeof(*scenes), "scene");
	rounds = (long)argument(argc, argv, 2, 0);
	work = (long)argument(argc, argv, 3, 0);
	require(pipe(there) == 0 && pipe(back) == 0, "pipe");
	if (scenes[scene].roles[0].act == be_woken)
		packets = open_packets();
	share_one_cpu();
	pthread_barrier_init(&finish, NULL, scenes[scene].count + 1);
	wait_at_gate(gated);

	double start = clock_seconds(CLOCK_MONOTONIC);
	pthread_t thread;
	for (int i = 0; i < scenes[scene].count; i++)
		require(pthread_create(&thread, NULL, act, &scenes[scene].roles[i]) == 0, "thread");
	pthread_barrier_wait(&finish);
	printf("done %.6f\n", clock_seconds(CLOCK_MONOTONIC) - start);
	(void)fflush(stdout);
	for (char byte; gated && read(STDIN_FILENO, &byte, 1) > 0;)
		continue;
	return 0;
}
