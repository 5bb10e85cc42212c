/* `perfleet report`, `diff` and `histogram` print the table that the collector lays out. */
#include "client/report.h"

#include <unistd.h>

#include "client/commands.h"

struct error *report_print(const struct flags *flags, Connection *connection, GString *uri,
			   line_styler *styler)
{
	static const char *const formats[] = {
		[FORMAT_TEXT] = "text", [FORMAT_JSON] = "json", [FORMAT_CSV] = "csv"
	};
	bool is_text = flags->format == FORMAT_TEXT;
	g_auto(Printer) printer = {
		.styler = is_text && terminal_uses_colour(flags->colour) ? styler : NULL,
		.exact = !is_text && !isatty(STDOUT_FILENO),
	};

	uri_add_parameter(uri, "format", formats[flags->format]);
	TRY(connection_get(connection, uri->str,
			   &(struct receiver){ printer_take, .context = &printer }));
	connection_log_warnings(connection);
	return NULL;
}

static struct error *print_table(const struct flags *flags, Connection *connection,
				 const char *route, line_styler *styler)
{
	g_autoptr(GString) uri = flags_make_uri(flags, route, NULL);

	return report_print(flags, connection, uri, styler);
}

struct error *command_report(const struct flags *flags, Connection *connection)
{
	return print_table(flags, connection, "report", report_line_style);
}

struct error *command_histogram(const struct flags *flags, Connection *connection)
{
	return print_table(flags, connection, "histogram", comment_line_style);
}

struct error *command_diff(const struct flags *flags, Connection *connection)
{
	if (!flags_parameter(flags, "base_from") && !flags_parameter(flags, "base_to") &&
	    !flags_parameter(flags, "base_host") && !flags_parameter(flags, "base_match") &&
	    !flags_parameter(flags, "base_event"))
		return error_new(ERROR_USAGE,
				 "say what to compare with: --base-from and --base-to, "
				 "--base-host, --base-match or --base-event");
	return print_table(flags, connection, "diff", diff_line_style);
}
