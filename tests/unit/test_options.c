#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "shared/files.h"
#include "shared/options.h"

static const struct option_spec options[] = {
	{ "frequency", "fF", "HZ", "samples per second" },
	{ "event", "e", "EVENT", "what to sample" },
	{ "all-cpus", "a", NULL, "the whole host" },
	{ "spool", NULL, "DIR", "where chunks wait" },
	{ "spool-max", NULL, "SIZE_WITH_A_LONG_NAME",
	  "the most that chunks may take on disk while no collector can be reached" },
	{ NULL },
};

static struct error *on_flag(void *seen, const struct option_spec *option, const char *value)
{
	if (g_str_equal(value, "bad"))
		return error_new(ERROR_INVALID, "refused");
	g_string_append_printf(seen, "%s=%s ", option->name, value);
	return NULL;
}

/* Flags, operands and the command in one string, or the error. */
static void assert_flags(const char *line, bool stop_at_operand, const char *expected)
{
	g_auto(GStrv) argv = g_strsplit(line, " ", -1);
	g_autoptr(GString) seen = g_string_new("");
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	char **command;
	g_autoptr(Error) err = options_parse(options, (int)g_strv_length(argv), argv,
					     stop_at_operand, on_flag, seen, operands, &command);
	for (guint i = 0; i < operands->len; i++)
		g_string_append_printf(seen, "<%s> ", (char *)operands->pdata[i]);
	g_autofree char *words = command ? g_strjoinv(" ", command) : NULL;
	if (words)
		g_string_append_printf(seen, "[%s]", words);
	assert_string_equal(err ? err->message : g_strchomp(seen->str), expected);
}

static void flags_keep_their_order(void **state)
{
	assert_flags("x", false, "");
	assert_flags("x -F99 -e a -af 1 --event=b --spool c", false,
		     "frequency=99 event=a all-cpus=true frequency=1 event=b spool=c");
	assert_flags("x file -a - --spool --", false, "all-cpus=true spool=-- <file> <->");
	assert_flags("x -a -- ls -e --", false, "all-cpus=true [ls -e --]");
	assert_flags("x -a ls -e", true, "all-cpus=true [ls -e]");
	assert_flags("x --", true, "[]");
}

static void wrong_flags_are_named(void **state)
{
	assert_flags("x --evnet=a", false, "unknown option --evnet; did you mean --event?");
	assert_flags("x --freq 9", false, "unknown option --freq; did you mean --frequency?");
	assert_flags("x --spo 9", false, "unknown option --spo; did you mean --spool?");
	assert_flags("x -spool 9", false, "unknown option -spool; did you mean --spool?");
	assert_flags("x --colour", false, "unknown option --colour; see --help");
	assert_flags("x -z", false, "unknown option -z; see --help");
	assert_flags("x -aF", false, "-F needs a value: -F HZ");
	assert_flags("x --spool", false, "--spool needs a value: --spool DIR");
	assert_flags("x --all-cpus=1", false, "--all-cpus takes no value");
	assert_flags("x -e bad", false, "-e: refused");
}

static void help_is_aligned_and_wrapped(void **state)
{
	g_autofree char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	options_print_help(options + 2, out);
	fclose(out);
	assert_string_equal(
		text,
		"  -a, --all-cpus                the whole host\n"
		"      --spool DIR               where chunks wait\n"
		"      --spool-max SIZE_WITH_A_LONG_NAME\n"
		"                                the most that chunks may take on disk while no collector can be\n"
		"                                reached\n");
}

static void only_near_names_are_suggested(void **state)
{
	const char *const names[] = { "cycles", "cs", "cpu-clock", "sched:sched_switch", NULL };
	assert_string_equal(nearest_name("cylces", names), "cycles");
	assert_string_equal(nearest_name("CPU_CLOK", names), "cpu-clock");
	assert_string_equal(nearest_name("sched_switch", names), "sched:sched_switch");
	assert_null(nearest_name("banana", names));
	assert_null(nearest_name("", names));
}

