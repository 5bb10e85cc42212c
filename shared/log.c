#include "shared/log.h"

#include <errno.h>
#include <stdio.h>

#include "shared/printable.h"

G_GNUC_PRINTF(2, 0) static void log_line(const char *level, const char *format, va_list arguments)
{
	g_autofree char *message = g_strdup_vprintf(format, arguments);

	/* Messages quote users' text, which must not steer the terminal or forge a line. */
	g_autofree char *shown = printable_text(message, -1, ' ');
	(void)fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, level, shown);
}

G_GNUC_PRINTF(1, 2) static void log_failure(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line("error: ", format, arguments);
	va_end(arguments);
}

void log_info(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line("", format, arguments);
	va_end(arguments);
}

void log_warning(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line("warning: ", format, arguments);
	va_end(arguments);
}

void log_as_warning(struct error *err)
{
	if (err)
		log_warning("%s", err->message);
	error_free(err);
}

void log_error(struct error *err)
{
	if (err)
		log_failure("%s", err->message);
	error_free(err);
}

int log_exit_status(struct error *err)
{
	if (!err)
		return 0;
	int status = err->code == ERROR_USAGE ? 2 : 1;
	log_error(err);
	return status;
}
