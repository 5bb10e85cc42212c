#include "agent/cli/subcommands.h"

#include <errno.h>

#include "agent/cli/check.h"
#include "agent/cli/configuration.h"
#include "agent/import/import.h"
#include "agent/record/recorder.h"
#include "shared/log.h"

#define PROGRAM "perfleet-agent"

struct invocation {
	Flags *flags;
	GPtrArray *operands;
	char **command; /* NULL without one */
	Configuration *configuration;
	Configuration *reloaded;
	int status;
};

enum operands {
	TAKES_NOTHING,
	TAKES_FILE,
	TAKES_COMMAND,
};

struct subcommand {
	const char *name;
	const char *arguments;
	const char *summary;
	const char *examples;
	unsigned scopes;
	enum operands operands;
	struct error *(*run)(struct invocation *invocation);
};

static struct error *reload(void *context, const struct record_settings **settings)
{
	struct invocation *invocation = context;
	if (!invocation->flags->config)
		return error_new(ERROR_USAGE,
				 "SIGHUP reloads the file of --config, and none was given");
	g_clear_pointer(&invocation->reloaded, configuration_free);
	TRY(configuration_load(invocation->flags, invocation->command, &invocation->reloaded));
	const char *fixed =
		configuration_fixed_difference(invocation->configuration, invocation->reloaded);
	if (fixed)
		log_warning("%s: a change of %s takes a restart", invocation->flags->config, fixed);
	invocation->reloaded->settings.stream.delivery =
		invocation->configuration->settings.stream.delivery;
	*settings = &invocation->reloaded->settings;
	return NULL;
}

static struct error *run_record(struct invocation *invocation)
{
	if (!invocation->configuration->has_target)
		return error_new(ERROR_USAGE, "say what to record: -a for the whole host, -p PID, "
					      "--cgroup PATH, or -- COMMAND");
	return recorder_run(&invocation->configuration->settings, reload, invocation,
			    &invocation->status);
}

static struct error *run_import(struct invocation *invocation)
{
	return import_run(invocation->operands->pdata[0],
			  invocation->flags->has_at ? &invocation->flags->at_ns : NULL,
			  &invocation->configuration->settings.stream);
}

static struct error *run_flush(struct invocation *invocation)
{
	struct delivery_options options = invocation->configuration->settings.stream.delivery;
	if (!options.collectors)
		return error_new(ERROR_USAGE, "say where to send the spool: --collector URL");
	options.take_all = true;
	g_autoptr(Delivery) delivery = NULL;
	TRY(delivery_open(&options, &delivery));
	return delivery_finish(delivery);
}

static struct error *run_dump(struct invocation *invocation)
{
	return dump_run(invocation->operands->pdata[0]);
}

static struct error *run_check(struct invocation *invocation)
{
	return check_run(&invocation->configuration->settings);
}

static const struct subcommand subcommands[] = {
	{ "record", "[OPTIONS] [-- COMMAND...]", "record until stopped, or until COMMAND ends",
	  "  " PROGRAM " record --collector http://127.0.0.1:7171 -a\n"
	  "  " PROGRAM " record -f 1000 -e cpu-clock -c 1 -e sched:sched_switch -p 1234\n"
	  "  " PROGRAM " record --spool chunks --trace-offcpu -- make\n",
	  SCOPE_RECORD | SCOPE_STREAM, TAKES_COMMAND, run_record },
	{ "import", "[OPTIONS] FILE|-", "send a perf.data; importing it again changes nothing",
	  "  " PROGRAM " import --collector http://127.0.0.1:7171 --host db1 perf.data\n",
	  SCOPE_IMPORT | SCOPE_STREAM, TAKES_FILE, run_import },
	{ "flush", "[OPTIONS]", "send what the spool holds; exit 0 once it is empty",
	  "  " PROGRAM " flush --collector http://127.0.0.1:7171 --spool chunks\n", SCOPE_STREAM,
	  TAKES_NOTHING, run_flush },
	{ "dump", "FILE|-", "print a chunk's or a perf.data's records and totals",
	  "  " PROGRAM " dump perf.data\n", 0, TAKES_FILE, run_dump },
	{ "check", "[OPTIONS]", "say what this host can record, and how to enable the rest",
	  "  " PROGRAM " check\n"
	  "  " PROGRAM " check --config agent.ini\n",
	  SCOPE_RECORD | SCOPE_STREAM, TAKES_NOTHING, run_check },
};

