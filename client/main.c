/* perfleet, the terminal client: parses the command line and runs one subcommand. */
#include <errno.h>

#include "client/commands.h"
#include "client/interrupt.h"
#include "shared/log.h"

#define PROGRAM "perfleet"

struct subcommand {
	const char *name;
	const char *operands;
	const char *summary;
	const char *examples;
	unsigned scopes;
	command *run;
};

static const struct subcommand subcommands[] = {
	{ "hosts", NULL, "list the hosts, with their last chunk, gaps and clock",
	  "  " PROGRAM " hosts --match 'env=\"prod\"' --last 1h\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_HOSTS, command_hosts },
	{ "streams", NULL, "list the recordings and imports, the newest first",
	  "  " PROGRAM " streams --host db1 --last 1h\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_STREAMS, command_streams },
	{ "stats", NULL, "tell what the samples lack: loss, callers, names and runtimes",
	  "  " PROGRAM " stats --host web-1 --last 15m\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_STATS, command_stats },
	{ "report", NULL, "print where the samples fell, as perf report does",
	  "  " PROGRAM " report --host 'web-*' --last 15m\n"
	  "  " PROGRAM " report --event offcpu-time --by unit,symbol --format csv\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_ROWS | SCOPE_WEIGHT | SCOPE_INLINE | SCOPE_FORMAT,
	  command_report },
	{ "top", NULL, "keep a report of the last minute on the screen",
	  "  " PROGRAM " top --by host,comm --last 30s\n",
	  SCOPE_SELECTION | SCOPE_ROWS | SCOPE_WEIGHT | SCOPE_INLINE | SCOPE_TOP, command_top },
	{ "diff", NULL, "compare with another time, host or label value",
	  "  " PROGRAM " diff --last 5m --base-from now-1h --base-to now-5m\n"
	  "  " PROGRAM " diff --host canary --base-host 'web-*' --by symbol\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_ROWS | SCOPE_WEIGHT | SCOPE_INLINE | SCOPE_FORMAT |
		  SCOPE_DIFF,
	  command_diff },
	{ "threads", NULL, "show what each thread waited for, where, and who woke it",
	  "  " PROGRAM
	  " threads --host web-1 --from 2026-01-02T14:05:00Z --to 2026-01-02T14:05:10Z\n"
	  "  " PROGRAM " threads --last 5m --min-period 1s --stacks\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_INLINE | SCOPE_THREADS, command_threads },
	{ "histogram", NULL, "print how long waits or calls are, or how large weights",
	  "  " PROGRAM " histogram --event offcpu-time --by wait --last 15m\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_HISTOGRAM | SCOPE_WEIGHT | SCOPE_FORMAT,
	  command_histogram },
	{ "download", "[perf.data|symbols.tar|folded|pprof|flamegraph.svg|firefox.json]...",
	  "save the samples for perf, or in another format",
	  "  " PROGRAM " download --host db1 --last 10m\n"
	  "  " PROGRAM " download --last 1h --output busy.svg\n"
	  "  " PROGRAM " download --last 1m --output - | perf script -i -\n",
	  SCOPE_SELECTION | SCOPE_START | SCOPE_INLINE | SCOPE_DOWNLOAD, command_download },
	{ "burst", NULL, "have hosts record more for a while, and print the report",
	  "  " PROGRAM " burst --host 'web-*' -F 999 --trace-offcpu --for 30s\n"
	  "  " PROGRAM " burst --host db1 -F 999 -e cpu-clock -c 1 -e sched:sched_switch --for 5s\n"
	  "  " PROGRAM " burst --match 'env=\"canary\"' -F 499 --standing --note 'release 2.4'\n",
	  SCOPE_BURST | SCOPE_ROWS | SCOPE_INLINE, command_burst },
	{ "bursts", "[BURST]", "list the bursts and who ordered them, or show one's hosts",
	  "  " PROGRAM " bursts --host web-1 --last 1d\n"
	  "  " PROGRAM " bursts 5f0c1e9ab372\n",
	  SCOPE_BURSTS | SCOPE_START, command_bursts },
	{ "cancel", "BURST...", "end bursts or standing rules now",
	  "  " PROGRAM " cancel 5f0c1e9ab372\n", 0, command_cancel },
	{ "delete", "host NAME... | stream ID...",
	  "delete hosts or streams for good, by their whole names",
	  "  " PROGRAM " delete host db1\n"
	  "  " PROGRAM " delete stream 5f0c7e9a1b2d43c8a6f4e0d97b3c2a15\n",
	  0, command_delete },
};

static void print_overview(FILE *out)
{
	(void)fputs(
		"Usage: " PROGRAM " COMMAND [OPTIONS]\n\n"
		"Asks a perfleet collector for reports and downloads, and orders bursts.\n\nCommands:\n",
		out);
	for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++)
		(void)fprintf(out, "  %-11s%s\n", subcommands[i].name, subcommands[i].summary);
	(void)fputs("\n`" PROGRAM
		    " COMMAND --help` lists a command's options, and --version prints "
		    "the version.\n",
		    out);
}

static struct error *print_help(const struct subcommand *subcommand,
				const struct option_spec *options)
{
	printf("Usage: " PROGRAM " %s [OPTIONS]%s%s\n\n%c%s.\n\nOptions:\n", subcommand->name,
	       subcommand->operands ? " " : "", subcommand->operands ?: "",
	       g_ascii_toupper(*subcommand->summary), subcommand->summary + 1);
	options_print_help(options, stdout);
	printf("\nExamples:\n%s", subcommand->examples);
	return NULL;
}

static struct error *print_version(void)
{
	puts(PROGRAM " " PERFLEET_VERSION);
	return NULL;
}

static struct error *run_subcommand(const struct subcommand *subcommand, int argc, char **argv,
				    struct flags *flags)
{
	g_autofree struct option_spec *options = flags_options(subcommand->scopes | SCOPE_ANY);
	g_autoptr(Connection) connection = NULL;
	char **rest = NULL;

	TRY(options_parse(options, argc, argv, false, flags_set, flags, flags->operands, &rest));
	if (flags->help)
		return print_help(subcommand, options);
	if (flags->version)
		return print_version();
	for (; rest && *rest; rest++)
		g_ptr_array_add(flags->operands, *rest);
	if (flags->operands->len && !subcommand->operands)
		return error_new(ERROR_USAGE,
				 "unexpected '%s'; a host goes after --host, and a * in quotes",
				 (char *)flags->operands->pdata[0]);
	TRY(connection_new(flags, &connection));
	return subcommand->run(flags, connection);
}

static struct error *dispatch(int argc, char **argv)
{
	g_auto(Flags) flags = flags_new();
	const char *names[G_N_ELEMENTS(subcommands) + 1] = { 0 };

	if (argc < 2) {
		print_overview(stderr);
		return error_new(ERROR_USAGE, "a command is missing");
	}
	if (g_strv_contains((const char *const[]){ "--version", "-V", NULL }, argv[1]))
		return print_version();
	flags.help =
		g_strv_contains((const char *const[]){ "--help", "-h", "help", NULL }, argv[1]);
	if (flags.help && argc == 2) {
		print_overview(stdout);
		return NULL;
	}

	int at = flags.help ? 2 : 1;
	for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++) {
		names[i] = subcommands[i].name;
		if (g_str_equal(argv[at], names[i]))
			return run_subcommand(&subcommands[i], argc - at, argv + at, &flags);
	}
	return unknown_command(argv[at], names);
}

int main(int argc, char **argv)
{
	struct error *err = dispatch(argc, argv);

	if (fflush(stdout) != 0 && !err)
		err = error_errno(errno, "writing to standard output");
	interrupt_deliver();
	return log_exit_status(err);
}
