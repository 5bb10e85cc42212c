/* Parses flags and INI files, and prints --help, all from one table of a program's options. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "shared/error.h"

struct option_spec {
	const char *name;       /* the long flag and the INI key; NULL ends a table */
	const char *letters;    /* short flags, or NULL */
	const char *value_name; /* NULL for a switch */
	const char *help;
	int id; /* the program's own */
};

/* For a program with commands: scope has a bit for each kind that takes the option. */
struct scoped_option {
	unsigned scope;
	struct option_spec option;
};

/* A table of those that are in any of scopes. The caller frees it. */
struct option_spec *options_in_scopes(const struct scoped_option *all, size_t count,
				      unsigned scopes);

/* A switch has the value "true" on the command line. Its errors get the flag's name in front. */
typedef struct error *option_handler(void *context, const struct option_spec *option,
				     const char *value);

/*
 * Calls handler for each flag of argv[1...] in order, and appends to operands (borrowed strings)
 * the other words. The words after "--" go to *command, which is NULL without one. With
 * stop_at_operand, so do the first other word and all after it. An unknown flag is an
 * ERROR_USAGE that suggests the nearest.
 */
struct error *options_parse(const struct option_spec *options, int argc, char **argv,
			    bool stop_at_operand, option_handler *handler, void *context,
			    GPtrArray *operands, char ***command);

void options_print_help(const struct option_spec *options, FILE *out);

/* Finds an INI key, in any letter case and with _ for -; else names it and suggests the nearest. */
struct error *options_find_key(const struct option_spec *options, const char *key,
			       const struct option_spec **option);

/* section is "" before the first one. */
typedef struct error *config_handler(void *context, const char *section, const char *key,
				     const char *value);

/*
 * Calls handler for each key of an INI file, without the quotes around a value; a key alone on its
 * line has the value "true". No two sections have the same name. Errors are ERROR_USAGE, and name
 * file and line.
 */
struct error *config_read(const char *path, config_handler *handler, void *context);

/* The one of names (NULL-ended) that word is most likely a typo of, or NULL if none is near. */
const char *nearest_name(const char *word, const char *const *names);

/* The ERROR_USAGE for a word that is none of commands (NULL-ended). */
struct error *unknown_command(const char *word, const char *const *commands);
