/*
 * Reads the --config file and combines it with the command line into the settings. The command line
 * wins over the file, and the file over the defaults.
 */
#pragma once

#include "agent/cli/flags.h"

typedef struct configuration {
	struct record_settings settings; /* borrows from the command line's flags, and from file */
	bool has_target;
	Flags *file;
} Configuration;

/* command is NULL, or the words of the command to run. */
struct error *configuration_load(const Flags *line, char **command, Configuration **configuration);
void configuration_free(Configuration *configuration);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Configuration, configuration_free)

/* The name of a setting that differs and that a reload cannot change, or NULL. */
const char *configuration_fixed_difference(const Configuration *a, const Configuration *b);
