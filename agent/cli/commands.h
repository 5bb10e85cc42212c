/* The agent's command line. */
#pragma once

/* Runs the command that argv names, and returns the exit status. */
int commands_run(int argc, char **argv);
