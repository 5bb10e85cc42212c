#include "agent/record/command.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "shared/files.h"
#include "shared/log.h"

enum {
	GRACE_SECONDS = 5,
	WAIT_STEP_US = 5000,
	SIGNAL_STATUS_BASE = 128,
};

struct command {
	char *name;
	pid_t pid;
	int channel; /* a byte lets the child go on; it answers only with a failed exec's errno */
	bool ended;
	int wait_status;
	int stop_signal;
	int64_t kill_at_us;
};

G_GNUC_NORETURN static void run_child(char **argv, int channel)
{
	char go;
	if (TEMP_FAILURE_RETRY(read(channel, &go, sizeof(go))) == sizeof(go)) {
		execvp(argv[0], argv);
		int errnum = errno;
		send(channel, &errnum, sizeof(errnum), MSG_NOSIGNAL);
	}
	_exit(EXIT_FAILURE);
}

struct error *command_prepare(char **argv, Command **command)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return error_errno(errno, "preparing to run %s", argv[0]);
	g_auto(Fd) own_end = ends[0];
	g_auto(Fd) child_end = ends[1];

	pid_t pid = fork();
	if (pid < 0)
		return error_errno(errno, "forking to run %s", argv[0]);
	if (pid == 0) {
		close(own_end);
		run_child(argv, child_end);
	}
	/* If SIGCHLD was inherited as ignored, the kernel would discard the exit status. */
	(void)signal(SIGCHLD, SIG_DFL);
	*command = g_new0(Command, 1);
	**command =
		(Command){ .name = g_strdup(argv[0]), .pid = pid, .channel = fd_steal(&own_end) };
	return NULL;
}

void command_free(Command *command)
{
	if (!command)
		return;
	close(command->channel);
	command_finish(command);
	g_free(command->name);
	g_free(command);
}

pid_t command_pid(const Command *command)
{
	return command->pid;
}

struct error *command_start(Command *command)
{
	int errnum;
	if (send(command->channel, "", 1, MSG_NOSIGNAL) == 1 &&
	    TEMP_FAILURE_RETRY(read(command->channel, &errnum, sizeof(errnum))) == sizeof(errnum))
		return error_errno(errnum, "cannot run \"%s\"", command->name);
	return NULL;
}

/* Also reaps the command's orphans, whose subreaper the agent may be. */
bool command_has_ended(Command *command)
{
	int status;
	pid_t pid;
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		if (pid == command->pid && !command->ended) {
			command->wait_status = status;
			command->ended = true;
		}
	}
	command->ended |= pid < 0;
	return command->ended;
}

void command_stop(Command *command, int signal_number)
{
	if (command->stop_signal)
		return;
	bool has_it = signal_number && getpgid(command->pid) == getpgrp();
	if (!has_it && command_has_ended(command))
		return;
	command->stop_signal = has_it ? signal_number : SIGTERM;
	command->kill_at_us = g_get_monotonic_time() + (int64_t)GRACE_SECONDS * G_USEC_PER_SEC;
	if (!has_it)
		kill(command->pid, SIGTERM);
}

int command_finish(Command *command)
{
	command_stop(command, 0);
	while (!command_has_ended(command)) {
		if (g_get_monotonic_time() >= command->kill_at_us) {
			log_warning("%s still runs %d s after it was asked to stop: killing it",
				    command->name, GRACE_SECONDS);
			kill(command->pid, SIGKILL);
			command->kill_at_us = INT64_MAX;
		}
		g_usleep(WAIT_STEP_US);
	}
	if (WIFEXITED(command->wait_status))
		return WEXITSTATUS(command->wait_status);
	int signal_number = WTERMSIG(command->wait_status);
	return signal_number == command->stop_signal ? 0 : SIGNAL_STATUS_BASE + signal_number;
}
