#include "agent/cli/commands.h"

#include <errno.h>

#include "agent/capture/recorder.h"
#include "agent/cli/check.h"
#include "agent/cli/configuration.h"
#include "agent/import/import.h"
#include "shared/log.h"

#define PROGRAM "perfleet-agent"

struct call {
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
	struct error *(*run)(struct call *call);
};

static struct error *reload(void *context, const struct record_settings **settings)
{
	struct call *call = context;
	if (!call->flags->config)
		return error_new(ERROR_USAGE,
				 "SIGHUP reloads the file of --config, and none was given");
	g_clear_pointer(&call->reloaded, configuration_free);
	TRY(configuration_load(call->flags, call->command, &call->reloaded));
	const char *fixed = configuration_fixed_difference(call->configuration, call->reloaded);
	if (fixed)
		log_warning("%s: a change of %s takes a restart", call->flags->config, fixed);
	call->reloaded->settings.stream.delivery = call->configuration->settings.stream.delivery;
	*settings = &call->reloaded->settings;
	return NULL;
}

static struct error *run_record(struct call *call)
{
	if (!call->configuration->has_target)
		return error_new(ERROR_USAGE, "say what to record: -a for the whole host, -p PID, "
					      "--cgroup PATH, or -- COMMAND");
	return recorder_run(&call->configuration->settings, reload, call, &call->status);
}

static struct error *run_import(struct call *call)
{
	return import_run(call->operands->pdata[0],
			  call->flags->has_at ? &call->flags->at_ns : NULL,
			  &call->configuration->settings.stream);
}

static struct error *run_flush(struct call *call)
{
	struct delivery_options options = call->configuration->settings.stream.delivery;
	if (!options.collectors)
		return error_new(ERROR_USAGE, "say where to send the spool: --collector URL");
	options.take_all = true;
	g_autoptr(Delivery) delivery = NULL;
	TRY(delivery_open(&options, &delivery));
	return delivery_finish(delivery);
}

static struct error *run_dump(struct call *call)
{
	return dump_run(call->operands->pdata[0]);
}

static struct error *run_check(struct call *call)
{
	return check_run(&call->configuration->settings);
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

static struct error *check_operands(const struct subcommand *subcommand, struct call *call)
{
	if (call->command && !*call->command)
		call->command = NULL;
	if (subcommand->operands == TAKES_COMMAND)
		return NULL;
	for (char **word = g_steal_pointer(&call->command); word && *word; word++)
		g_ptr_array_add(call->operands, *word);

	unsigned wanted = subcommand->operands == TAKES_FILE;
	if (call->operands->len > wanted)
		return error_new(ERROR_USAGE, "unexpected \"%s\"; usage: " PROGRAM " %s %s",
				 (char *)call->operands->pdata[wanted], subcommand->name,
				 subcommand->arguments);
	if (call->operands->len < wanted)
		return error_new(ERROR_USAGE, "a file is missing; usage: " PROGRAM " %s %s",
				 subcommand->name, subcommand->arguments);
	return NULL;
}

static struct error *run_subcommand(const struct subcommand *subcommand, int argc, char **argv,
				    struct call *call)
{
	g_autofree struct option_spec *options = flags_options(subcommand->scopes | SCOPE_ANY);
	TRY(options_parse(options, argc, argv, subcommand->operands == TAKES_COMMAND, flags_set,
			  call->flags, call->operands, &call->command));
	if (call->flags->help) {
		print_help(subcommand, options);
		return NULL;
	}
	if (call->flags->version)
		return print_version();
	TRY(flags_check(call->flags));
	TRY(check_operands(subcommand, call));
	TRY(configuration_load(call->flags, call->command, &call->configuration));
	return subcommand->run(call);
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

static struct error *dispatch(int argc, char **argv, struct call *call)
{
	if (argc < 2) {
		print_overview(stderr);
		return error_new(ERROR_USAGE, "a command is missing");
	}
	if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0)
		return print_version();
	call->flags->help =
		g_strv_contains((const char *const[]){ "--help", "-h", "help", NULL }, argv[1]);
	if (call->flags->help && argc == 2) {
		print_overview(stdout);
		return NULL;
	}
	int position = call->flags->help ? 2 : 1;
	const struct subcommand *subcommand;
	TRY(find_subcommand(argv[position], &subcommand));
	return run_subcommand(subcommand, argc - position, argv + position, call);
}

int commands_run(int argc, char **argv)
{
	g_autoptr(Flags) flags = flags_new();
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	struct call call = { .flags = flags, .operands = operands };
	struct error *err = dispatch(argc, argv, &call);
	if (fflush(stdout) != 0 && !err)
		err = error_errno(errno, "writing to standard output");
	configuration_free(call.reloaded);
	configuration_free(call.configuration);
	return err ? log_exit_status(err) : call.status;
}