static void print_overview(FILE *out)
{
	(void)fputs("Usage: " PROGRAM " COMMAND [OPTIONS]\n\n"
		    "Records perf events and sends them to a perfleet collector.\n\nCommands:\n",
		    out);
	for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++)
		(void)fprintf(out, "  %-8s%s\n", subcommands[i].name, subcommands[i].summary);
	(void)fputs(
		"\n`" PROGRAM " COMMAND --help` lists a command's options, and --version prints "
		"the version.\nExit status: 2 for a wrong call, 1 for a failure, else 0 or that "
		"of the recorded command.\n",
		out);
}

static void print_help(const struct subcommand *subcommand, const struct option_spec *options)
{
	printf("Usage: " PROGRAM " %s %s\n\n%c%s.\n\nOptions:\n", subcommand->name,
	       subcommand->arguments, g_ascii_toupper(*subcommand->summary),
	       subcommand->summary + 1);
	options_print_help(options, stdout);
	printf("\nExamples:\n%s", subcommand->examples);
}

static struct error *print_version(void)
{
	puts(PROGRAM " " PERFLEET_VERSION);
	return NULL;
}

static struct error *check_operands(const struct subcommand *subcommand,
				    struct invocation *invocation)
{
	if (invocation->command && !*invocation->command)
		invocation->command = NULL;
	if (subcommand->operands == TAKES_COMMAND)
		return NULL;
	for (char **word = g_steal_pointer(&invocation->command); word && *word; word++)
		g_ptr_array_add(invocation->operands, *word);

	unsigned wanted = subcommand->operands == TAKES_FILE;
	if (invocation->operands->len > wanted)
		return error_new(ERROR_USAGE, "unexpected \"%s\"; usage: " PROGRAM " %s %s",
				 (char *)invocation->operands->pdata[wanted], subcommand->name,
				 subcommand->arguments);
	if (invocation->operands->len < wanted)
		return error_new(ERROR_USAGE, "a file is missing; usage: " PROGRAM " %s %s",
				 subcommand->name, subcommand->arguments);
	return NULL;
}

static struct error *run_subcommand(const struct subcommand *subcommand, int argc, char **argv,
				    struct invocation *invocation)
{
	g_autofree struct option_spec *options = flags_options(subcommand->scopes | SCOPE_ANY);
	TRY(options_parse(options, argc, argv, subcommand->operands == TAKES_COMMAND, flags_set,
			  invocation->flags, invocation->operands, &invocation->command));
	if (invocation->flags->help) {
		print_help(subcommand, options);
		return NULL;
	}
	if (invocation->flags->version)
		return print_version();
	TRY(flags_check(invocation->flags));
	TRY(check_operands(subcommand, invocation));
	TRY(configuration_load(invocation->flags, invocation->command, &invocation->configuration));
	return subcommand->run(invocation);
}

static struct error *find_subcommand(const char *name, const struct subcommand **subcommand)
{
	const char *names[G_N_ELEMENTS(subcommands) + 1] = { 0 };
	for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++) {
		*subcommand = &subcommands[i];
		names[i] = subcommands[i].name;
		if (strcmp(name, names[i]) == 0)
			return NULL;
	}
	return unknown_command(name, names);
}

static struct error *dispatch(int argc, char **argv, struct invocation *invocation)
{
	if (argc < 2) {
		print_overview(stderr);
		return error_new(ERROR_USAGE, "a command is missing");
	}
	if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0)
		return print_version();
	invocation->flags->help =
		g_strv_contains((const char *const[]){ "--help", "-h", "help", NULL }, argv[1]);
	if (invocation->flags->help && argc == 2) {
		print_overview(stdout);
		return NULL;
	}
	int position = invocation->flags->help ? 2 : 1;
	const struct subcommand *subcommand;
	TRY(find_subcommand(argv[position], &subcommand));
	return run_subcommand(subcommand, argc - position, argv + position, invocation);
}

int subcommands_run(int argc, char **argv)
{
	g_autoptr(Flags) flags = flags_new();
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct invocation invocation = { .flags = flags, .operands = operands };
	struct error *err = dispatch(argc, argv, &invocation);
	if (fflush(stdout) != 0 && !err)
		err = error_errno(errno, "writing to standard output");
	configuration_free(invocation.reloaded);
	configuration_free(invocation.configuration);
	return err ? log_exit_status(err) : invocation.status;
}
