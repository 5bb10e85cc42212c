/*
 * Blocks one thread in each kind of wait, and ends when its input does. It prints "ready" once all
 * have started. The function wait_in_NAME does the waiting. Files go to the current directory.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* The result is used after the call, which therefore is no tail call. */
#define WAIT(name, call)                                                                           \
	static __attribute__((noinline)) void *wait_in_##name(void *unused)                        \
	{                                                                                          \
		pthread_setname_np(pthread_self(), #name);                                         \
		result = (long)(call);                                                             \
		return NULL;                                                                       \
	}

static _Thread_local volatile long result;
static _Thread_local char byte;
static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t of_pool = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_t first_thread;
static sem_t semaphore;
static struct flock whole_file = { .l_type = F_WRLCK };
static struct sockaddr_in address;

static int open_file(void)
{
	return open("locked", O_RDWR | O_CREAT, 0600);
}

static int bound_socket(int type, struct sockaddr_in *bound)
{
	int fd = socket(AF_INET, type, 0);
	socklen_t size = sizeof(*bound);

	*bound = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	if (bind(fd, (struct sockaddr *)bound, size) ||
	    getsockname(fd, (struct sockaddr *)bound, &size) ||
	    (type == SOCK_STREAM && listen(fd, 0)))
		abort();
	return fd;
}

static int new_socket(int type)
{
	struct sockaddr_in bound;

	return bound_socket(type, &bound);
}

/* The listener never accepts, and its backlog is then full. */
static int connected_socket(struct sockaddr_in *peer)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	bound_socket(SOCK_STREAM, peer);
	if (connect(fd, (struct sockaddr *)peer, sizeof(*peer)))
		abort();
	return fd;
}

static int silent_peer(void)
{
	struct sockaddr_in peer;

	return connected_socket(&peer);
}

static int unix_socket(void)
{
	int ends[2];

	return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : ends[0];
}

static int pipe_end(int end)
{
	int ends[2];

	return pipe(ends) ? -1 : ends[end];
}

static int terminal(void)
{
	int ends[2];

	return openpty(&ends[0], &ends[1], NULL, NULL, NULL) ? -1 : ends[1];
}

static int ring(void)
{
	return (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });
}

/* The child ends with the input too. */
static __attribute__((noinline)) pid_t child(void)
{
	pid_t pid = fork();

	if (pid == 0)
		_exit(poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, -1) < 0);
	return pid;
}

static char plenty[64 << 20];

WAIT(mutex, pthread_mutex_lock(&held))
WAIT(condition, pthread_mutex_lock(&of_pool) ?: pthread_cond_wait(&work, &of_pool))
WAIT(semaphore, sem_wait(&semaphore))
WAIT(join, pthread_join(first_thread, NULL))
WAIT(flock, flock(open_file(), LOCK_EX))
WAIT(fcntl, fcntl(open_file(), F_OFD_SETLKW, &whole_file))
WAIT(tcp_read, read(silent_peer(), &byte, 1))
WAIT(tcp_write, write(silent_peer(), plenty, sizeof(plenty)))
WAIT(udp, recv(new_socket(SOCK_DGRAM), &byte, 1, 0))
WAIT(unix_read, read(unix_socket(), &byte, 1))
WAIT(unix_write, write(unix_socket(), plenty, sizeof(plenty)))
WAIT(accept, accept(new_socket(SOCK_STREAM), NULL, NULL))
WAIT(connect,
     connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof(address)))
WAIT(pipe_read, read(pipe_end(0), &byte, 1))
WAIT(pipe_write, write(pipe_end(1), plenty, sizeof(plenty)))
WAIT(terminal, read(terminal(), &byte, 1))
WAIT(sleep, nanosleep(&(struct timespec){ 3600 }, NULL))
WAIT(timerfd, read(timerfd_create(CLOCK_MONOTONIC, 0), plenty, sizeof(uint64_t)))
WAIT(poll, poll(&(struct pollfd){ pipe_end(0), POLLIN }, 1, -1))
WAIT(select, select(0, NULL, NULL, NULL, NULL))
WAIT(epoll, epoll_wait(epoll_create1(0), &(struct epoll_event){ 0 }, 1, -1))
WAIT(io_uring, syscall(SYS_io_uring_enter, ring(), 0, 1, IORING_ENTER_GETEVENTS, NULL, 0))
WAIT(waitpid, waitpid(child(), NULL, 0))
WAIT(pause, pause())

int main(void)
{
	void *(*const waits[])(void *) = {
		wait_in_mutex,   wait_in_condition, wait_in_semaphore,  wait_in_join,
		wait_in_flock,   wait_in_fcntl,     wait_in_tcp_read,   wait_in_tcp_write,
		wait_in_udp,     wait_in_unix_read, wait_in_unix_write, wait_in_accept,
		wait_in_connect, wait_in_pipe_read, wait_in_pipe_write, wait_in_terminal,
		wait_in_sleep,   wait_in_timerfd,   wait_in_poll,       wait_in_select,
		wait_in_epoll,   wait_in_io_uring,  wait_in_waitpid,    wait_in_pause,
	};
	pthread_t thread;

	connected_socket(&address);
	if (pthread_mutex_lock(&held) || sem_init(&semaphore, 0, 0) ||
	    flock(open_file(), LOCK_EX) || fcntl(open_file(), F_OFD_SETLK, &whole_file))
		return 1;
	for (size_t i = 0; i < sizeof(waits) / sizeof(*waits); i++) {
		if (pthread_create(i ? &thread : &first_thread, NULL, waits[i], NULL))
			return 1;
	}
	if (puts("ready") < 0 || fflush(stdout))
		return 1;
	return getchar() != EOF;
}
