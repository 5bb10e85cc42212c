/*
 * Runs and stops the command of `record -- COMMAND`. It inherits the descriptors, signal handling
 * and limits that the agent started with.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "shared/error.h"

typedef struct command Command;

/* Forks a child that waits for command_start(). Call it before changing anything it inherits. */
struct error *command_prepare(char **argv, Command **command);

/* Stops it if it still runs, and waits for it. */
void command_free(Command *command);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Command, command_free)

pid_t command_pid(const Command *command);

/* Fails if the program cannot be run. */
struct error *command_start(Command *command);

bool command_has_ended(Command *command);

/* Sends SIGTERM, unless it has got signal_number (0 for none) from the terminal already. */
void command_stop(Command *command, int signal_number);

/*
 * Waits for a command that was stopped, and kills it if it takes too long. Gives its exit status,
 * or 128 + the signal that ended it; but 0 if that is the signal that it was stopped with.
 */
int command_finish(Command *command);
