/* Parses the agent's command line, prints its help, and runs one of its subcommands. */
#pragma once

/* Runs the command that argv names, and returns the exit status. */
int subcommands_run(int argc, char **argv);
