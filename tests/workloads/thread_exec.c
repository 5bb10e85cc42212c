/*
 * thread_exec FIRST SECOND: the main thread runs the shell command FIRST and calls getsid once.
 * Then another thread, which exists before the gate opens, execs a shell for SECOND.
 */
#include "workload.h"

static pthread_barrier_t turn;

static void *exec_shell(void *script)
{
	pthread_barrier_wait(&turn);
	execl("/bin/sh", "sh", "-c", script, NULL);
	require(0, "exec");
	return NULL;
}

int main(int argc, char **argv)
{
	int gated = take_gate(&argc, &argv);
	errno = EINVAL;
	require(argc == 3, "arguments");
	pthread_t thread;
	pthread_barrier_init(&turn, NULL, 2);
	require(pthread_create(&thread, NULL, exec_shell, argv[2]) == 0, "pthread_create");
	wait_at_gate(gated);
	require(system(argv[1]) == 0, argv[1]); /* NOLINT(cert-env33-c) */
	getsid(0);
	pthread_barrier_wait(&turn);
	return pthread_join(thread, NULL);
}