static struct error *on_key(void *seen, const char *section, const char *key, const char *value)
{
	const struct option_spec *option;
	TRY(options_find_key(options, key, &option));
	g_string_append_printf(seen, "%s/", section);
	return on_flag(seen, option, value);
}

/* The keys in one string, or the error after the file's name. */
static void assert_config_bytes(const char *content, size_t size, const char *expected)
{
	g_auto(Fd) fd = memfd_create("config", 0);
	assert_null(fd_write_all(fd, (struct span){ (const uint8_t *)content, size }, "config"));
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autoptr(GString) seen = g_string_new("");
	g_autoptr(Error) err = config_read(path, on_key, seen);
	assert_true(!err || (err->code == ERROR_USAGE && g_str_has_prefix(err->message, path)));
	assert_string_equal(err ? err->message + strlen(path) : g_strchomp(seen->str), expected);
}

static void assert_config(const char *content, const char *expected)
{
	assert_config_bytes(content, strlen(content), expected);
}

static void config_reads_the_same_however_it_is_saved(void **state)
{
	const char *expected = "/spool=/a#b;c /all-cpus=true g 1/event=sched:x g 1/event={a,b}:S";
	const char *files[] = {
		"spool=/a#b;c\nall-cpus=true\n[g 1]\nevent=sched:x\nevent={a,b}:S",
		"\xef\xbb\xbfspool=/a#b;c\r\nall-cpus\r\n\r\n[g 1]\r\nevent=sched:x\r\nevent={a,b}:S\r\n",
		"spool\u00a0=\u00a0/a#b;c\nall-cpus\u00a0\n[g\u00a01]\nevent=sched:x\nevent={a,b}:S",
		"spool=/a#b;c\rall-cpus\r[g 1]\revent=sched:x\revent={a,b}:S\r",
		"# one\n; two\nSpool = /a#b;c # three\n  ALL_CPUS ; four\n [ g 1 ] # five\n\tevent : sched:x  \n  event = '{a,b}:S' ; six\n",
	};
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
		assert_config(files[i], expected);

	gsize size;
	g_autofree char *utf16 = g_convert(files[0], -1, "UTF-16", "UTF-8", NULL, &size, NULL);
	assert_config_bytes(utf16, size, expected);
	g_autofree char *big = g_convert(files[1], -1, "UTF-16BE", "UTF-8", NULL, &size, NULL);
	assert_config_bytes(big, size, expected);
	assert_config_bytes(big, size - 1, " is not a text file: save it as UTF-8");
	assert_config("", "");
	assert_config("spool =\n", "/spool=");
	assert_config("spool = \"/a #1 ;2\" # three\n", "/spool=/a #1 ;2");
}

static void config_keeps_long_lines_whole(void **state)
{
	g_autofree char *value = g_strnfill(100000, 'x');
	g_autofree char *expected = g_strconcat("/event=", value, NULL);
	assert_config(expected + 1, expected);
}

static void config_errors_name_the_line(void **state)
{
	assert_config("\r\n\r\nevnt = a\r\nspool = b\r\n",
		      ", line 3: unknown key 'evnt'; did you mean 'event'?");
	assert_config("event = bad", ", line 1: refused");
	assert_config("[a\nevent=b", ", line 1: expected KEY = VALUE, a [SECTION] or a # comment");
	assert_config("event sched:sched_switch",
		      ", line 1: expected KEY = VALUE, a [SECTION] or a # comment");
	assert_config(
		"[a]\n[A]",
		", line 2: there is a section [A] already: join the two, or give each a name of its own");
	assert_config_bytes("event\0=a", 8, " is not a text file: save it as UTF-8");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(flags_keep_their_order),
		cmocka_unit_test(wrong_flags_are_named),
		cmocka_unit_test(help_is_aligned_and_wrapped),
		cmocka_unit_test(only_near_names_are_suggested),
		cmocka_unit_test(config_reads_the_same_however_it_is_saved),
		cmocka_unit_test(config_keeps_long_lines_whole),
		cmocka_unit_test(config_errors_name_the_line),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
